"""Telling what kind a file is, from its name or its first bytes. Reading scans and protecting them go by this."""

import os
from pathlib import Path

SCAN_FORMATS = {
    **dict.fromkeys((".h5", ".hdf5", ".mrd"), "hdf5"),
    **dict.fromkeys((".cfl", ".hdr"), "bart"),
    **dict.fromkeys((".npy", ".npz"), "numpy"),
    **dict.fromkeys((".nii", ".nii.gz", ".img", ".mgz", ".mgh"), "nifti"),
    **dict.fromkeys((".nrrd", ".nhdr", ".mha", ".mhd"), "itk"),
    **dict.fromkeys((".pt", ".pth"), "tensors"),
    **dict.fromkeys((".par", ".rec"), "parrec"),
    ".mat": "matlab",
}
COMPANION_SUFFIXES = {".hdr", ".rec", ".raw", ".zraw"}  # of files that are a part of another's scan
PICTURE_SUFFIXES = {".png", ".tif", ".tiff"}
UNREAD_FORMATS = {".dat": "looks like Siemens raw data: convert it with siemens_to_ismrmrd and pass the .h5 file"}
SCAN_SUFFIXES = SCAN_FORMATS.keys() | UNREAD_FORMATS.keys()


def suffix_of(path: Path) -> str:
    """A file's suffix in lower case, with `.nii.gz` as one."""
    return ".nii.gz" if path.name.lower().endswith(".nii.gz") else path.suffix.lower()


def _has_at(path: Path, offset: int, mark: bytes) -> bool:
    with path.open("rb") as file:
        return file.read(offset + len(mark))[offset:] == mark


def is_safetensors(path: Path) -> bool:
    """Whether `path` is a safetensors file, by its first bytes: encoders and patch sets may have any name."""
    return path.is_file() and os.access(path, os.R_OK) and _has_at(path, 8, b'{"')


def is_dicom(path: Path) -> bool:
    """Whether a file is DICOM, by its suffix or, as scanners often give none, by its first bytes."""
    if suffix_of(path) in (".dcm", ".ima"):
        return True
    return path.name != "DICOMDIR" and path.is_file() and os.access(path, os.R_OK) and _has_at(path, 128, b"DICM")


def has_scan_format(path: Path) -> bool:
    """Whether a file is of a format that scans come in, whatever it holds."""
    return suffix_of(path) in SCAN_SUFFIXES or is_dicom(path)
