"""Which reader a file needs. Each reader's library is imported only when its format appears."""

from importlib import import_module
from pathlib import Path

from mrifeat.errors import InputError
from mrifeat.scans.source import ReadOptions, Source

_READERS = {".h5": "fastmri", ".hdf5": "fastmri"}


def is_scan(path: Path) -> bool:
    """Whether a file found in a folder should be tried as a scan."""
    return path.suffix.lower() in _READERS


def open_source(path: Path, options: ReadOptions) -> Source:
    """Describe `path` with its format's reader."""
    reader = _READERS.get(path.suffix.lower())
    if reader is None:
        raise InputError(f"is not a known kind of scan: use one of {', '.join(_READERS)}")
    source: Source = import_module(f"mrifeat.scans.{reader}").open_source(path, options)
    return source
