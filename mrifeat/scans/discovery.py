"""Finding the scans under the paths that a user gives."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, NoReturn

from mrifeat._core.errors import InputError, require
from mrifeat._core.paths import Paths, as_paths
from mrifeat.scans.formats.readers import is_scan, main_file
from mrifeat.scans.options import ReadOptions
from mrifeat.scans.sampling import UNDERSAMPLED
from mrifeat.scans.scan import ScanError, ScanFile, open_scan
from mrifeat.scans.sheet import read_sheet

Split = Literal["train", "val"]

_SPLITS = {"train": "train", "training": "train", "val": "val", "valid": "val", "validation": "val"}
_SPLITS |= {"test": "test", "testing": "test", "challenge": "test"}
_KNEE_ACQUISITIONS = {"CORPD_FBK", "CORPDFS_FBK"}
_BRAIN_ACQUISITIONS = {"AXT1", "AXT1PRE", "AXT1POST", "AXT2", "AXFLAIR"}


@dataclass
class Found:
    """The files whose headers were read, and those that were passed over.

    Attributes:
        files: the usable ones.
        skipped: why each unusable one is.
        other_anatomy: those that are plainly another anatomy.
    """

    files: list[ScanFile] = field(default_factory=list)
    skipped: list[ScanError] = field(default_factory=list)
    other_anatomy: list[ScanError] = field(default_factory=list)

    def by_subject(self) -> dict[str, list[ScanFile]]:
        """The files of each subject, in the order found.

        Returns:
            Lists of files by subject.
        """
        groups: dict[str, list[ScanFile]] = {}
        for file in self.files:
            groups.setdefault(file.subject, []).append(file)
        return groups

    def drop_undersampled(self) -> None:
        """Skip the files that declare themselves undersampled."""
        self.skipped += [ScanError(file.path, UNDERSAMPLED) for file in self.files if file.source.masked]
        self.files = [file for file in self.files if not file.source.masked]

    def nothing_usable(self) -> NoReturn:
        """Raise the error for when no file could be used."""
        errors = self.skipped + self.other_anatomy
        more = f" ({len(errors) - 1} more skipped: `mrifeat inspect` lists them)" if len(errors) > 1 else ""
        raise InputError(f"no usable scan: {errors[0]}{more}")


def _walk(folder: Path, ancestors: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """Scan files under `folder`, following links but never in a circle."""
    real = folder.resolve()
    if real in ancestors:
        return
    for path in sorted(folder.iterdir()):
        if path.name.startswith("."):
            continue
        if path.is_dir():
            yield from _walk(path, ancestors | {real}) if os.access(path, os.R_OK | os.X_OK) else ()
        elif is_scan(path):
            yield path


def split_of(relative: Path) -> str | None:
    """The split that the innermost such folder names, as `multicoil_train` does."""
    folders = [name for name in relative.parent.parts if not name.startswith(("sub-", "ses-"))]  # BIDS has ses-test
    words = re.findall("[a-z]+", " ".join(folders).lower())
    return next((_SPLITS[word] for word in reversed(words) if word in _SPLITS), None)


def list_scans(paths: Paths, split: Split | None = None) -> list[Path]:
    """The scan files under `paths`, each once. Under a root with split folders, only those of `split`."""
    listed: dict[Path, Path] = {}
    for root in as_paths(paths):
        require(root.exists(), f"{root} does not exist: check the path")
        files = list(_walk(root)) if root.is_dir() else [root]
        require(
            files,
            f"no scan files in {root}: pass .h5, .cfl, .mat, .npy or .nii files (dcm2niix converts DICOM)",
        )
        splits = [split_of(file.relative_to(root)) for file in files]
        if split and any(splits):
            files = [file for file, name in zip(files, splits, strict=True) if name == split]
            require(files, f"{root} has no {split} folder: pass the folder to use itself")
        for file in map(main_file, files):
            listed.setdefault(file.resolve(), file)
    require(listed, "got no paths: pass a scan file or a folder")
    return list(listed.values())


def anatomy_of(file: ScanFile) -> str | None:
    """`"brain"` or `"knee"` where the file plainly says so."""
    words: set[str] = set(re.findall("[a-z]+", file.path.name.lower()))
    if file.acquisition in _KNEE_ACQUISITIONS:
        return "knee"
    if len(named := words & {"brain", "knee"}) == 1:
        return named.pop()
    return "brain" if file.acquisition in _BRAIN_ACQUISITIONS else None


def name_subjects(files: list[Path], options: ReadOptions | None) -> dict[Path, str]:
    """The subjects that the user's CSV, if there is one, gives to `files`."""
    return read_sheet(options.subjects, "subject", files) if options and options.subjects else {}


def find_scans(
    paths: Paths, *, split: Split | None = None, anatomy: str | None = None, options: ReadOptions | None = None
) -> Found:
    """Read the header of every scan under `paths`.

    Args:
        paths: files, flat folders, split folders, or the root above split folders.
        split: which split folders to take from under a root.
        anatomy: leave out files that are plainly another anatomy.
        options: how to read formats that do not describe themselves.

    Returns:
        The usable files, and why any other was passed over.
    """
    found, paths = Found(), as_paths(paths)
    listed = list_scans(paths, split)
    # One CSV may cover every split.
    subjects = name_subjects(list_scans(paths) if options and options.subjects else [], options)
    for path in listed:
        try:
            file = open_scan(path, options)
        except ScanError as error:
            found.skipped.append(error)
            continue
        actual = anatomy_of(file)
        if anatomy and actual and actual != anatomy.lower():
            reason = f"is a {actual} scan, not {anatomy}: check --anatomy (anatomy=)"
            found.other_anatomy.append(ScanError(path, reason))
        else:
            found.files.append(replace(file, subject=subjects.get(path, file.subject)))
    return found
