"""HDF5, which fastMRI, ISMRMRD, MATLAB 7.3 and banks share."""

import io
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from mrifeat._core.errors import require
from mrifeat.scans.source import Array, check_size, check_stored


def open_hdf5(path: Path) -> h5py.File:
    """Open for reading. Locks fail on read-only and network file systems, and a reader needs none."""
    try:
        return h5py.File(path, "r", locking=False)
    except OSError as error:
        if "locking" not in str(error):
            raise
        return h5py.File(path, "r")  # this process has the file open already, and HDF5 wants the same setting


def _groups(parent: h5py.Group, *members: str) -> dict[str, h5py.Group]:
    groups = (item for item in parent.values() if isinstance(item, h5py.Group))
    return {group.name.lstrip("/"): group for group in groups if all(member in group for member in members)}


def raw_sets(file: h5py.File) -> dict[str, h5py.Group]:
    """The ISMRMRD data sets that hold readouts."""
    return _groups(file, "xml", "data")


def image_series(file: h5py.File) -> dict[str, h5py.Group]:
    """The ISMRMRD series of images."""
    return {
        name: series for group in _groups(file).values() for name, series in _groups(group, "header", "data").items()
    }


def reader_for(path: Path, key: str | None = None) -> str:
    """The module that reads an HDF5 file. One with both readouts and images is raw data, unless `key` names images."""
    with open_hdf5(path) as file:
        series = image_series(file)
        if series and (not raw_sets(file) or any(key in (name, name.rpartition("/")[2]) for name in series)):
            return "ismrmrd_images"
        if _groups(file, "xml"):
            return "ismrmrd"
        # One --key may serve a folder of several formats, so raw data need not have it.
        is_raw = "kspace" in file and (key in (None, "kspace") or key not in file)
        return "fastmri" if is_raw else "datasets"


def read_dataset(path: Path, name: str, index: Any) -> Array:
    """Read `index` of one dataset, leaving no file open."""
    with open_hdf5(path) as file:
        return np.asarray(file[name][index])


def check_dataset(dataset: h5py.Dataset) -> None:
    """Refuse a dataset that is too large or was never written in full, which HDF5 would fill with zeros."""
    check_size(dataset.shape)
    if dataset.chunks:
        n_chunks = math.prod(math.ceil(size / chunk) for size, chunk in zip(dataset.shape, dataset.chunks, strict=True))
        require(dataset.id.get_num_chunks() >= n_chunks, f"is truncated: {dataset.name} was only partly written")
    elif not dataset.is_virtual:
        check_stored(dataset.nbytes, dataset.id.get_storage_size())


def text(value: Any) -> str | None:
    """An attribute or a scalar dataset as a string, whether it was stored as one or as bytes."""
    if value is None:
        return None
    item = np.asarray(value).item()
    return (item.decode(errors="replace") if isinstance(item, bytes) else str(item)).strip() or None


class _Forgiving(io.FileIO):
    """A file that keeps the first failure to write from HDF5, which would crash on it."""

    failure: OSError | None = None

    def write(self, data: Any) -> int:
        remaining = whole = memoryview(data).cast("B")
        try:
            while remaining and not self.failure:
                remaining = remaining[super().write(remaining) :]
        except OSError as error:
            self.failure = error
        return len(whole)

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.failure = self.failure or error
            return size or 0


@contextmanager
def writing_hdf5(path: Path, mode: str = "w") -> Iterator[tuple[h5py.File, Callable[[], None]]]:
    """Write an HDF5 file so that a full disk is an `OSError`, where HDF5 itself would crash.

    Args:
        path: a file that exists, such as `atomic`'s.
        mode: h5py's.

    Yields:
        The open file, and a function that raises any failure so far. The block's end calls that too.
    """

    def check() -> None:
        if stream.failure:
            raise stream.failure

    with _Forgiving(path, "r+") as stream:
        try:
            with h5py.File(stream, mode) as file:
                yield file, check
        finally:
            check()
