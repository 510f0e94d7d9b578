"""Knowing a subject again, under whichever name a later command meets it. This guards against leakage.

A subject's ids are its names, by its files and by a CSV of subjects, the checksums of its slices, and the file names
that such a CSV gives it. Sharing any one id makes two subjects the same.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from mrifeat.scans.csv_files import endings, listed_files
from mrifeat.scans.options import ReadOptions
from mrifeat.scans.scan import ScanFile

_FILE = "file:"


def _file_ids(path: Path) -> set[str]:
    """Every name by which a CSV could list `path`."""
    return {_FILE + "/".join(ending) for ending in endings(path)}


@dataclass(frozen=True)
class Subjects:
    """Some people, such as those whom a network was trained on. It identifies patients, so weights never carry it.

    Attributes:
        ids: all that they are known by.
        files: their scans' paths.
        is_complete: False if there may be others, of whom no record is left.
    """

    ids: frozenset[str] = frozenset()
    files: frozenset[str] = frozenset()
    is_complete: bool = True

    @classmethod
    def of(cls, data: Mapping[str, Any]) -> Self:
        """Those that a run's record names.

        Args:
            data: the record's summary of its data.

        Returns:
            The run's subjects, and those of any encoder that it started from.
        """
        ids = (name for key in ("subjects", "checksums", "marks", "seen_by_anchor") for name in data.get(key, ()))
        files = [*data.get("files", ()), *data.get("files_of_anchor", ())]
        return cls(frozenset(ids), frozenset(files), data.get("anchor_is_known", True))

    def as_anchor(self) -> dict[str, Any]:
        """For the record of a run that starts from an encoder which saw these subjects.

        Returns:
            Their part in its summary.
        """
        ids, files = sorted(self.ids), sorted(self.files)
        return {"seen_by_anchor": ids, "files_of_anchor": files, "anchor_is_known": self.is_complete}

    def linked(self, options: ReadOptions | None) -> Self:
        """Add what the user's CSV of subjects knows.

        Args:
            options: may name such a CSV.

        Returns:
            The same people, also known by every file that it gives them, in any folder.
        """
        if options is None or options.subjects is None:
            return self
        rows = [(_FILE + "/".join(file), name.casefold()) for file, name in listed_files(options.subjects, "subject")]
        known = {name for file in self.files for name in _file_ids(Path(file))}
        names = {name.casefold() for name in self.ids} | {name for file, name in rows if file in known}
        return replace(self, ids=self.ids | {file for file, name in rows if name in names})

    def include(self, path: Path, ids: Iterable[str | None]) -> bool:
        """Tell whether a scan is of one of them.

        Args:
            path: its file, which need not exist.
            ids: its subject's names and its slices' checksums, as far as they are at hand.

        Returns:
            True if any of these is one of theirs.
        """
        return bool(self.ids) and not self.ids.isdisjoint({*ids, *_file_ids(path)})

    def among(self, files: Iterable[ScanFile], *, by_content: bool = False) -> set[str]:
        """Find them among some scans.

        Args:
            files: opened scans.
            by_content: also read a slice of each, which finds a copy under another name.

        Returns:
            Their `subject`s there.
        """
        return {
            file.subject
            for file in (files if self.ids else ())
            if self.include(file.path, (file.subject, file.own_subject, file.fingerprint() if by_content else None))
        }
