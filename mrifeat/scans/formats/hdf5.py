"""Reading from HDF5, which fastMRI, ISMRMRD and MATLAB 7.3 share."""

import math
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from mrifeat._core.errors import require
from mrifeat.scans.source import Array, check_size, check_stored


def open_hdf5(path: Path) -> h5py.File:
    """Open for reading. Locks fail on read-only and network file systems, and a reader needs none."""
    return h5py.File(path, "r", locking=False)


def is_ismrmrd(path: Path) -> bool:
    """Whether some group holds an ISMRMRD header."""
    with open_hdf5(path) as file:
        return any(isinstance(item, h5py.Group) and "xml" in item for item in file.values())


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
    return (item.decode() if isinstance(item, bytes) else str(item)).strip() or None
