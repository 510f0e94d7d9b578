"""Training curves, decoded patches and loss landscapes."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure
from torch import Tensor

from mrifeat._core.canvas import label_row, panels, show
from mrifeat._core.text import printable
from mrifeat.evaluation.held_out import Measured
from mrifeat.evaluation.landscape import SPAN


def curves_figure(curves: Mapping[tuple[str, int], Sequence[float]]) -> Figure:
    """The loss at each step of each method and seed. The methods' objectives differ, so their levels do too."""
    figure = Figure((8, 3.4), layout="constrained")
    axes = figure.subplots()
    trained = {run: losses for run, losses in curves.items() if losses}
    names, lines = list(dict.fromkeys(name for name, _ in trained)), {}
    for (name, _), losses in trained.items():
        (lines[name],) = axes.plot(range(1, len(losses) + 1), losses, color=f"C{names.index(name)}", linewidth=1)
    axes.set(xlabel="step", ylabel="each method's own loss")
    figure.legend(lines.values(), lines.keys(), loc="outside right upper", frameon=False)
    return figure


def decoded_figure(encoders: Mapping[str, Measured], references: Mapping[str, Tensor]) -> Figure:
    """Held-out patches, and below them what PCA and each encoder's decoder make of them."""
    rows = [(name, references[name]) for name in ("patch", "PCA-128")]
    rows += [(name, measured.pictures["decoded"]) for name, measured in encoders.items()]
    figure, grid = panels(len(rows), len(references["patch"]), size=1.0, left=0.22)
    for row, (name, images) in zip(grid, rows, strict=True):
        label_row(row[0], name)
        for axes, image in zip(row, images, strict=True):
            show(axes, image)
    return figure


def landscapes_figure(encoders: Mapping[str, Measured], *, names: bool = True) -> Figure:
    """Each encoder's loss landscape as a surface, all on one scale. Without `names`, the encoders are numbered."""
    surfaces = {name: measured.pictures["landscape"].numpy() for name, measured in encoders.items()}
    top = max(float(surface.max()) for surface in surfaces.values()) or 1.0
    n_columns = min(len(surfaces), 4)
    n_rows = -(-len(surfaces) // n_columns)
    figure = Figure((2.6 * n_columns, 2.7 * n_rows))
    figure.subplots_adjust(left=0.01, right=0.95, bottom=0.06, top=0.9, wspace=0.2, hspace=0.3)
    for number, (name, surface) in enumerate(surfaces.items(), 1):
        axes = figure.add_subplot(n_rows, n_columns, number, projection="3d")
        steps = np.linspace(-SPAN, SPAN, len(surface))
        axes.plot_surface(*np.meshgrid(steps, steps), surface, cmap="viridis", vmin=0, vmax=top)
        axes.set(zlim=(0, top), xticks=(-SPAN, 0, SPAN), yticks=(-SPAN, 0, SPAN))
        axes.tick_params(labelsize=7, pad=0)
        roughness = encoders[name].metrics["roughness"].mean
        title = printable(name) if names else f"encoder {number}"
        axes.set_title(f"{title}\nroughness {roughness:.3f}", fontsize=9, parse_math=False)
    return figure
