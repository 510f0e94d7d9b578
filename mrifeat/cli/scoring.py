"""The command that judges reconstructions."""

from pathlib import Path

from mrifeat.cli.options import (
    Device,
    EncoderPath,
    Json,
    Reading,
)
from mrifeat.cli.terminal import report


def score(
    encoder: EncoderPath,
    /,
    *predictions: Path,
    target: list[Path],
    csv: Path | None = None,
    figure: Path | None = None,
    device: Device = None,
    json: Json = False,
    options: Reading = None,
) -> None:
    """Judge reconstructions by feature distance, NRMSE, PSNR, SSIM and HFEN.

    Args:
        predictions: Files or folders in fastMRI's reconstruction format. Later sets are compared with the first.
        target: The fully sampled scans, matched by file name.
        csv: Write a row for each volume.
        figure: Draw zoomed detail, error maps and heat maps, as PNG, PDF or SVG.
    """
    from mrifeat._core.canvas import check_figure_path, save_figure
    from mrifeat._core.tables import check_csv_path
    from mrifeat.scoring import workflow
    from mrifeat.scoring.figure import scores_figure

    figure, csv = figure and check_figure_path(figure), csv and check_csv_path(csv)
    scores = workflow.score(encoder, predictions, target, options=options, device=device)
    if csv:
        scores.write_csv(csv)
    if figure:
        save_figure(scores_figure(scores), figure)
    report(scores.record(), scores.tables(), json=json)
