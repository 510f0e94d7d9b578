"""The Few-Max paper's Figure 2: queries and their nearest neighbours."""

from collections.abc import Sequence

from matplotlib.figure import Figure

from mrifeat._core.canvas import box, label_row, panels, show, show_phase
from mrifeat.bank.retrieval import Retrieved
from mrifeat.patches.tissue import PATCH_SIZE


def neighbours_figure(results: Sequence[Retrieved], *, phase: bool = False) -> Figure:
    """A row for each result: the query in its slice, the query, and its neighbours with their distances.

    Every patch runs from black at 0 to white at its own peak, which is how the encoder sees it.
    """
    named = len({result.bank for result in results}) > 1
    per_result = 2 if phase else 1
    figure, grid = panels(
        per_result * len(results), len(results[0].neighbours) + 2, size=1.1, left=0.22 if named else 0.05
    )
    for number, result in enumerate(results):
        row, query = grid[per_result * number], result.query
        show(row[0], query.image.abs(), f"slice {query.origin.slice}", peak=float(query.image.abs().quantile(0.999)))
        box(row[0], query.top, query.left, PATCH_SIZE)
        if named:
            label_row(row[0], result.bank)
        if phase:
            show_phase(grid[2 * number + 1, 0], query.image, "phase")
        for column, located in enumerate([query, *result.neighbours], 1):
            title = "query" if located.distance is None else f"{located.distance:.3f}"
            show(row[column], located.patch.abs(), title, peak=float(located.patch.abs().max()))
            if phase:
                show_phase(grid[2 * number + 1, column], located.patch)
    return figure
