"""The commands that judge encoders."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from mrifeat._core.choices import MethodName
from mrifeat.cli.options import (
    WHOLE,
    Device,
    Json,
    Labels,
    Names,
    Overwrite,
    Quick,
    Reading,
    RecipeFlags,
    Weights,
    Whole,
)
from mrifeat.cli.terminal import drawing, report, training_progress


def evaluate(
    *encoders: Path,
    data: list[Path],
    labels: Labels = None,
    quick: Quick = False,
    landscape: Path | None = None,
    max_subjects: Whole = 50,
    patches: Whole = 8000,
    names: Names = False,
    overwrite: Overwrite = False,
    device: Device = None,
    json: Json = False,
    options: Reading = None,
) -> None:
    """Measure encoders on subjects that they were not adapted on.

    Args:
        encoders: Encoder files or runs' folders.
        data: Scans, a folder or a patch set. Under a root, the val folders.
        landscape: Draw the loss landscapes into this PNG, PDF or SVG, and report their roughness.
        max_subjects: The most subjects to read.
        patches: The most patches to use.
    """
    from mrifeat.evaluation import results

    with drawing("evaluate", landscape, overwrite, data, labels, options and options.subjects) as save:
        evaluation = results.evaluate(
            encoders,
            data,
            labels=labels,
            quick=quick,
            landscape=bool(landscape),
            subjects=max_subjects,
            patches=patches,
            options=options,
            device=device,
        )
        save(lambda: evaluation.landscapes(names=names))
    report(evaluation.record(), evaluation.tables(), json=json)


def compare(
    *,
    anatomy: str,
    data: list[Path],
    val: list[Path] | None = None,
    out: Path | None = None,
    recipe: RecipeFlags = RecipeFlags(),
    methods: list[MethodName] | None = None,
    seeds: Annotated[list[int] | None, WHOLE] = None,
    labels: Labels = None,
    quick: Quick = False,
    landscape: Annotated[bool, Parameter(negative="--no-landscape")] = True,
    patches: Whole = 8000,
    weights: Weights = None,
    overwrite: Overwrite = False,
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
        methods: By default all six.
        seeds: By default 0.
        landscape: Draw the loss landscapes.
        patches: The most patches to evaluate on.
    """
    from mrifeat.adaptation.recipe import load_recipe
    from mrifeat.evaluation import comparison

    out = out or Path("runs", f"{anatomy}-compare")
    with training_progress() as progress:
        evaluation = comparison.compare(
            data,
            anatomy,
            out,
            val=val,
            config=load_recipe(**vars(recipe)),
            methods=methods,
            seeds=seeds or [0],
            labels=labels,
            quick=quick,
            landscape=landscape,
            patches=patches,
            weights=weights,
            overwrite=overwrite,
            options=options,
            device=device,
            progress=progress,
        )
    report(evaluation.record(), ["", *evaluation.tables(), f"The report is {out / 'report.html'}."], json=json)
