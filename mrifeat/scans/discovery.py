"""Opening the scans under the paths that a user gives, with an account of those that cannot be used."""

import logging
import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NoReturn

from mrifeat._core.errors import InputError
from mrifeat._core.paths import Paths, as_paths
from mrifeat.scans.anatomy import left_out
from mrifeat.scans.csv_files import read_column
from mrifeat.scans.folders import Split, list_scans, survey
from mrifeat.scans.options import ReadOptions
from mrifeat.scans.sampling import UNDERSAMPLED
from mrifeat.scans.scan import ScanError, ScanFile, open_scan

logger = logging.getLogger(__name__)

_NAMED = 20
_KNEE_ACQUISITIONS = {"CORPD_FBK", "CORPDFS_FBK"}
_BRAIN_ACQUISITIONS = {"AXT1", "AXT1PRE", "AXT1POST", "AXT2", "AXFLAIR"}


@dataclass
class Found:
    """The files whose headers were read, and those that were passed over.

    Attributes:
        files: the usable ones.
        skipped: why each unusable one is.
        other_anatomy: those that are plainly another anatomy.
        other_split: those that lie outside the split that was asked for.
    """

    files: list[ScanFile] = field(default_factory=list)
    skipped: list[ScanError] = field(default_factory=list)
    other_anatomy: list[ScanError] = field(default_factory=list)
    other_split: list[Path] = field(default_factory=list)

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

    def log(self) -> None:
        """Tell the user of every file that was passed over."""
        if self.skipped:
            logger.warning("Skipped %d unusable file(s):", len(self.skipped))
        for error in self.skipped[:_NAMED]:
            logger.warning("  %s", error)
        if len(self.skipped) > _NAMED:
            logger.warning("  and more, which `mrifeat inspect` lists")
        if self.other_anatomy:
            logger.info("Left out %d file(s) of another anatomy.", len(self.other_anatomy))
        if self.other_split:
            folders = ", ".join(sorted({str(file.parent) for file in self.other_split})[:3])
            logger.info("Left out %d file(s) of other splits, in %s.", len(self.other_split), folders)

    def nothing_usable(self) -> NoReturn:
        """Raise the error for when no file could be used."""
        errors = self.skipped + self.other_anatomy
        more = f" ({len(errors) - 1} more skipped: `mrifeat inspect` lists them)" if len(errors) > 1 else ""
        raise InputError(f"no usable scan: {errors[0]}{more}")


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
    return read_column(options.subjects, "subject", files) if options and options.subjects else {}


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
    paths = as_paths(paths)
    listing = survey(paths, split)
    found = Found(skipped=listing.skipped, other_split=listing.other_split)
    # One CSV may cover every split.
    subjects = name_subjects(list_scans(paths) if options and options.subjects else [], options)
    for path in listing.files:
        try:
            file = open_scan(path, options)
        except ScanError as error:
            found.skipped.append(error)
            continue
        actual = anatomy_of(file)
        if file.source.not_anatomy and not file.options.all_images:
            found.skipped.append(ScanError(path, left_out(file.source.not_anatomy)))
        elif anatomy and actual and actual != anatomy.lower():
            reason = f"is a {actual} scan, not {anatomy}: check --anatomy (anatomy=)"
            found.other_anatomy.append(ScanError(path, reason))
        else:
            found.files.append(replace(file, subject=subjects.get(path, file.subject)))
    return found
