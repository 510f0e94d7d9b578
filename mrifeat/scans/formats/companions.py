"""The names by which a NIfTI magnitude finds its phase, or a real part its imaginary part."""

import re
from pathlib import Path

# The first and second part's marks: BIDS, dcm2niix, then common habits.
_MARKS = (
    ("_part-mag", "_part-phase", "phase"),
    ("_part-real", "_part-imag", "imaginary"),
    ("", "_ph", "phase"),
    ("_real", "_imaginary", "imaginary"),
    ("_magnitude", "_phase", "phase"),
    ("_mag", "_phase", "phase"),
    ("_mag", "_ph", "phase"),
    ("", "_phase", "phase"),
)


def _swap(path: Path, old: str, new: str) -> Path | None:
    """The existing file whose name has the mark `new` where this one has `old`."""
    stem = re.sub(r"\.nii(\.gz)?$", "", path.name, flags=re.IGNORECASE)
    swapped, count = re.subn(_pattern(old), new, "_" + stem, count=1)
    candidates = (path.with_name(swapped[1:] + suffix) for suffix in (path.name[len(stem) :], ".nii", ".nii.gz"))
    return next((file for file in candidates if file.is_file()), None) if count and swapped else None


def _pattern(mark: str) -> str:
    return mark + (r"(?=_|\.|$)" if mark.startswith("_part-") else r"(?=$|\.nii)" if mark else "$")


def is_second_part(path: Path) -> bool:
    """Whether the name marks a phase or an imaginary part."""
    return any(re.search(_pattern(second), "_" + path.name) for _, second, _ in _MARKS)


def first_part(path: Path) -> Path | None:
    """The magnitude or real part that goes with a second part."""
    return next(filter(None, (_swap(path, second, first) for first, second, _ in _MARKS)), None)


def second_part(path: Path) -> tuple[Path, str] | None:
    """The file that completes `path`, and whether it is the `"phase"` or the `"imaginary"` part."""
    return next(((file, kind) for first, second, kind in _MARKS if (file := _swap(path, first, second))), None)
