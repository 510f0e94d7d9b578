"""MATLAB's `.mat`: version 5 through SciPy, and version 7.3, which is HDF5 with the axes reversed."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import h5py
import scipy.io

from mrifeat.scans.formats.arrays import Indexer, Stored, array_source, choose_variable
from mrifeat.scans.formats.hdf5 import check_dataset, open_hdf5, read_dataset, text
from mrifeat.scans.options import Domain, ReadOptions
from mrifeat.scans.source import MAX_DEFLATE_RATIO, Array, Source, check_size, check_stored

_NUMERIC = {"double", "single", *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))}


def _convention(shape: tuple[int, ...], domain: Domain) -> Sequence[str] | None:
    if len(shape) == 2:
        return "rows", "columns"
    return ("rows", "columns", "slices") if len(shape) == 3 and (domain == "image" or shape[2] == 1) else None


def _open_v5(path: Path, name: str) -> Indexer:
    return scipy.io.loadmat(path, variable_names=[name])[name].__getitem__  # type: ignore[no-any-return]


def _open_v73(path: Path, name: str) -> Indexer:
    def read(index: tuple[int | slice, ...]) -> Array:
        data = read_dataset(path, name, index[::-1]).T
        return data["real"] + 1j * data["imag"] if data.dtype.names else data

    return read


def _variable_v5(path: Path, options: ReadOptions) -> Stored:
    listed = [(name, shape) for name, shape, kind in scipy.io.whosmat(path) if kind in _NUMERIC]
    stored = choose_variable({n: Stored(shape, None, partial(_open_v5, path, n)) for n, shape in listed}, options.key)
    check_size(stored.shape)
    check_stored(math.prod(stored.shape), MAX_DEFLATE_RATIO * path.stat().st_size)
    if options.domain is None:  # the listing does not say whether it is complex, and only then does that matter
        return replace(stored, is_complex=stored.open()((0,) * len(stored.shape)).dtype.kind == "c")
    return stored


def _variable_v73(path: Path, options: ReadOptions) -> Stored:
    variables = {}

    def visit(name: str, item: h5py.HLObject) -> None:
        if isinstance(item, h5py.Dataset) and not name.startswith("#"):
            is_complex = item.dtype.kind == "c" or item.dtype.names == ("real", "imag")
            if (is_complex or item.dtype.kind in "iuf") and text(item.attrs.get("MATLAB_class", "double")) in _NUMERIC:
                variables[name.replace("/", ".")] = Stored(item.shape[::-1], is_complex, partial(_open_v73, path, name))

    with open_hdf5(path) as file:
        file.visititems(visit)
        stored = choose_variable(variables, options.key)
        check_dataset(file[next(name for name in variables if variables[name] is stored).replace(".", "/")])
    return stored


def open_source(path: Path, options: ReadOptions) -> Source:
    """Describe a variable whose first two axes are by default rows and columns."""
    return array_source((_variable_v73 if h5py.is_hdf5(path) else _variable_v5)(path, options), _convention, options)
