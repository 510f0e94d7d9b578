"""Listing the scan files under the paths that a user gives, and telling which split each belongs to."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from mrifeat._core.errors import require
from mrifeat._core.kinds import is_dicom
from mrifeat._core.paths import Paths, as_paths
from mrifeat.scans.formats import dicom
from mrifeat.scans.formats.readers import UNKNOWN, main_file, scans_in, unknown_in
from mrifeat.scans.scan import ScanError

Split = Literal["train", "val"]

_SPLITS = {"train": "train", "training": "train", "val": "val", "valid": "val", "validation": "val"}
_SPLITS |= {"test": "test", "testing": "test", "challenge": "test"}
_NOT_ANATOMY = {"fmap": "lies in BIDS' folder of field maps", "derivatives": "lies in BIDS' folder of derived images"}


@dataclass
class Listing:
    """Every scan file that was found: those to use, those of other splits, and those passed over for another reason."""

    files: list[Path] = field(default_factory=list)
    other_split: list[Path] = field(default_factory=list)
    skipped: list[ScanError] = field(default_factory=list)


def _walk(
    folder: Path, skipped: list[ScanError], ancestors: frozenset[Path] = frozenset()
) -> Iterator[tuple[Path, Path]]:
    """Each scan under `folder` and the folder that it was found in, following links but never in a circle."""
    real = folder.resolve()
    if real in ancestors:
        return
    if not os.access(folder, os.R_OK | os.X_OK):
        skipped.append(ScanError(folder, "may not be read: check its permissions"))
        return
    skipped += [ScanError(path, UNKNOWN) for path in unknown_in(folder)]
    subfolders = [path for path in folder.iterdir() if path.is_dir() and not path.name.startswith(".")]
    for path in sorted([*subfolders, *scans_in(folder)]):
        if path in subfolders:
            yield from _walk(path, skipped, ancestors | {real})
        else:
            yield path, folder


def split_of(folder: Path) -> str | None:
    """The split that the innermost such folder names, as `multicoil_train` does."""
    names = [name for name in folder.parts if not name.startswith(("sub-", "ses-"))]  # BIDS has ses-test
    words = re.findall("[a-z]+", " ".join(names).lower())
    return next((_SPLITS[word] for word in reversed(words) if word in _SPLITS), None)


def _wanted(splits: set[str | None], split: Split, root: Path) -> set[str | None]:
    """Which of the `splits` under a root to take. One stray folder beside loose scans does not make it a split root."""
    named = splits - {None}
    if not named or (None in splits and len(named) == 1 and not (split == "val" and "val" in named)):
        return {None, split}
    require(split in named, f"{root} has no {split} folder: pass the folder to use itself")
    return {split}


def _under(root: Path, split: Split | None, listing: Listing) -> None:
    skipped: list[ScanError] = []
    found = {file: folder.relative_to(root) for file, folder in _walk(root, skipped)}
    listing.skipped += skipped
    require(found, f"no scan files in {root}: {skipped[0] if skipped else 'docs/scans.md lists the formats'}")
    splits = {file: split_of(folder) for file, folder in found.items()}
    wanted = _wanted(set(splits.values()), split, root) if split else set(splits.values())
    for file, folder in found.items():
        if reasons := [_NOT_ANATOMY[name] for name in folder.parts if name in _NOT_ANATOMY]:
            listing.skipped.append(ScanError(file, f"{reasons[0]}: to use it, pass that folder itself"))
        else:
            (listing.files if splits[file] in wanted else listing.other_split).append(file)


def _held_out(roots: list[Path]) -> list[Path]:
    """The val and test folders, or files in them, that came beside a train folder, as `DATA/*` gives them."""
    absolute = [Path(os.path.normpath(root.absolute())) for root in roots]
    shared = Path(os.path.commonpath(absolute))
    folders = [(path if path.is_dir() else path.parent) for path in absolute]
    splits = [split_of(folder.relative_to(shared)) if folder.is_relative_to(shared) else None for folder in folders]
    return [root for root, split in zip(roots, splits, strict=True) if split in ("val", "test") and "train" in splits]


def survey(paths: Paths, split: Split | None = None) -> Listing:
    """The scan files under `paths`, each once. Under a root with split folders, only those of `split` are for use."""
    roots, listing = [path.parent if path.name == "DICOMDIR" else path for path in as_paths(paths)], Listing()
    require(roots, "got no paths: pass a scan file or a folder")
    for root in roots:
        require(root.exists(), f"{root} does not exist: check the path")
    held_out = _held_out(roots) if split == "train" else []
    for root in roots:
        first = len(listing.files)
        if root.is_dir():
            _under(root, None if root in held_out else split, listing)
        else:
            listing.files.append(main_file(root))
        if root in held_out:
            listing.other_split += listing.files[first:]
            del listing.files[first:]
    distinct: dict[Path, Path] = {}
    for file in listing.files:
        distinct.setdefault(file.resolve(), file)
    listing.files = list(distinct.values())
    if not dicom.is_installed():  # one of them is enough to say what is missing
        surplus = set([file for file in listing.files if is_dicom(file)][1:])
        listing.files = [file for file in listing.files if file not in surplus]
    return listing


def list_scans(paths: Paths, split: Split | None = None) -> list[Path]:
    """The files that `survey` finds for use."""
    listing = survey(paths, split)
    require(listing.files, f"no usable scan: {listing.skipped[:1] and listing.skipped[0]}")
    return listing.files
