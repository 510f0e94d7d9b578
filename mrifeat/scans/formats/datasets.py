"""Plain HDF5: any dataset that the user names."""

from functools import partial
from pathlib import Path
from typing import Any

import h5py

from mrifeat._core.errors import require
from mrifeat.scans.formats.arrays import Stored
from mrifeat.scans.formats.hdf5 import check_dataset, open_hdf5, read_dataset, text
from mrifeat.scans.formats.numpy import convention
from mrifeat.scans.formats.variables import listing, variables_source
from mrifeat.scans.options import ReadOptions
from mrifeat.scans.source import Source


def open_source(path: Path, options: ReadOptions) -> Source:
    """Describe the dataset `options.key`, whose axes are as NumPy's."""
    variables: dict[str, Stored] = {}

    def visit(name: str, item: Any) -> None:
        if isinstance(item, h5py.Dataset) and item.dtype.kind in "biufc":
            # A compressed chunk may span many slices, so it is inflated only once.
            whole = partial(read_dataset, path, name, ())
            opener = (lambda: whole().__getitem__) if item.compression else lambda: partial(read_dataset, path, name)
            variables[name] = Stored(item.shape, item.dtype.kind == "c", opener, item.dtype.kind == "b")

    with open_hdf5(path) as file:
        file.visititems(visit)
        require(options.key, f"has no 'kspace' dataset, only {listing(variables)}: name the scan with --key (key=)")
        if options.key in variables:
            check_dataset(file[options.key])
        subject = text(file.attrs.get("patient_id"))
    return variables_source(variables, convention, options, subject=subject)
