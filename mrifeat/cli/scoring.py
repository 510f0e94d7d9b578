"""The command that judges reconstructions."""

from pathlib import Path
from typing import Annotated

from mrifeat._core.errors import require
from mrifeat.cli.options import WHOLE, Device, Json, Names, Overwrite, Reading, Whole
from mrifeat.cli.terminal import counting, drawing, report
from mrifeat.scans.options import ReadOptions


def score(
    *predictions: Path,
    target: list[Path],
    mask: str | None = None,
    match_scale: bool = False,
    data_range: list[float] | None = None,
    titles: list[str] | None = None,
    baseline: str | None = None,
    as_is: bool = False,
    prediction_key: str | None = None,
    prediction_axes: str | None = None,
    csv: Path | None = None,
    latex: Path | None = None,
    figure: Path | None = None,
    volume: str | None = None,
    slice: Whole | None = None,
    zoom: Annotated[tuple[int, int, int] | None, WHOLE] = None,
    diagnostic: bool = False,
    names: Names = False,
    overwrite: Overwrite = False,
    device: Device = None,
    json: Json = False,
    options: Reading = None,
) -> None:
    """Judge reconstructions against their targets, and list spots where structure was lost or invented.

    Args:
        predictions: A file or a folder for each set, after an optional encoder.
        target: The fully sampled scans, paired by file name.
        mask: Judge only a region: body, one mask file, or a folder with one for each scan.
        match_scale: Fit each predicted volume to its target by a factor and, where that is needed, an offset.
        data_range: The white level, or black and white. By default each target's own.
        titles: A name for each set, in the tables and the figure.
        baseline: The set that the others are compared with. By default the first.
        as_is: Compare the voxels in their stored order, and refuse nothing for its geometry, orientation or scale.
        prediction_key: The predictions' variable, where --key is the targets' alone.
        prediction_axes: The predictions' axes, where --axes is the targets' alone.
        csv: Write a row for each volume and each slice.
        latex: Write the means and differences as a booktabs table.
        figure: Draw one slice of every set with a zoom and the error, as PNG, PDF or SVG.
        volume: The figure's scan, by its name. By default the one with the worst spot.
        slice: The figure's slice.
        zoom: The row and column of the zoom's centre, and its side.
        diagnostic: Draw a larger figure, with the map of spots too.
    """
    from mrifeat._core.latex import LATEX_TABLE
    from mrifeat._core.outputs import reserved
    from mrifeat.encoder.model import is_encoder
    from mrifeat.scoring import workflow
    from mrifeat.scoring.results import TABLE

    is_plain = (volume, slice, zoom, diagnostic) == (None, None, None, False)
    require(figure or is_plain, "--volume, --slice, --zoom and --diagnostic need --figure")
    inputs = [predictions, target, mask, options and options.subjects]
    encoder = predictions[0] if predictions and is_encoder(predictions[0]) else None
    own_options = ReadOptions(key=prediction_key, axes=prediction_axes) if prediction_key or prediction_axes else None
    sets = predictions[bool(encoder) :]
    require(not titles or len(set(titles)) == len(titles) == len(sets), f"--titles needs {len(sets)} different names")
    with (
        reserved([(csv, TABLE), (latex, LATEX_TABLE)], overwrite=overwrite, inputs=inputs),
        drawing("score", figure, overwrite, inputs) as save,
        counting("volumes") as progress,
    ):
        volumes, judge = workflow.plan(
            encoder,
            dict(zip(titles, sets, strict=True)) if titles else sets,
            target,
            mask=mask,
            match_scale=match_scale,
            data_range=data_range,  # type: ignore[arg-type]
            baseline=baseline,
            as_is=as_is,
            options=options,
            prediction_options=own_options,
            device=device,
        )
        if not is_plain:
            from mrifeat.scoring.figure import check_view

            check_view(volumes, judge, volume, slice, zoom)
        scores = workflow.measure(volumes, judge, progress)
        if csv:
            scores.write_csv(csv)
        if latex:
            scores.write_latex(latex)
        save(lambda: scores.figure(volume=volume, slice=slice, zoom=zoom, names=names, diagnostic=diagnostic))
    report(scores.record(), [scores.summary()], json=json)
