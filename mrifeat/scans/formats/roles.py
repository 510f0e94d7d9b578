"""Which part of a complex image a NIfTI file or a DICOM series is, and which two parts belong together."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from mrifeat.scans.anatomy import Tags

Role = Literal["magnitude", "phase", "real", "imaginary"]

PARTNER: dict[Role, Role] = {"magnitude": "phase", "phase": "magnitude", "real": "imaginary", "imaginary": "real"}

_TYPES: dict[str, Role] = {"P": "phase", "PHASE": "phase", "R": "real", "REAL": "real"}
_TYPES |= {"I": "imaginary", "IMAGINARY": "imaginary", "M": "magnitude", "MAGNITUDE": "magnitude"}
_DIXON = re.compile(r"\b(DIXON|WATER|FAT|(IN|OPP|OUT|OF)[ _]PHASE)\b")
_WORDS: dict[str, Role] = {"magnitude": "magnitude", "magn": "magnitude", "mag": "magnitude", "phase": "phase"}
_WORDS |= {"ph": "phase", "real": "real", "imaginary": "imaginary", "imag": "imaginary"}
# BIDS marks a part anywhere. Other marks end the name, but for a number or the letter that dcm2niix adds on a clash,
# an echo and a trigger time. Dixon's in-phase and opposed-phase images are magnitudes.
_MARK = re.compile(
    r"_part-(?P<part>mag|phase|real|imag)(?=_|$)"
    rf"|(?<!_in)(?<!_opp)(?<!_out)(?:^|[_.\- ])(?P<word>{'|'.join(_WORDS)})(?=(?:\d|[a-z])?(?:_[et]\d+)*[a-z]?$)"
)
_NOBODY = re.compile(r"(?i)anon(ym(ous|i[sz]ed))?|unknown|none|n/?a|removed|de-?identified|patient|x+|0+")
_SHARED = ("PatientID", "StudyInstanceUID", "ProtocolName", "EchoTime", "TriggerDelayTime", "AcquisitionTime")
_NEXT_SERIES = (0, 1, 2, 3, 1000)  # how much higher Siemens numbers a phase. XA10 counts in thousands.


class Part(NamedTuple):
    """An image that may be half of a pair. Its `name` is without any mark of its role."""

    path: Path
    role: Role
    name: str
    tags: Tags


def stem_of(path: Path) -> str:
    """The name without `.nii` or `.nii.gz`."""
    return re.sub(r"\.nii(\.gz)?$", "", path.name, flags=re.IGNORECASE)


def sidecar_of(path: Path) -> Tags:
    """The JSON beside an image, or nothing."""
    file = path.with_name(stem_of(path) + ".json")
    return dict(json.loads(file.read_bytes())) if file.is_file() else {}


def patient_of(tags: Tags) -> str | None:
    """The patient's id, or the study's where de-identification has given every patient the same one."""
    patient = str(tags.get("PatientID") or "").strip()
    return patient if patient and not _NOBODY.fullmatch(patient) else tags.get("StudyInstanceUID")


def bids_subject(name: str) -> str | None:
    """The `sub-` entity of a file's name."""
    found = re.search(r"(?:^|_)(sub-[A-Za-z0-9]+)", name)
    return found and found[1]


def typed_role(tags: Tags) -> Role | None:
    """What the DICOM image type says. Philips' enhanced files call magnitudes real too, so that comes last."""
    words = [str(word).upper() for word in tags.get("ImageType") or ()]
    if _DIXON.search(" ".join(words)):  # dcm2niix splits IN_PHASE into IN and PHASE
        return "magnitude"
    found = {_TYPES[word] for word in words if word in _TYPES}
    return next((role for role in ("phase", "imaginary", "magnitude", "real") if role in found), None)


def named_role(stem: str) -> tuple[Role, str]:
    """The role that a name gives, and the name without that mark, which both parts of a pair share."""
    mark = _MARK.search(stem := stem.lower())
    if mark is None:
        return "magnitude", stem
    return _WORDS[mark["part"] or mark["word"]], (stem[: mark.start()] + stem[mark.end() :]).strip("_.- ")


def _misfit(first: Part, second: Part, *, by_name: bool) -> tuple[int, ...] | None:
    """How badly two parts fit, or None if they are no pair: an equal name wins, and then the following series."""
    stated = [key for key in _SHARED if first.tags.get(key) and second.tags.get(key)]
    differing = {key for key in stated if first.tags[key] != second.tags[key]}
    numbers = [part.tags.get("SeriesNumber") for part in (first, second)]
    gap = None if numbers[0] is None or numbers[1] is None else int(numbers[1]) - int(numbers[0])
    distance = (0, 0) if gap is None else (int(gap < 0), abs(gap))
    same_name = first.name == second.name
    if bids_subject(first.name) != bids_subject(second.name):
        return None
    if by_name and same_name and not differing & {"EchoTime", "PatientID"}:
        return 0, *distance
    if not differing and (gap in _NEXT_SERIES or "AcquisitionTime" in stated):
        return 1, int(not same_name), *distance
    is_clash = by_name and second.name == first.name + "a" and "EchoTime" not in differing
    return (2,) if is_clash else None


def pair_parts(parts: Sequence[Part], *, by_name: bool) -> tuple[dict[Path, Path], dict[Path, list[Path]]]:
    """Each paired part's partner, and the rivals of each part whose pairing is a tie.

    Args:
        parts: all that could belong together.
        by_name: an equal name is evidence enough, as it is for files and is not for series' descriptions.
    """
    fits: dict[tuple[int, ...], list[tuple[Path, Path]]] = {}
    for second in (part for part in parts if part.role in ("phase", "imaginary")):
        for first in (part for part in parts if part.role == PARTNER[second.role]):
            if (misfit := _misfit(first, second, by_name=by_name)) is not None:
                fits.setdefault(misfit, []).append((first.path, second.path))
    partners: dict[Path, Path] = {}
    ties: dict[Path, list[Path]] = {}
    for _, equally_good in sorted(fits.items()):
        rivals: dict[Path, list[Path]] = {}
        for pair in equally_good:
            if not any(path in partners or path in ties for path in pair):
                for path, other in (pair, pair[::-1]):
                    rivals.setdefault(path, []).append(other)
        for path, others in rivals.items():
            if len(others) == 1 and len(rivals[others[0]]) == 1:
                partners[path] = others[0]
            else:
                ties[path] = others
    return partners, ties


def unpaired(rivals: Sequence[Path]) -> str:
    """Why a phase or an imaginary part is of no use."""
    if rivals:
        names = " or ".join(f"{path.parent.name}/{path.name}" for path in rivals[:3])
        return f"is a phase or an imaginary part whose pairing with {names} is ambiguous: give each pair its own folder"
    return "is a phase or an imaginary part with no magnitude or real part beside it: copy the pair"
