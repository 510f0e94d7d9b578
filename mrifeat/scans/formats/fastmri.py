"""fastMRI's knee and brain files, and sets in the same format such as M4Raw."""

from pathlib import Path

import h5py
import numpy as np

from mrifeat._core.errors import require
from mrifeat.scans.formats.hdf5 import check_dataset, open_hdf5, read_dataset, reader_for, text
from mrifeat.scans.formats.header import Header
from mrifeat.scans.options import ReadOptions
from mrifeat.scans.source import MIN_MATRIX, Array, Source


def _crop(matrix: tuple[int, int], target: h5py.Dataset | None, header: Header) -> tuple[int, int] | None:
    rows, columns = matrix
    if target is not None:
        shape = target.shape[-2:]
    elif recon := header.matrix("reconSpace"):
        shape = (columns, columns) if recon[1] > columns else recon[:2]
    else:
        return None
    return min(shape[0], rows), min(shape[1], columns)


def open_source(path: Path, options: ReadOptions) -> Source:
    """Describe a fastMRI file. The format says everything, so `options` are not needed."""
    with open_hdf5(path) as file:
        kspace = file.get("kspace")
        require(
            isinstance(kspace, h5py.Dataset),
            "has a group named 'kspace', and no such dataset: name the scan with --key (key=)",
        )
        require(
            kspace.dtype.kind == "c" and kspace.ndim in (3, 4) and min(kspace.shape[-2:]) >= MIN_MATRIX,
            f"has kspace of {kspace.dtype} {kspace.shape}, not fastMRI's complex (slices, [coils,] rows, columns): "
            "reconstruct it with its own tools and pass the complex images",
        )
        check_dataset(kspace)
        header = Header(file["ismrmrd_header"][()] if "ismrmrd_header" in file else None)
        header.require_cartesian()
        n_slices, n_coils = len(kspace), kspace.shape[1] if kspace.ndim == 4 else 1
        rows, columns = kspace.shape[-2:]
        # Single-coil files store both targets, and only the first matches their k-space.
        names = ("reconstruction_esc", "reconstruction_rss") if n_coils == 1 else ("reconstruction_rss",)
        target = next((name for name in names if name in file), None)
        return Source(
            read=lambda indices: (read_dataset(path, "kspace", i).reshape(n_coils, rows, columns) for i in indices),
            shape=(n_slices, n_coils, rows, columns),
            domain="kspace",
            crop=_crop((rows, columns), file[target] if target else None, header),
            read_target=(lambda: read_dataset(path, target, ())) if target else None,
            subject=text(file.attrs.get("patient_id")),
            acquisition=text(file.attrs.get("acquisition")),
            pixel_size=header.pixel_size(),
            masked="mask" in file and not file["mask"][()].all(),
        )


def _is_hdf5(path: Path) -> bool:
    return path.suffix.lower() in (".h5", ".hdf5") and path.is_file()


def dataset_names(path: Path) -> list[str]:
    """Those of an HDF5 file that is not ISMRMRD's. Any other file has none."""
    if not _is_hdf5(path) or reader_for(path) not in ("fastmri", "datasets"):
        return []
    names: list[str] = []
    with open_hdf5(path) as file:
        file.visititems(lambda name, item: names.append(name) if isinstance(item, h5py.Dataset) else None)
    return names


def read_images(path: Path, name: str) -> tuple[Array, str | None]:
    """A dataset of images, as fastMRI's tools write them, and the file's subject."""
    with open_hdf5(path) as file:
        check_dataset(file[name])
        volume, subject = file[name][()], text(file.attrs.get("patient_id"))
    if volume.ndim == 4 and volume.shape[3] == 2 and not np.iscomplexobj(volume):  # fastMRI's complex tensors
        volume = volume[..., 0] + 1j * volume[..., 1]
    require(
        volume.ndim in (2, 3) or (volume.ndim == 4 and volume.shape[1] == 1),
        f"holds images of shape {volume.shape}: save them as (slices, H, W)",
    )
    return volume, subject


def attribute(path: Path, name: str) -> str | None:
    """What `mrifeat-recon apply` has noted in a reconstruction, if it made it."""
    if not (_is_hdf5(path) and h5py.is_hdf5(path)):
        return None
    with open_hdf5(path) as file:
        return text(file.attrs.get(name))
