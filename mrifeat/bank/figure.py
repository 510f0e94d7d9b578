"""The Few-Max paper's Figure 2: queries and their nearest neighbours."""

from collections.abc import Sequence

from matplotlib.figure import Figure

from mrifeat._core.canvas import anonymous, box, label_row, panels, show, show_phase
from mrifeat._core.errors import require
from mrifeat.bank.retrieval import Retrieved
from mrifeat.patches.corners import PATCH_SIZE


def check_titles(titles: Sequence[str], n_banks: int) -> None:
    """Refuse other than one title for each bank."""
    fits = len(titles) == n_banks and not isinstance(titles, str)
    require(fits, f"got --titles (titles=) {titles!r} for {n_banks} bank(s): give a list of one for each")


def neighbours_figure(
    results: Sequence[Retrieved], *, phase: bool = False, names: bool = False, titles: Sequence[str] | None = None
) -> Figure:
    """Draw a row for each result: the query in its slice, the query, and its neighbours with their distances.

    Every patch runs from black at 0 to white at its own peak, which is how the encoder sees it. Patches of one subject
    share a tag.

    Args:
        results: what `retrieve` gave.
        phase: add a row of phase under each.
        names: call each bank's rows by its file's name, which may identify a patient. By default they are numbered.
        titles: or call them by these, one for each bank in order.

    Returns:
        A matplotlib figure.
    """
    require(results, "got no results to draw")
    banks = anonymous((result.bank for result in results), "bank")
    if titles is not None:
        check_titles(titles, len(banks))
    if names or titles:
        banks = dict(zip(banks, titles or banks, strict=True))
    has_labels = len(banks) > 1 or bool(titles)
    tags = anonymous(
        (patch.origin.subject for result in results for patch in (result.query, *result.neighbours)), "subj."
    )
    per_result, n_columns = 2 if phase else 1, len(results[0].neighbours) + 2
    left, right = 0.22 if has_labels else 0.05, 0.55 if phase else 0.05
    figure, grid = panels(per_result * len(results), n_columns, size=1.1, left=left, right=right)
    for number, result in enumerate(results):
        row, query = grid[per_result * number], result.query
        show(row[0], query.image.abs(), f"slice {query.origin.slice}", peak=float(query.image.abs().quantile(0.999)))
        box(row[0], query.top, query.left, PATCH_SIZE)
        if has_labels:
            label_row(row[0], banks[result.bank])
        if phase:
            show_phase(grid[2 * number + 1, 0], query.image, "phase")
        for column, located in enumerate([query, *result.neighbours], 1):
            distance = "query" if located.distance is None else f"{located.distance:.2f}"
            magnitude = located.patch.abs()
            show(row[column], magnitude, f"{distance}, {tags[located.origin.subject]}", peak=float(magnitude.max()))
            if phase:
                show_phase(grid[2 * number + 1, column], located.patch, bar=column == n_columns - 1)
    return figure
