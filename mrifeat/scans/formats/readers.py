"""Which files make a scan, and which reader it needs. A reader's library is imported only when its format appears."""

import re
from importlib import import_module
from pathlib import Path

from mrifeat._core.errors import InputError
from mrifeat._core.kinds import (
    COMPANION_SUFFIXES,
    PICTURE_SUFFIXES,
    SCAN_FORMATS,
    SCAN_SUFFIXES,
    UNREAD_FORMATS,
    is_dicom,
    is_safetensors,
    suffix_of,
)
from mrifeat.scans.formats import dicom
from mrifeat.scans.formats.companions import first_part, pairings_in
from mrifeat.scans.options import ReadOptions
from mrifeat.scans.source import Source

UNKNOWN = "is no known kind of scan: convert it to NIfTI or .npy (docs/scans.md lists the formats)"
_DOCUMENT = re.compile(
    r"(?i)(readme|licen[cs]e|changes|version|dicomdir|lockfile|thumbs\.db)|.*\.(txt|md|rst|json|[ct]sv|xlsx?|xml|ya?ml|"
    r"toml|ini|log|bval|bvec|pdf|svg|tex|html?|py|ipynb|sh|m|bank|lock)"
)


def _reader(path: Path) -> str | None:
    if suffix_of(path) in PICTURE_SUFFIXES:
        return "pictures"
    return SCAN_FORMATS.get(suffix_of(path)) or ("dicom" if is_dicom(path) else None)


def _stacks(folder: Path) -> list[list[Path]]:
    stacks: list[list[Path]] = import_module(f"{__package__}.pictures").stacks_in(folder)
    return stacks


def _files_in(folder: Path) -> list[Path]:
    return [path for path in sorted(folder.iterdir()) if not path.name.startswith(".") and not path.is_dir()]


def scans_in(folder: Path) -> list[Path]:
    """The files directly in `folder` that stand for a scan each, or the folder itself if its pictures are one."""
    files = _files_in(folder)
    suffixes = list(map(suffix_of, files))
    pairings = pairings_in(folder) if {".nii", ".nii.gz"} & set(suffixes) else {}
    named = [path for path, suffix in zip(files, suffixes, strict=True) if suffix in SCAN_SUFFIXES - COMPANION_SUFFIXES]
    scans = list(dict.fromkeys(first_part(path, pairings[path]) if path in pairings else path for path in named))
    scans += dicom.series_files(folder) if any(_reader(path) == "dicom" for path in files) else []
    stacks = _stacks(folder) if PICTURE_SUFFIXES & set(suffixes) else []
    is_volume = not scans and len(stacks) == 1 and len(stacks[0]) > 1
    return [folder] if is_volume else scans + [stack[0] for stack in stacks]


def scans_under(folder: Path) -> list[Path]:
    """Those in its subfolders, where it is a disc with a DICOMDIR."""
    subfolders = sorted(path for path in folder.rglob("*") if path.is_dir()) if (folder / "DICOMDIR").exists() else []
    return list(dict.fromkeys(scan for subfolder in subfolders for scan in scans_in(subfolder)))


def unknown_in(folder: Path) -> list[Path]:
    """The files directly in `folder` that are neither a part of a scan nor plainly a document."""
    known = SCAN_SUFFIXES | COMPANION_SUFFIXES | PICTURE_SUFFIXES
    others = (path for path in _files_in(folder) if suffix_of(path) not in known and not _DOCUMENT.fullmatch(path.name))
    return [path for path in others if not is_dicom(path) and not is_safetensors(path)]


def main_file(path: Path) -> Path:
    """The path that stands for a scan stored as several files, so that the scan counts once."""
    if path.name == "DICOMDIR":
        return path.parent
    if suffix_of(path) in COMPANION_SUFFIXES:
        suffixes = [case(suffix) for suffix in (".cfl", ".img", ".par", ".mhd", ".nhdr") for case in (str, str.upper)]
        return next((main for main in map(path.with_suffix, suffixes) if main.is_file()), path)
    reader = _reader(path)
    return first_part(path) if reader == "nifti" else dicom.main_file(path) if reader == "dicom" else path


def known_as(path: Path) -> Path:
    """What people call a scan: the folder that a DICOM series has to itself, and otherwise `path`."""
    is_alone = path.is_file() and _reader(path) == "dicom" and len(dicom.series_files(path.parent)) == 1
    return path.absolute().parent if is_alone else path


def file_stem(path: Path) -> str:
    """A file's name without its format's suffix, or a folder's name."""
    return path.resolve().name if path.is_dir() else path.name[: len(path.name) - len(suffix_of(path))]


def scan_stem(path: Path) -> str:
    """A scan's name, without its format's suffix.

    Args:
        path: a scan.

    Returns:
        `a` for `a.h5`, for `a.nii.gz`, and for `a/IM0001.dcm` if that series is alone in its folder.
    """
    return file_stem(known_as(path))


def _picture_files(path: Path) -> list[Path]:
    """The first of a stack stands for it, unless its folder does. Any other picture is only itself."""
    if path.is_dir():
        return _stacks(path)[0]
    stacks = _stacks(path.parent)
    if len(stacks) == 1 and scans_in(path.parent) == [path.parent]:
        return [path]
    return next((stack for stack in stacks if stack[0] == path), [path])


def open_source(path: Path, options: ReadOptions) -> Source:
    """Describe `path` with its format's reader."""
    reader = "pictures" if path.is_dir() else _reader(path)
    if reader is None:
        raise InputError(UNREAD_FORMATS.get(suffix_of(path), UNKNOWN))
    if reader == "hdf5":
        reader = import_module(f"{__package__}.hdf5").reader_for(path, options.key)
    files = _picture_files(path) if reader == "pictures" else path
    source: Source = import_module(f"{__package__}.{reader}").open_source(files, options)
    return source
