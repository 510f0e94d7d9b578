"""The commands that judge reconstructions and encoders."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from mrifeat.choices import Backbone, MethodName
from mrifeat.cli.terminal import WHOLE, Device, Json, Reading, Whole, report, training_progress


def score(
    encoder: Path,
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
        encoder: An encoder file or a run's folder.
        predictions: Files or folders in fastMRI's reconstruction format. Later sets are compared with the first.
        target: The fully sampled scans, matched by file name.
        csv: Write a row for each volume.
        figure: Draw zoomed detail, error maps and heat maps, as PNG, PDF or SVG.
    """
    from mrifeat import scoring
    from mrifeat.figures.canvas import check_figure_path, save_figure
    from mrifeat.figures.scores import scores_figure
    from mrifeat.tables import check_csv_path

    figure, csv = figure and check_figure_path(figure), csv and check_csv_path(csv)
    scores = scoring.score(encoder, predictions, target, options=options, device=device)
    if csv:
        scores.write_csv(csv)
    if figure:
        save_figure(scores_figure(scores), figure)
    report(scores.record(), scores.tables(), json=json)


def evaluate(
    *encoders: Path,
    data: list[Path],
    quick: bool = False,
    landscape: Path | None = None,
    max_subjects: Whole = 50,
    patches: Whole = 8000,
    device: Device = None,
    json: Json = False,
    options: Reading = None,
) -> None:
    """Measure encoders on subjects that they were not adapted on.

    Args:
        encoders: Encoder files or runs' folders.
        data: Scans, a folder or a patch set. Under a root, the val folders.
        quick: Leave out the convolutional decoder.
        landscape: Draw the loss landscapes into this PNG, PDF or SVG, and report their roughness.
        max_subjects: The most subjects to read.
        patches: The most patches to use.
    """
    from mrifeat.evaluation import results
    from mrifeat.figures.canvas import check_figure_path, save_figure
    from mrifeat.figures.evaluation import landscapes_figure

    landscape = landscape and check_figure_path(landscape)
    evaluation = results.evaluate(
        encoders,
        data,
        quick=quick,
        landscape=bool(landscape),
        subjects=max_subjects,
        patches=patches,
        options=options,
        device=device,
    )
    if landscape:
        save_figure(landscapes_figure(evaluation), landscape)
    report(evaluation.record(), evaluation.tables(), json=json)


def compare(
    *,
    anatomy: str,
    data: list[Path],
    val: list[Path] | None = None,
    out: Path | None = None,
    config: str | None = None,
    methods: list[MethodName] | None = None,
    seeds: Annotated[list[int] | None, WHOLE] = None,
    backbone: Backbone | None = None,
    steps: Whole | None = None,
    epochs: Whole | None = None,
    quick: bool = False,
    landscape: Annotated[bool, Parameter(negative="--no-landscape")] = True,
    patches: Whole = 8000,
    weights: Path | None = None,
    device: Device = None,
    json: Json = False,
    options: Reading = None,
) -> None:
    """Adapt with several methods, and write the paper's Table 3 and an HTML report. Run it again to continue.

    Args:
        anatomy: One word, such as brain or knee.
        data: Scans to adapt on. Under a root, the train folders.
        val: Scans to evaluate on. By default the root's val folders, or the subjects not adapted on.
        out: By default runs/ANATOMY-compare.
        config: paper, large, or a TOML file of settings.
        methods: By default all six.
        seeds: By default 0.
        backbone: By default resnet18.
        steps: Train each method for this many steps.
        epochs: Train each method for this many passes over the patches.
        quick: Leave out the convolutional decoder.
        landscape: Draw the loss landscapes.
        patches: The most patches to evaluate on.
        weights: A safetensors file of ImageNet weights, for machines with no network.
    """
    from mrifeat.evaluation import comparison
    from mrifeat.recipe import load_recipe

    out = out or Path("runs", f"{anatomy}-compare")
    with training_progress() as progress:
        evaluation = comparison.compare(
            data,
            anatomy,
            out,
            val=val,
            config=load_recipe(config, backbone=backbone, steps=steps, epochs=epochs),
            methods=methods,
            seeds=seeds or [0],
            quick=quick,
            landscape=landscape,
            patches=patches,
            weights=weights,
            options=options,
            device=device,
            progress=progress,
        )
    report(evaluation.record(), ["", *evaluation.tables(), f"The report is {out / 'report.html'}."], json=json)
