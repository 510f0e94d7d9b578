"""NumPy's `.npy` and `.npz`, which are never unpickled."""

import math
import zipfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import IO

import numpy as np

from mrifeat._core.errors import require
from mrifeat.scans.formats.arrays import Indexer, Stored, array_source
from mrifeat.scans.formats.variables import variables_source
from mrifeat.scans.options import Domain, ReadOptions
from mrifeat.scans.source import MAX_DEFLATE_RATIO, Source, check_size, check_stored


def convention(shape: tuple[int, ...], domain: Domain) -> Sequence[str] | None:
    """NumPy's and PyTorch's habit: the image's axes come last."""
    if len(shape) == 3 and domain == "kspace" and shape[0] > 1:
        return None
    leading = {2: (), 3: ("slices",), 4: ("slices", "coils")}.get(len(shape))
    return None if leading is None else (*leading, "rows", "columns")


def _open(path: Path, member: str | None) -> Indexer:
    if member is None:
        # A map for each slice, so that pages already read do not add up.
        return lambda index: np.load(path, mmap_mode="r", allow_pickle=False)[index]
    with np.load(path, allow_pickle=False) as archive:
        return archive[member].__getitem__  # type: ignore[no-any-return]


def _describe(file: IO[bytes], size: int, path: Path, member: str | None = None) -> Stored | None:
    major, _ = np.lib.format.read_magic(file)
    shape, _, dtype = (np.lib.format.read_array_header_1_0 if major == 1 else np.lib.format.read_array_header_2_0)(file)
    if dtype.kind not in "biufc":
        return None
    if all(shape):
        check_size(shape)
    check_stored(math.prod(shape) * dtype.itemsize, size - file.tell())
    return Stored(shape, dtype.kind == "c", partial(_open, path, member), dtype.kind == "b")


def open_source(path: Path, options: ReadOptions) -> Source:
    """Describe an array whose axes are by default `(slices, coils, rows, columns)`."""
    if path.suffix.lower() == ".npy":
        with path.open("rb") as file:
            stored = _describe(file, path.stat().st_size, path)
        require(stored, "holds no numeric array, and pickled objects are never loaded: save a plain array")
        assert stored
        return array_source(stored, convention, options)
    variables = {}
    with zipfile.ZipFile(path) as archive:
        for entry in (entry for entry in archive.infolist() if entry.filename.endswith(".npy")):
            name, size = (
                entry.filename.removesuffix(".npy"),
                min(entry.file_size, MAX_DEFLATE_RATIO * entry.compress_size),
            )
            with archive.open(entry) as member:
                if stored := _describe(member, size, path, name):
                    variables[name] = stored
    return variables_source(variables, convention, options)
