"""MATLAB's `.mat`: version 5 through SciPy, and version 7.3, which is HDF5 with the axes reversed.

Arrays inside structs and cells are named as in MATLAB: `data.kspace`, `scans{2}`, `scans(2).image`.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import scipy.io

from mrifeat.scans.formats.arrays import Indexer, Stored
from mrifeat.scans.formats.hdf5 import check_dataset, open_hdf5, text
from mrifeat.scans.formats.variables import variables_source
from mrifeat.scans.options import Domain, ReadOptions
from mrifeat.scans.source import MAX_DEFLATE_RATIO, Array, Source, check_size, check_stored

_NUMERIC = {"double", "single", "logical", *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))}
_MAX_DEPTH = 8  # cells of HDF5 references could refer to themselves


def _convention(shape: tuple[int, ...], domain: Domain) -> Sequence[str] | None:
    if len(shape) == 2:
        return "rows", "columns"
    return ("rows", "columns", "slices") if len(shape) == 3 and (domain == "image" or shape[2] == 1) else None


def _arrays_v5(name: str, value: Any) -> Iterator[tuple[str, Array]]:
    if not isinstance(value, np.ndarray):
        return
    if value.dtype.names:
        for number, element in enumerate(value.ravel("F"), 1):
            for field in value.dtype.names:
                yield from _arrays_v5(f"{name}{f'({number})' * (value.size > 1)}.{field}", element[field])
    elif value.dtype.kind == "O":
        for number, element in enumerate(value.ravel("F"), 1):
            yield from _arrays_v5(f"{name}{{{number}}}", element)
    elif value.dtype.kind in "biufc":
        yield name, value


def _load_v5(path: Path, variable: str) -> dict[str, Array]:
    return dict(_arrays_v5(variable, scipy.io.loadmat(path, variable_names=[variable])[variable]))


def _open_v5(path: Path, variable: str, name: str) -> Indexer:
    return _load_v5(path, variable)[name].__getitem__


def _variables_v5(path: Path, options: ReadOptions) -> dict[str, Stored]:
    variables = {}
    for variable, shape, kind in scipy.io.whosmat(path):
        if kind not in {*_NUMERIC, "struct", "cell"} or not all(shape):
            continue
        check_size(shape)
        check_stored(int(np.prod(shape)), MAX_DEFLATE_RATIO * path.stat().st_size)
        # The listing shows neither what a struct holds nor what is complex, which matters only with no domain.
        if kind in _NUMERIC and (options.domain or options.key not in (None, variable)):
            variables[variable] = Stored(shape, None, partial(_open_v5, path, variable, variable), kind == "logical")
            continue
        for name, array in _load_v5(path, variable).items():
            opener = partial(_open_v5, path, variable, name)
            variables[name] = Stored(array.shape, array.dtype.kind == "c", opener, kind == "logical")
    return variables


def _open_v73(path: Path, location: str) -> Indexer:
    def read(index: tuple[int | slice, ...]) -> Array:
        with open_hdf5(path) as file:
            check_dataset(file[location])
            data = np.asarray(file[location][index[::-1]]).T
        return data["real"] + 1j * data["imag"] if data.dtype.names else data

    return read


def _datasets_v73(name: str, item: h5py.HLObject, depth: int = 0) -> Iterator[tuple[str, h5py.Dataset]]:
    if depth > _MAX_DEPTH:
        return
    if isinstance(item, h5py.Group):
        for field, member in item.items():
            if not field.startswith("#"):
                yield from _datasets_v73(f"{name}.{field}".lstrip("."), member, depth + 1)
    elif isinstance(item, h5py.Dataset) and h5py.check_ref_dtype(item.dtype):
        check_dataset(item)
        for number, reference in enumerate(item[()].ravel(), 1):
            yield from _datasets_v73(f"{name}{{{number}}}", item.file[reference], depth + 1)
    elif isinstance(item, h5py.Dataset):
        yield name, item


def _variables_v73(path: Path) -> dict[str, Stored]:
    variables = {}
    with open_hdf5(path) as file:
        for name, dataset in _datasets_v73("", file):
            is_complex = dataset.dtype.kind == "c" or dataset.dtype.names == ("real", "imag")
            kind = text(dataset.attrs.get("MATLAB_class", "double"))
            if (is_complex or dataset.dtype.kind in "iuf") and kind in _NUMERIC:
                opener = partial(_open_v73, path, dataset.name)
                variables[name] = Stored(dataset.shape[::-1], is_complex, opener, kind == "logical")
    return variables


def open_source(path: Path, options: ReadOptions) -> Source:
    """Describe a variable whose first two axes are by default rows and columns."""
    variables = _variables_v73(path) if h5py.is_hdf5(path) else _variables_v5(path, options)
    return variables_source(variables, _convention, options)
