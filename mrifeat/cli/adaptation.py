"""The command that adapts an encoder."""

from pathlib import Path

from mrifeat._core.choices import MethodName
from mrifeat.cli.options import (
    Device,
    Json,
    OverwriteRun,
    Reading,
    RecipeFlags,
    Resume,
    Weights,
    Whole,
)
from mrifeat.cli.terminal import report, training_progress


def adapt(
    *,
    anatomy: str,
    data: list[Path] | None = None,
    out: Path | None = None,
    recipe: RecipeFlags = RecipeFlags(),
    method: MethodName | None = None,
    seed: Whole | None = None,
    device: Device = None,
    weights: Weights = None,
    anchor: Path | None = None,
    resume: Resume = False,
    overwrite: OverwriteRun = False,
    json: Json = False,
    options: Reading = None,
) -> None:
    """Adapt an encoder to about ten fully sampled scans.

    Args:
        anatomy: One word, such as brain or knee. Files that are plainly another anatomy are left out.
        data: A scan, a folder or a patch set. Without it, a demo runs on synthetic scans.
        out: The run's folder. By default runs/ANATOMY, or runs/ANATOMY-demo.
        method: One of the paper's methods. By default few-max.
        seed: Decides the subjects, the patches and the training.
        anchor: An earlier encoder to adapt from, in place of ImageNet.
    """
    from mrifeat._core.runs import RunFolder
    from mrifeat.adaptation import workflow
    from mrifeat.encoder.model import FILE_NAME

    out = (out or Path("runs", anatomy if data else f"{anatomy}-demo")).expanduser()
    with training_progress() as progress:
        encoder = workflow.adapt(
            data,
            anatomy,
            out=out,
            method=method,
            seed=seed,
            weights=weights,
            anchor=anchor,
            device=device,
            options=options,
            resume=resume,
            overwrite=overwrite,
            progress=progress,
            **vars(recipe),
        )
    run = RunFolder(out, FILE_NAME)
    what = "a DEMO encoder, from synthetic scans," if encoder.provenance.demo else "the encoder"
    picture = out / workflow.DEMO_FIGURE
    lines = [
        *[f"{picture} shows what adapting changed."] * (not data and picture.exists()),
        f"Saved {what} in {out}. Use it:\n",
        "    from mrifeat import PerceptualLoss",
        f"    loss = PerceptualLoss({str(run.result)!r})",
    ]
    report(run.record(), lines, json=json)
