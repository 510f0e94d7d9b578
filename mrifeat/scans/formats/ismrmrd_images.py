"""ISMRMRD files of images, as Gadgetron writes them."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import h5py
import numpy as np

from mrifeat._core.errors import require
from mrifeat.scans.formats.hdf5 import check_dataset, image_series, open_hdf5, read_dataset
from mrifeat.scans.formats.header import Header, depths
from mrifeat.scans.options import ReadOptions
from mrifeat.scans.source import Array, Source

_PARTS = {2: "a phase", 4: "an imaginary part"}  # by image_type


def _chosen(file: h5py.File, key: str | None) -> h5py.Group:
    series = image_series(file)
    whole = [name for name, group in series.items() if int(group["header"][0]["image_type"]) not in _PARTS]
    named = [name for name in series if key in (name, name.rpartition("/")[2])]
    require(whole, "holds only phase images: pass the complex ones")
    require(len(named or whole) == 1, f"holds the image series {', '.join(series)}: choose one with --key (key=)")
    return series[(named or whole)[0]]


def open_source(path: Path, options: ReadOptions) -> Source:
    """Describe one series of images `(images, channels, z, y, x)`, whose rows are y."""
    with open_hdf5(path) as file:
        group = _chosen(file, options.key)
        check_dataset(group["data"])
        heads, name, (_, n_coils, depth, rows, columns) = group["header"][()], group["data"].name, group["data"].shape
        header = Header(group.parent["xml"][()] if "xml" in group.parent else None)
    slices = [(image, z) for image in np.argsort(depths(heads), kind="stable") for z in range(depth)]

    def read(indices: Sequence[int]) -> Iterator[Array]:
        for index in indices:
            image, z = slices[index]
            data = read_dataset(path, name, (image, slice(None), z))
            yield data["real"] + 1j * data["imag"] if data.dtype.names else data

    width, height, _ = map(float, heads["field_of_view"][0])
    return Source(
        read=read,
        shape=(len(slices), n_coils, rows, columns),
        domain="image",
        subject=header.subject(),
        acquisition=header.text("measurementInformation/protocolName"),
        pixel_size=(height / rows, width / columns) if width and height else None,
        not_anatomy=_PARTS.get(int(heads["image_type"][0])),
    )
