"""The commands that read scans and cut patches."""

from pathlib import Path
from typing import Literal

from mrifeat._core.errors import require
from mrifeat.cli.options import (
    Json,
    Names,
    Overwrite,
    Reading,
    Whole,
)
from mrifeat.cli.terminal import drawing, report


def inspect(
    *paths: Path,
    figure: Path | None = None,
    anatomy: str | None = None,
    slices: Whole = 1,
    names: Names = False,
    overwrite: Overwrite = False,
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
    from mrifeat.patches.inspection import inspect_scans

    with drawing("inspect", figure, overwrite, paths, options and options.subjects) as save:
        inspection = inspect_scans(paths, anatomy=anatomy, slices=slices, options=options)
        if inspection.examples:
            save(lambda: inspection.figure(names=names))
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
        overwrite: Replace the file, unless it is a scan or another kind of stored file.
    """
    from dataclasses import replace

    from mrifeat._core.outputs import reserved
    from mrifeat.adaptation.recipe import load_recipe
    from mrifeat.adaptation.workflow import training_selection
    from mrifeat.patches.patchset import FORMAT
    from mrifeat.patches.selection import collect_patches

    recipe = load_recipe(config, subjects=max_subjects, slices=slices, patches_per_slice=patches_per_slice, seed=seed)
    with reserved([(out, FORMAT.output)], overwrite=overwrite, inputs=[data, config, options and options.subjects]):
        found, account = collect_patches(data, replace(training_selection(recipe, anatomy, options), split=split))
        found.save(out)
    report(account.summary(found), [f"Saved {out}."], json=json)
