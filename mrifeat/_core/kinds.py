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
DICOM_SUFFIXES = {".dcm", ".ima"}
PICTURE_SUFFIXES = {".png", ".tif", ".tiff"}
UNREAD_FORMATS = {".dat": "looks like Siemens raw data: convert it with siemens_to_ismrmrd and pass the .h5 file"}
SCAN_SUFFIXES = SCAN_FORMATS.keys() | UNREAD_FORMATS.keys()


def suffix_of(path: Path) -> str:
    """A file's suffix in lower case, with `.nii.gz` as one."""
    return ".nii.gz" if path.name.lower().endswith(".nii.gz") else path.suffix.lower()


def first_bytes(path: Path) -> bytes:
    """Enough to tell a file's format. What is no file, or may not be read, has none."""
    if not (path.is_file() and os.access(path, os.R_OK)):
        return b""
    with path.open("rb") as file:
        return file.read(1024)


def starts_as_safetensors(start: bytes) -> bool:
    """Whether these are the first bytes of such a file: encoders and patch sets may have any name."""
    return start[8:10] == b'{"'


def starts_as_dicom(start: bytes) -> bool:
    """Whether these are the first bytes of such a file, or of a DICOMDIR."""
    return start[128:132] == b"DICM"


def is_safetensors(path: Path) -> bool:
    """Whether `path` is a safetensors file."""
    return starts_as_safetensors(first_bytes(path))


def is_dicom(path: Path) -> bool:
    """Whether a file is a DICOM image, by its suffix or, as scanners often give none, by its first bytes."""
    return suffix_of(path) in DICOM_SUFFIXES or (path.name != "DICOMDIR" and starts_as_dicom(first_bytes(path)))


def has_scan_format(path: Path) -> bool:
    """Whether a file is of a format that scans come in, whatever it holds."""
    return suffix_of(path) in SCAN_SUFFIXES or is_dicom(path)
