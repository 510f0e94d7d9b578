"""The command that adapts an encoder."""

import shlex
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
        anatomy: Any one word, such as brain, knee or liver. Files that are plainly another anatomy are left out.
        data: A scan, a folder or a patch set. Without it, a demo runs on synthetic scans.
        out: The run's folder. By default runs/ANATOMY, or runs/ANATOMY-demo.
        method: One of the paper's methods. By default few-max.
        seed: Decides the subjects, the patches and the training.
        anchor: An earlier encoder to adapt from, in place of ImageNet.
    """
    from mrifeat._core.ranks import process_group
    from mrifeat._core.runs import RunFolder
    from mrifeat.adaptation import workflow
    from mrifeat.encoder.model import FILE_NAME

    out = (out or Path("runs", anatomy if data else f"{anatomy}-demo")).expanduser()
    with process_group(device) as chosen, training_progress() as progress:
        encoder = workflow.adapt(
            data,
            anatomy,
            out=out,
            method=method,
            seed=seed,
            weights=weights,
            anchor=anchor,
            device=chosen,
            options=options,
            resume=resume,
            overwrite=overwrite,
            progress=progress,
            **vars(recipe),
        )
    run = RunFolder(out, FILE_NAME)
    what = "a DEMO encoder, from synthetic scans," if encoder.provenance.demo else "the encoder"
    picture, folder = out / workflow.DEMO_FIGURE, shlex.quote(str(out))
    lines = [
        *[f"{picture} shows what adapting changed."] * (not data and picture.exists()),
        f"Saved {what} in {out}. It is good for finding similar anatomy, and for labelling scans from a few:\n",
        f"    mrifeat index {folder} --data SCANS --out scans.bank && mrifeat retrieve scans.bank --query SCAN",
        f"    mrifeat probe {folder} --source SCANS --target SCANS --labels labels.csv --out probe\n",
        "It can also drive the loss, which is then about as good as with no encoder:\n",
        "    from mrifeat import PerceptualLoss",
        f"    loss = PerceptualLoss({str(run.result)!r})",
    ]
    report(run.record(), lines, json=json)
