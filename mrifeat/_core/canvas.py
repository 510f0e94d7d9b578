"""Grids of image panels, and saving a figure."""

from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from matplotlib.patches import Rectangle
from torch import Tensor

from mrifeat._core.errors import require
from mrifeat._core.paths import PathLike
from mrifeat._core.storage import atomic, prepare_file

ACCENT = "#ffb000"
FONT_SIZE = 8
_SUFFIXES = (".png", ".pdf", ".svg")
_GAP, _TITLE = 0.05, 0.2  # inches


def check_figure_path(path: PathLike) -> Path:
    """Refuse, before any slow work, a figure that could not be saved."""
    require(Path(path).suffix.lower() in _SUFFIXES, f"cannot draw {path}: end its name in {', '.join(_SUFFIXES)}")
    return prepare_file(path)


def save_figure(figure: Figure, path: PathLike) -> None:
    """Write PNG, PDF or SVG by the suffix, atomically. Journals refuse matplotlib's default Type 3 fonts."""
    with atomic(check_figure_path(path)) as partial, matplotlib.rc_context({"pdf.fonttype": 42}):
        figure.savefig(partial, dpi=150)


def panels(n_rows: int, n_columns: int, *, size: float, left: float = _GAP, right: float = _GAP) -> tuple[Figure, Any]:
    """Square panels of `size` inches without ticks, with room for a title over each. Margins are in inches too."""
    width, height = left + n_columns * (size + _GAP) - _GAP + right, n_rows * (size + _TITLE) + _GAP
    figure = Figure((width, height))
    spacing = {"left": left / width, "right": 1 - right / width, "bottom": _GAP / height, "top": 1 - _TITLE / height}
    grid = figure.subplots(
        n_rows, n_columns, squeeze=False, gridspec_kw=spacing | {"wspace": _GAP / size, "hspace": _TITLE / size}
    )
    for axes in grid.flat:
        axes.set_axis_off()
    return figure, grid


def show(axes: Axes, image: Tensor, title: str = "", *, peak: float = 1.0, colours: str = "gray") -> AxesImage:
    """Draw a real image from 0 to `peak`. Titles are plain text, whatever a user's names contain."""
    axes.set_title(title, fontsize=FONT_SIZE, pad=3, y=1, parse_math=False)
    return axes.imshow(image.numpy(), cmap=colours, vmin=0, vmax=peak, interpolation="antialiased")


def show_phase(axes: Axes, image: Tensor, title: str = "") -> None:
    """Draw a complex image's phase on a cyclic scale."""
    show(axes, image.angle(), title, colours="twilight").set_clim(-3.1416, 3.1416)


def label_row(axes: Axes, text: str) -> None:
    """Name a row, at the left of its first panel. A long name keeps its end."""
    text = text if len(text) <= 20 else "…" + text[-19:]
    style: dict[str, Any] = {"rotation": 90, "ha": "right", "va": "center", "fontsize": FONT_SIZE, "parse_math": False}
    axes.text(-0.03, 0.5, text, transform=axes.transAxes, **style)


def box(axes: Axes, top: int, left: int, size: int) -> None:
    """Outline a square."""
    axes.add_patch(Rectangle((left - 0.5, top - 0.5), size, size, fill=False, edgecolor=ACCENT, linewidth=0.7))
