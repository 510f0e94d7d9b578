"""Grids of image panels, and saving a figure."""

import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.colorbar import Colorbar
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from matplotlib.patches import Rectangle
from torch import Tensor

from mrifeat._core.limits import check_limits
from mrifeat._core.outputs import Output
from mrifeat._core.paths import PathLike
from mrifeat._core.text import printable
from mrifeat._core.writing import atomic

ACCENT = "#ffb000"
FONT_SIZE = 8
_MAKER_KEYS = {".png": "Software", ".pdf": "Creator", ".svg": "Creator"}
_GAP, _TITLE = 0.05, 0.2  # inches
_DPI, _PAGE = 150, 7.01  # a figure that fits a page, of this many inches, gets the 300 that journals ask for


def figure_output(command: str) -> Output:
    """A command's figure."""
    return Output("figure", tuple(_MAKER_KEYS), command)


def save_figure(figure: Figure, path: PathLike, command: str) -> None:
    """Write PNG, PDF or SVG by the suffix, atomically. Journals refuse matplotlib's default Type 3 fonts."""
    suffix = Path(path).suffix.lower()
    with atomic(path) as partial, matplotlib.rc_context({"pdf.fonttype": 42}):
        figure.savefig(
            partial,
            format=suffix[1:],
            dpi=_DPI if figure.get_figwidth() > _PAGE else 2 * _DPI,
            metadata={_MAKER_KEYS[suffix]: f"mrifeat {command}"},
        )


def anonymous(names: Iterable[str], word: str) -> dict[str, str]:
    """A tag such as `subject 2` for each distinct name, in order of appearance."""
    return {name: f"{word} {number}" for number, name in enumerate(dict.fromkeys(names), 1)}


def panels(
    n_rows: int, n_columns: int, *, size: float, left: float = _GAP, right: float = _GAP, titled: bool = True
) -> tuple[Figure, Any]:
    """Square panels of `size` inches without ticks. The first row has room for titles, and all have if `titled`."""
    check_limits({"panels": n_rows * n_columns})
    between = _TITLE if titled else _GAP
    width = left + n_columns * (size + _GAP) - _GAP + right
    height = _TITLE + n_rows * (size + between) - between + _GAP
    figure = Figure((width, height))
    spacing = {"left": left / width, "right": 1 - right / width, "bottom": _GAP / height, "top": 1 - _TITLE / height}
    grid = figure.subplots(
        n_rows, n_columns, squeeze=False, gridspec_kw=spacing | {"wspace": _GAP / size, "hspace": between / size}
    )
    for axes in grid.flat:
        axes.set_axis_off()
    return figure, grid


def show(axes: Axes, image: Tensor, title: str = "", *, peak: float = 1.0, colours: str = "gray") -> AxesImage:
    """Draw a real image from 0 to `peak`. Titles are plain text, whatever a user's names contain."""
    axes.set_title(printable(title), fontsize=FONT_SIZE, pad=3, y=1, parse_math=False)
    return axes.imshow(image.numpy(), cmap=colours, vmin=0, vmax=peak, interpolation="antialiased")


def show_phase(axes: Axes, image: Tensor, title: str = "", *, bar: bool = False) -> None:
    """Draw a complex image's phase on a cyclic scale, with a colour `bar` at its right if asked."""
    shown = show(axes, image.angle(), title, colours="twilight")
    shown.set_clim(-math.pi, math.pi)
    if bar:
        colour_bar(axes, shown, "phase").set_ticks([-math.pi, 0, math.pi], labels=["−π", "0", "π"])


def colour_bar(beside: Axes, image: AxesImage, label: str, **style: Any) -> Colorbar:
    """Draw the scale of `image` at the right of a panel."""
    bar = Colorbar(beside.inset_axes((1.04, 0.04, 0.05, 0.92)), image, **style)
    bar.set_label(label, fontsize=FONT_SIZE)
    bar.ax.tick_params(labelsize=FONT_SIZE - 1)
    return bar


def label_row(axes: Axes, text: str) -> None:
    """Name a row, at the left of its first panel. A long name keeps its end."""
    text = text if len(text) <= 20 else "…" + text[-19:]
    style: dict[str, Any] = {"rotation": 90, "ha": "right", "va": "center", "fontsize": FONT_SIZE, "parse_math": False}
    axes.text(-0.03, 0.5, printable(text), transform=axes.transAxes, **style)


def box(axes: Axes, top: int, left: int, size: int, width: float = 0.7) -> None:
    """Outline a square."""
    axes.add_patch(Rectangle((left - 0.5, top - 0.5), size, size, fill=False, edgecolor=ACCENT, linewidth=width))
