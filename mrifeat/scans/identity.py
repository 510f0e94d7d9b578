"""Knowing a subject again, under whichever name a later command meets it.

A subject's *marks* are its names, by its files and by a CSV of subjects, the checksums of its slices, and the file
names that such a CSV gives it. Sharing any one mark makes two subjects the same.
"""

from collections.abc import Collection, Iterable
from pathlib import Path

from mrifeat.scans.options import ReadOptions
from mrifeat.scans.sheet import endings, listed_files

_FILE = "file:"


def file_marks(path: Path) -> set[str]:
    """Every name by which a CSV could list `path`."""
    return {_FILE + "/".join(ending) for ending in endings(path)}


def linked_marks(options: ReadOptions | None, subjects: Collection[str], files: Iterable[Path] = ()) -> set[str]:
    """The files that the user's CSV gives to `subjects`, or to whoever has one of `files`, in any folder."""
    if options is None or options.subjects is None:
        return set()
    rows = [(_FILE + "/".join(name), subject.casefold()) for name, subject in listed_files(options.subjects, "subject")]
    known = {mark for file in files for mark in file_marks(file)}
    names = {subject.casefold() for subject in subjects} | {subject for mark, subject in rows if mark in known}
    return {mark for mark, subject in rows if subject in names}
