"""What was read: slices with their patch boxes."""

import math

from matplotlib.figure import Figure

from mrifeat._core.canvas import box, panels, show, show_phase
from mrifeat.patches.corners import PATCH_SIZE
from mrifeat.patches.patchset import PatchSet

_COLUMNS = 4


def patches_figure(patches: PatchSet, titles: list[str]) -> Figure:
    """The magnitude of each slice with its patches outlined, and its phase below it."""
    count = len(patches.origins)
    figure, grid = panels(2 * math.ceil(count / _COLUMNS), min(count, _COLUMNS), size=2.6, right=0.6)
    for index, origin in enumerate(patches.origins):
        row, column = divmod(index, _COLUMNS)
        image = patches.image(index)
        show(grid[2 * row, column], image.abs(), titles[index], peak=float(image.abs().quantile(0.999)))
        show_phase(
            grid[2 * row + 1, column],
            image,
            f"slice {origin.slice}, phase",
            bar=column == _COLUMNS - 1 or index == count - 1,
        )
        for _, top, left in patches.positions[patches.positions[:, 0] == index].tolist():
            box(grid[2 * row, column], top, left, PATCH_SIZE)
    return figure
