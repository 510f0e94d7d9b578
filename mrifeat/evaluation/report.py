"""`compare`'s report: one HTML page that needs no other file."""

import base64
import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2
from matplotlib.figure import Figure

from mrifeat._core.storage import write_text
from mrifeat.bank.figure import neighbours_figure
from mrifeat.bank.retrieval import Retrieved, locate
from mrifeat.evaluation.figures import curves_figure, decoded_figure, landscapes_figure
from mrifeat.evaluation.results import Evaluation


def _inline(figure: Figure) -> str:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=110)
    return "data:image/png;base64," + base64.b64encode(buffer.getvalue()).decode()


def _neighbours(evaluation: Evaluation) -> list[Retrieved]:
    patches, rows = evaluation.bench.patches, []
    for number, query in enumerate(evaluation.bench.gallery[:2].tolist()):
        for name, measured in evaluation.encoders.items():
            found = zip(*(measured.pictures[key][number].tolist() for key in ("neighbours", "distances")), strict=True)
            rows.append(Retrieved(name, locate(patches, query), [locate(patches, *pair) for pair in found]))
    return rows


def write_report(
    path: Path, evaluation: Evaluation, curves: Mapping[tuple[str, int], Sequence[float]], about: Mapping[str, Any]
) -> None:
    """Write the tables, training curves, decoded patches, neighbours and landscapes. All text is escaped."""
    figures = {
        "Training curves": curves_figure(curves),
        "Decoded patches": decoded_figure(evaluation.encoders, evaluation.references.pictures),
        "Nearest neighbours from other subjects": neighbours_figure(_neighbours(evaluation), names=True),
    }
    if "landscape" in next(iter(evaluation.encoders.values())).pictures:
        figures["Loss landscapes"] = landscapes_figure(evaluation.encoders)
    environment = jinja2.Environment(loader=jinja2.PackageLoader("mrifeat.evaluation", "."), autoescape=True)
    page = environment.get_template("report.html").render(
        tables=evaluation.explained(),
        figures={title: _inline(figure) for title, figure in figures.items()},
        **about,
        **evaluation.record(),
    )
    write_text(path, page)
