"""Pro²'s accuracy against the number of directions and of labels."""

import numpy as np
from matplotlib.figure import Figure

from mrifeat.probing.projections import METHOD_NAMES
from mrifeat.probing.study import Study


def study_figure(study: Study) -> Figure:
    """The heat map of dimension against labels per class, and each method's accuracy beside it."""
    figure = Figure((9, 3.4), layout="constrained")
    heat, lines = figure.subplots(1, 2)
    values = 100 * np.array([[cell.mean for cell in row.values()] for row in study.by_dimension.values()])
    shown = heat.imshow(values, origin="lower", aspect="auto", cmap="viridis")
    for (row, column), value in np.ndenumerate(values):
        heat.text(column, row, f"{value:.1f}", ha="center", va="center", color="k" if shown.norm(value) > 0.6 else "w")
    heat.set_yticks(range(len(values)), map(str, study.by_dimension))
    heat.set(ylabel="directions", title="Pro²: balanced accuracy (%)")
    for name, row in study.by_method.items():
        spread = [100 * (0 if cell.high is None else cell.high - cell.mean) for cell in row.values()]
        means = [100 * cell.mean for cell in row.values()]
        lines.errorbar(range(len(row)), means, spread, label=METHOD_NAMES[name], capsize=2)
    lines.set_title("Methods, with 95% intervals over seeds")
    lines.legend(frameon=False, fontsize=8)
    for axes in (heat, lines):
        axes.set_xticks(range(len(study.sizes)), map(str, study.sizes))
        axes.set_xlabel("target labels per class")
    return figure
