"""An audit's figure: the most unusual scans with their maps, and the closest matches above their nearest."""

from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from torch import Tensor

from mrifeat._core.canvas import colour_bar, label_row, panels, show

Column = tuple[str, Tensor, str, Tensor]
"""A title and an image, and those of the panel below it."""

_PANEL = 1.2  # inches, so that it fits a page


def _grey(axes: Axes, image: Tensor, title: str) -> None:
    show(axes, image, title, peak=float(image.quantile(0.998)) or 1.0)


def audit_figure(unusual: Sequence[Column], closest: Sequence[Column]) -> Figure:
    """Scans above their maps, and scans above their nearest."""
    figure, grid = panels(4, len(unusual), size=_PANEL, left=0.22, right=0.55)
    peak = max(float(heat.quantile(0.99)) for *_, heat in unusual)
    for axes, (title, image, verdict, heat) in zip(grid[:2].T, unusual, strict=True):
        _grey(axes[0], image, title)
        shown = show(axes[1], heat, verdict, peak=peak, colours="magma")
    colour_bar(grid[1, -1], shown, "deviations")
    for axes, (title, image, verdict, nearest) in zip(grid[2:].T, closest, strict=True):
        _grey(axes[0], image, title)
        _grey(axes[1], nearest, verdict)
    for axes, label in zip(grid[:, 0], ("most unusual", "where", "closest matches", "their nearest"), strict=True):
        label_row(axes, label)
    return figure
