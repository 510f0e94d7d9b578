"""Which reader a file needs. Each reader's library is imported only when its format appears."""

from importlib import import_module
from pathlib import Path

from mrifeat._core.errors import InputError
from mrifeat.scans.formats import dicom
from mrifeat.scans.formats.companions import first_part
from mrifeat.scans.options import ReadOptions
from mrifeat.scans.source import Source

_READERS = {
    **dict.fromkeys((".h5", ".hdf5", ".mrd"), "hdf5"),
    **dict.fromkeys((".cfl", ".hdr"), "bart"),
    **dict.fromkeys((".npy", ".npz"), "numpy"),
    **dict.fromkeys((".nii", ".nii.gz"), "nifti"),
    ".mat": "matlab",
}
_REFUSED = {".dat": "looks like Siemens raw data: convert it with siemens_to_ismrmrd and pass the .h5 file"}


def _suffix(path: Path) -> str:
    return ".nii.gz" if path.name.lower().endswith(".nii.gz") else path.suffix.lower()


def _reader(path: Path) -> str | None:
    return _READERS.get(_suffix(path)) or ("dicom" if dicom.is_dicom(path) else None)


def scan_stem(path: Path) -> str:
    """A file's name without its format's suffix.

    Args:
        path: a scan file.

    Returns:
        `a` for `a.h5` and for `a.nii.gz`.
    """
    return path.name[: len(path.name) - len(_suffix(path))]


def has_scan_format(path: Path) -> bool:
    """Whether a file is of a format that scans come in, whatever it holds."""
    return _reader(path) is not None or _suffix(path) in _REFUSED


def scans_in(folder: Path) -> list[Path]:
    """The files directly in `folder` that stand for a scan each."""
    files = [path for path in sorted(folder.iterdir()) if not path.name.startswith(".") and not path.is_dir()]
    named = [path for path in files if _suffix(path) in _READERS.keys() | _REFUSED.keys() and _suffix(path) != ".hdr"]
    has_dicom = any(_reader(path) == "dicom" for path in files)
    return [*map(main_file, named), *(dicom.series_files(folder) if has_dicom else [])]


def main_file(path: Path) -> Path:
    """The file that stands for a scan stored as several, so that the scan counts once."""
    if _suffix(path) == ".hdr" and path.with_suffix(".cfl").is_file():
        return path.with_suffix(".cfl")
    reader = _reader(path)
    return first_part(path) if reader == "nifti" else dicom.main_file(path) if reader == "dicom" else path


def open_source(path: Path, options: ReadOptions) -> Source:
    """Describe `path` with its format's reader."""
    reader = _reader(path)
    if reader is None:
        unknown = f"is no known kind of scan: use {', '.join(_READERS)} or DICOM that dcm2niix reads"
        raise InputError(_REFUSED.get(_suffix(path), unknown))
    if reader == "hdf5":
        reader = import_module(f"{__package__}.hdf5").reader_for(path, options.key)
    source: Source = import_module(f"{__package__}.{reader}").open_source(path, options)
    return source
