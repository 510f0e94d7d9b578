"""Which reader a file needs. Each reader's library is imported only when its format appears."""

from importlib import import_module
from pathlib import Path

from mrifeat._core.errors import InputError
from mrifeat.scans.formats.companions import first_part, is_second_part
from mrifeat.scans.options import ReadOptions
from mrifeat.scans.source import Source

_READERS = {
    **dict.fromkeys((".h5", ".hdf5", ".mrd"), "hdf5"),
    **dict.fromkeys((".cfl", ".hdr"), "bart"),
    **dict.fromkeys((".npy", ".npz"), "numpy"),
    **dict.fromkeys((".nii", ".nii.gz"), "nifti"),
    ".mat": "matlab",
}
_REFUSED = {
    **dict.fromkeys((".dcm", ".ima"), "is DICOM: convert it with dcm2niix and pass the NIfTI files"),
    ".dat": "looks like Siemens raw data: convert it with siemens_to_ismrmrd and pass the .h5 file",
}


def _suffix(path: Path) -> str:
    return ".nii.gz" if path.name.lower().endswith(".nii.gz") else path.suffix.lower()


def scan_stem(path: Path) -> str:
    """A file's name without its format's suffix.

    Args:
        path: a scan file.

    Returns:
        `a` for `a.h5` and for `a.nii.gz`.
    """
    return path.name[: len(path.name) - len(_suffix(path))]


def is_scan(path: Path) -> bool:
    """Whether a file found in a folder should be tried as a scan."""
    return _suffix(path) in _READERS.keys() | _REFUSED.keys() and _suffix(path) != ".hdr"


def main_file(path: Path) -> Path:
    """The file that stands for a scan stored as two, so that the scan counts once."""
    if _suffix(path) == ".hdr" and path.with_suffix(".cfl").is_file():
        return path.with_suffix(".cfl")
    return (first_part(path) or path) if _READERS.get(_suffix(path)) == "nifti" and is_second_part(path) else path


def open_source(path: Path, options: ReadOptions) -> Source:
    """Describe `path` with its format's reader."""
    reader = _READERS.get(_suffix(path))
    if reader is None:
        unknown = f"is no known kind of scan: use {', '.join(_READERS)} (dcm2niix converts DICOM)"
        raise InputError(_REFUSED.get(_suffix(path), unknown))
    if reader == "hdf5":
        reader = "ismrmrd" if import_module(f"{__package__}.hdf5").is_ismrmrd(path) else "fastmri"
    source: Source = import_module(f"{__package__}.{reader}").open_source(path, options)
    return source
