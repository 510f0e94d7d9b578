"""Paths as users give them."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from mrifeat._core.errors import require

PathLike = str | os.PathLike[str]
Paths = PathLike | Iterable[PathLike]


def as_path(path: PathLike) -> Path:
    """`path` with `~` expanded."""
    return Path(path).expanduser()


def as_paths(paths: Paths) -> list[Path]:
    """One path or several, as a list."""
    return [as_path(path) for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)]


def short_names(paths: Sequence[Path]) -> list[str]:
    """The paths without the folders that all of them share."""
    absolute = [Path(os.path.normpath(path.absolute())) for path in paths]
    require(len(set(absolute)) == len(paths), "got the same path twice: give each once")
    shared = os.path.commonpath([path.parent for path in absolute])
    return [str(path.relative_to(shared)) for path in absolute]
