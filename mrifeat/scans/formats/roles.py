"""What a NIfTI image is, by its sidecar or else its name: anatomy, one part of a complex pair, or something else."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

Sidecar = Mapping[str, Any]
Role = Literal["magnitude", "phase", "real", "imaginary"]

PARTNER: dict[Role, Role] = {"magnitude": "phase", "phase": "magnitude", "real": "imaginary", "imaginary": "real"}

_TYPES: dict[str, Role] = {"P": "phase", "PHASE": "phase", "R": "real", "REAL": "real"}
_TYPES |= {"I": "imaginary", "IMAGINARY": "imaginary", "M": "magnitude", "MAGNITUDE": "magnitude"}
_WORDS: dict[str, Role] = {"magnitude": "magnitude", "magn": "magnitude", "mag": "magnitude", "phase": "phase"}
_WORDS |= {"ph": "phase", "real": "real", "imaginary": "imaginary", "imag": "imaginary"}
# BIDS marks a part anywhere. Other marks end the name, but for a number or the letter that dcm2niix adds on a clash,
# an echo and a trigger time. Dixon's in-phase and opposed-phase images are magnitudes.
_MARK = re.compile(
    r"_part-(?P<part>mag|phase|real|imag)(?=_|$)"
    rf"|(?<!_in)(?<!_opp)(?<!_out)(?:^|[_.\- ])(?P<word>{'|'.join(_WORDS)})(?=(?:\d|[a-z])?(?:_[et]\d+)*[a-z]?$)"
)
_NOT_ANATOMY = {
    r"phasediff|fieldmap\w*|fmap|t?b[01]map": "a field map",
    r"mask|[dp]seg|probseg|seg|segmentation|labels?": "a mask or a segmentation",
}


def stem_of(path: Path) -> str:
    """The name without `.nii` or `.nii.gz`."""
    return re.sub(r"\.nii(\.gz)?$", "", path.name, flags=re.IGNORECASE)


def sidecar_of(path: Path) -> Sidecar:
    """The JSON beside an image, or nothing."""
    file = path.with_name(stem_of(path) + ".json")
    return dict(json.loads(file.read_bytes())) if file.is_file() else {}


def typed_role(sidecar: Sidecar) -> Role | None:
    """What the DICOM image type says. Philips' enhanced files call magnitudes real too, so that comes last."""
    found = {_TYPES[word] for word in map(str, sidecar.get("ImageType", ())) if word in _TYPES}
    return next((role for role in ("phase", "imaginary", "magnitude", "real") if role in found), None)


def named_role(path: Path) -> tuple[Role, str]:
    """The role that a name gives, and the name without that mark, which both parts of a pair share."""
    stem = stem_of(path).lower()
    mark = _MARK.search(stem)
    if mark is None:
        return "magnitude", stem
    return _WORDS[mark["part"] or mark["word"]], (stem[: mark.start()] + stem[mark.end() :]).strip("_.- ")


def not_anatomy(path: Path, sidecar: Sidecar) -> str | None:
    """What an image is, if its name or its units say that it is no anatomy."""
    if str(sidecar.get("Units")).lower() in ("hz", "rad/s") or "FIELDMAPHZ" in sidecar.get("ImageType", ()):
        return "a field map"
    last_word = re.split(r"[_.\- ]", stem_of(path).lower())[-1]
    return next((kind for words, kind in _NOT_ANATOMY.items() if re.fullmatch(rf"({words})\d?", last_word)), None)


def same_acquisition(first: Sidecar, second: Sidecar) -> bool:
    """Whether two sidecars describe parts of one image. Siemens stores the phase as a series of its own, just after."""
    shared = ("PatientID", "StudyInstanceUID", "ProtocolName", "AcquisitionTime", "EchoTime", "TriggerDelayTime")
    numbers = [sidecar.get("SeriesNumber") for sidecar in (first, second)]
    has_evidence = "AcquisitionTime" in first or None not in numbers
    return has_evidence and all(first.get(key) == second.get(key) for key in shared) and series_gap(first, second) <= 3


def series_gap(first: Sidecar, second: Sidecar) -> int:
    """How far apart two series are numbered."""
    return abs(int(first.get("SeriesNumber", 0)) - int(second.get("SeriesNumber", 0)))
