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
    prediction_key: str | None = None,
    prediction_axes: str | None = None,
    csv: Path | None = None,
    latex: Path | None = None,
    figure: Path | None = None,
    volume: str | None = None,
    slice: Whole | None = None,
    zoom: Annotated[tuple[int, int, int] | None, WHOLE] = None,
    names: Names = False,
    overwrite: Overwrite = False,
    device: Device = None,
    json: Json = False,
    options: Reading = None,
) -> None:
    """Judge reconstructions by feature distance, NRMSE, PSNR, SSIM, HFEN and phase, and list their worst spots.

    Args:
        predictions: A file or a folder for each set, after an optional encoder. Later sets are compared with the first.
        target: The fully sampled scans, paired by file name.
        mask: Judge only a region: body, one mask file, or a folder with one for each scan.
        match_scale: Multiply each predicted volume by the one factor that fits its target best.
        prediction_key: The predictions' variable, where --key is the targets' alone.
        prediction_axes: The predictions' axes, where --axes is the targets' alone.
        csv: Write a row for each volume and each slice.
        latex: Write the means and differences as a booktabs table.
        figure: Draw one slice with a zoom, the errors and the spots, as PNG, PDF or SVG.
        volume: The figure's scan, by its name. By default the one with the worst spot.
        slice: The figure's slice.
        zoom: The row and column of the zoom's centre, and its side.
    """
    from mrifeat._core.outputs import reserved
    from mrifeat._core.tables import LATEX_TABLE
    from mrifeat.encoder.model import is_encoder
    from mrifeat.scoring import workflow
    from mrifeat.scoring.results import TABLE

    require(figure or (volume, slice, zoom) == (None,) * 3, "--volume, --slice and --zoom need --figure")
    inputs = [predictions, target, mask, options and options.subjects]
    encoder = predictions[0] if predictions and is_encoder(predictions[0]) else None
    own_options = ReadOptions(key=prediction_key, axes=prediction_axes) if prediction_key or prediction_axes else None
    with (
        reserved([(csv, TABLE), (latex, LATEX_TABLE)], overwrite=overwrite, inputs=inputs),
        drawing("score", figure, overwrite, inputs) as save,
        counting("volumes") as progress,
    ):
        scores = workflow.score(
            encoder,
            predictions[bool(encoder) :],
            target,
            mask=mask,
            match_scale=match_scale,
            options=options,
            prediction_options=own_options,
            device=device,
            progress=progress,
        )
        if csv:
            scores.write_csv(csv)
        if latex:
            scores.write_latex(latex)
        save(lambda: scores.figure(volume=volume, slice=slice, zoom=zoom, names=names))
    report(scores.record(), scores.tables(), json=json)
