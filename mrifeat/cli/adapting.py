"""The commands that lead from scans to an encoder."""

from pathlib import Path
from typing import Literal

from mrifeat.choices import Backbone, MethodName
from mrifeat.cli.terminal import Device, Json, Reading, Whole, report, training_progress
from mrifeat.errors import require


def adapt(
    *,
    anatomy: str,
    data: list[Path] | None = None,
    out: Path | None = None,
    config: str | None = None,
    method: MethodName | None = None,
    backbone: Backbone | None = None,
    steps: Whole | None = None,
    epochs: Whole | None = None,
    seed: Whole | None = None,
    device: Device = None,
    weights: Path | None = None,
    anchor: Path | None = None,
    resume: bool = False,
    overwrite: bool = False,
    json: Json = False,
    options: Reading = None,
) -> None:
    """Adapt an encoder to about ten fully sampled scans.

    Args:
        anatomy: One word, such as brain or knee. Files that are plainly another anatomy are left out.
        data: A scan, a folder or a patch set. Without it, a demo runs on synthetic scans.
        out: The run's folder. By default runs/ANATOMY, or runs/ANATOMY-demo.
        config: paper, large, or a TOML file of settings.
        method: One of the paper's methods. By default few-max.
        backbone: By default resnet18.
        steps: Train for this many steps. 0 gives the unadapted encoder.
        epochs: Train for this many passes over the patches.
        seed: Decides the subjects, the patches and the training.
        weights: A safetensors file of ImageNet weights, for machines with no network.
        anchor: An earlier encoder to adapt from, in place of ImageNet.
        resume: Continue the run in the output folder.
        overwrite: Replace the run in the output folder.
    """
    from mrifeat import adaptation
    from mrifeat.encoder import FILE_NAME
    from mrifeat.runs import RunFolder

    out = (out or Path("runs", anatomy if data else f"{anatomy}-demo")).expanduser()
    with training_progress() as progress:
        encoder = adaptation.adapt(
            data,
            anatomy,
            out=out,
            config=config,
            method=method,
            backbone=backbone,
            steps=steps,
            epochs=epochs,
            seed=seed,
            weights=weights,
            anchor=anchor,
            device=device,
            options=options,
            resume=resume,
            overwrite=overwrite,
            progress=progress,
        )
    run = RunFolder(out, FILE_NAME)
    what = "a DEMO encoder, from synthetic scans," if encoder.provenance.demo else "the encoder"
    lines = [
        f"Saved {what} in {out}. Use it:\n",
        "    from mrifeat import PerceptualLoss",
        f"    loss = PerceptualLoss({str(run.result)!r})",
    ]
    report(run.record(), lines, json=json)


def inspect(
    *paths: Path,
    figure: Path | None = None,
    anatomy: str | None = None,
    slices: Whole = 1,
    json: Json = False,
    options: Reading = None,
) -> None:
    """Show what is read from each file, and why any is skipped.

    Args:
        paths: Scans, folders, or one patch set.
        figure: Draw magnitude, phase and patch boxes of the first eight files, as PNG, PDF or SVG.
        anatomy: Mark files that are plainly another anatomy.
        slices: How many central slices of each file to check.
    """
    from mrifeat.figures.canvas import check_figure_path, save_figure
    from mrifeat.figures.patches import patches_figure
    from mrifeat.inspection import inspect_scans

    figure = figure and check_figure_path(figure)
    inspection = inspect_scans(paths, anatomy=anatomy, slices=slices, options=options)
    if figure and inspection.examples:
        save_figure(patches_figure(inspection.examples), figure)
    report({"files": inspection.files}, [inspection.table()], json=json)
    require(inspection.examples, "no usable scan: the reasons are listed above")


def patches(
    *,
    data: list[Path],
    out: Path,
    anatomy: str | None = None,
    config: str | None = None,
    split: Literal["train", "val"] = "train",
    max_subjects: Whole | None = None,
    slices: Whole | None = None,
    patches_per_slice: Whole | None = None,
    seed: Whole | None = None,
    overwrite: bool = False,
    json: Json = False,
    options: Reading = None,
) -> None:
    """Save a set of patches, which --data accepts in place of scans.

    Args:
        data: A scan or a folder.
        out: The file to write. It holds patient images.
        anatomy: Leave out files that are plainly another anatomy.
        config: The recipe whose numbers of subjects, slices and patches to take.
        split: Which folders to take from under a root.
        max_subjects: In place of the recipe's number.
        slices: Central slices for each subject, in place of the recipe's number.
        patches_per_slice: In place of the recipe's number.
        seed: Decides the subjects and the patches.
        overwrite: Replace the file.
    """
    from dataclasses import replace

    from mrifeat.adaptation import training_selection
    from mrifeat.dataset import collect_patches
    from mrifeat.recipe import load_recipe
    from mrifeat.storage import prepare_file

    recipe = load_recipe(config, subjects=max_subjects, slices=slices, patches_per_slice=patches_per_slice, seed=seed)
    out = prepare_file(out, overwrite=overwrite)
    found, account = collect_patches(data, replace(training_selection(recipe, anatomy, options), split=split))
    found.save(out)
    report(account.summary(found), [f"Saved {out}."], json=json)
