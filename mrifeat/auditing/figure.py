"""An audit's figure: the most unusual scans with their maps, and the closest matches above their nearest."""

from typing import TYPE_CHECKING

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from torch import Tensor

from mrifeat._core.canvas import colour_bar, label_row, panels, show

if TYPE_CHECKING:
    from mrifeat.auditing.results import Audit

_COLUMNS = 5
_PANEL = 1.2  # inches, so that it fits a page


def _grey(axes: Axes, image: Tensor, title: str) -> None:
    show(axes, image, title, peak=float(image.quantile(0.998)) or 1.0)


def audit_figure(audit: "Audit", *, names: bool) -> Figure:
    """`Audit.figure` describes it."""
    titles = {scan: scan.file.name[-14:] if names else f"scan {rank}" for rank, scan in enumerate(audit.scans, 1)}
    unusual, closest = audit.scans[:_COLUMNS], sorted(audit.scans, key=lambda scan: -scan.correlation)[:_COLUMNS]
    figure, grid = panels(4, len(unusual), size=_PANEL, left=0.22, right=0.55)
    maps = [audit.where(scan) for scan in unusual]
    peak = max(float(heat.quantile(0.99)) for _, heat in maps)
    for axes, scan, (image, heat) in zip(grid[:2].T, unusual, maps, strict=True):
        _grey(axes[0], image, f"{titles[scan]}: {scan.unusual:.1f}")
        shown = show(
            axes[1], heat, "unlike the reference" if scan.flagged else "not flagged", peak=peak, colours="magma"
        )
    colour_bar(grid[1, -1], shown, "deviations")
    for axes, scan in zip(grid[2:].T, closest, strict=True):
        image, nearest = audit.pair(scan)
        _grey(axes[0], image, titles[scan])
        _grey(axes[1], nearest, f"{scan.match or 'no match'}, {scan.correlation:.2f}")
    for axes, label in zip(grid[:, 0], ("most unusual", "where", "closest matches", "their nearest"), strict=True):
        label_row(axes, label)
    return figure
