"""Which reader a file needs. Each reader's library is imported only when its format appears."""

from importlib import import_module
from pathlib import Path

from mrifeat._core.errors import InputError
from mrifeat._core.kinds import SCAN_FORMATS, SCAN_SUFFIXES, UNREAD_FORMATS, is_dicom, suffix_of
from mrifeat.scans.formats import dicom
from mrifeat.scans.formats.companions import first_part
from mrifeat.scans.options import ReadOptions
from mrifeat.scans.source import Source


def _reader(path: Path) -> str | None:
    return SCAN_FORMATS.get(suffix_of(path)) or ("dicom" if is_dicom(path) else None)


def scan_stem(path: Path) -> str:
    """A file's name without its format's suffix.

    Args:
        path: a scan file.

    Returns:
        `a` for `a.h5` and for `a.nii.gz`.
    """
    return path.name[: len(path.name) - len(suffix_of(path))]


def scans_in(folder: Path) -> list[Path]:
    """The files directly in `folder` that stand for a scan each."""
    files = [path for path in sorted(folder.iterdir()) if not path.name.startswith(".") and not path.is_dir()]
    named = [path for path in files if suffix_of(path) in SCAN_SUFFIXES and suffix_of(path) != ".hdr"]
    has_dicom = any(_reader(path) == "dicom" for path in files)
    return [*map(main_file, named), *(dicom.series_files(folder) if has_dicom else [])]


def main_file(path: Path) -> Path:
    """The file that stands for a scan stored as several, so that the scan counts once."""
    if suffix_of(path) == ".hdr" and path.with_suffix(".cfl").is_file():
        return path.with_suffix(".cfl")
    reader = _reader(path)
    return first_part(path) if reader == "nifti" else dicom.main_file(path) if reader == "dicom" else path


def open_source(path: Path, options: ReadOptions) -> Source:
    """Describe `path` with its format's reader."""
    reader = _reader(path)
    if reader is None:
        unknown = f"is no known kind of scan: use {', '.join(SCAN_FORMATS)} or DICOM that dcm2niix reads"
        raise InputError(UNREAD_FORMATS.get(suffix_of(path), unknown))
    if reader == "hdf5":
        reader = import_module(f"{__package__}.hdf5").reader_for(path, options.key)
    source: Source = import_module(f"{__package__}.{reader}").open_source(path, options)
    return source
