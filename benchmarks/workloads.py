"""Inputs for the timings, made from slices that nothing was tuned on."""

from collections.abc import Iterator
from pathlib import Path

import h5py
import ismrmrd
import nibabel
import numpy as np
import scipy.io
import torch
from torch import Tensor

from mrifeat import read_scan, to_kspace

from harness import halves


def slices_of(data: Path) -> Tensor:
    """Twenty complex 320×320 slices of `brain`'s reporting subjects."""
    return torch.cat([read_scan(file).images for file in halves(data / "brain")[1][-2:]])


def enlarged(images: Tensor, count: int, seed: int) -> Iterator[Tensor]:
    """640×640 slices with fresh noise. Every other one has its contrast raised, as a second class."""
    generator = torch.Generator().manual_seed(seed)
    for number in range(count):
        image = images[number // 2 % len(images)].repeat_interleave(2, 0).repeat_interleave(2, 1)
        image = image / image.abs().max()
        noise = torch.randn(image.shape, dtype=image.dtype, generator=generator)
        yield image * image.abs() ** (number % 2 / 2) + 0.004 * noise


def write_set(folder: Path, images: Tensor, count: int) -> None:
    """`count` single-coil subjects of one slice in `scans`, a tenth (at least 4) in `others`, and `scans`' `images`."""
    for name, n_files in (("scans", count), ("others", max(count // 10, 4))):
        for number, image in enumerate(enlarged(images, n_files, seed=n_files)):
            contents = {name: {"kspace": to_kspace(image), "reconstruction_esc": image.abs()}}
            if name == "scans":
                contents["images"] = {"reconstruction": image.abs().roll(1, 1)}
            for part, datasets in contents.items():
                (folder / part).mkdir(parents=True, exist_ok=True)
                with h5py.File(folder / part / f"{number:03}.h5", "w") as file:
                    file.update({key: value.numpy()[None] for key, value in datasets.items()})
                    file.attrs["acquisition"] = "AB"[number % 2]


def _write_ismrmrd(path: Path, kspace: np.ndarray) -> None:
    _, rows, columns = kspace.shape
    table = np.zeros(len(kspace) * columns, ismrmrd.hdf5.acquisition_dtype)
    heads = table["head"]
    heads["active_channels"], heads["number_of_samples"], heads["center_sample"] = 1, rows, rows // 2
    heads["idx"]["slice"], heads["idx"]["kspace_encode_step_1"] = np.divmod(np.arange(len(table)), columns)
    for row, line in zip(table, kspace.transpose(0, 2, 1).reshape(-1, rows), strict=True):
        row["data"], row["traj"] = line.view(np.float32), np.zeros(0, np.float32)
    space = f"<encodedSpace><matrixSize><x>{rows}</x><y>{columns}</y></matrixSize></encodedSpace>"
    with h5py.File(path, "w") as file:
        file["dataset/xml"] = [f"<ismrmrdHeader><encoding>{space}</encoding></ismrmrdHeader>"]
        file["dataset/data"] = table


def write_formats(folder: Path, images: Tensor) -> dict[str, Path]:
    """The same slices in each format: single-coil k-space in the first two, and complex images in the others."""
    names = ("fastmri.h5", "ismrmrd.h5", "npy", "npz", "cfl", "v5.mat", "v73.mat", "nii", "nii.gz")
    paths = {name: folder / f"scan.{name}" for name in names}
    first, kspace = images.numpy(), to_kspace(images).numpy()
    last = first.transpose(1, 2, 0)
    with h5py.File(paths["fastmri.h5"], "w") as file:
        file["kspace"] = kspace
    _write_ismrmrd(paths["ismrmrd.h5"], kspace)
    np.save(paths["npy"], first)
    np.savez_compressed(paths["npz"], images=first)
    last.T.tofile(paths["cfl"])
    paths["cfl"].with_suffix(".hdr").write_text("# Dimensions\n{} {} {}\n".format(*last.shape))
    scipy.io.savemat(paths["v5.mat"], {"images": last}, do_compression=True)
    with h5py.File(paths["v73.mat"], "w") as file:
        pairs = np.ascontiguousarray(last.T).view([("real", "f4"), ("imag", "f4")])
        file.create_dataset("images", data=pairs, compression="gzip")
    for name in ("nii", "nii.gz"):
        nibabel.save(nibabel.Nifti1Image(last, np.eye(4)), paths[name])
    return paths
