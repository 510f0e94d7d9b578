"""DICOM series as scans, with their rows and columns as stored. A series goes by the path of its first file."""

from collections.abc import Iterator, Sequence
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from mrifeat._core.errors import InputError, require
from mrifeat._core.kinds import is_dicom
from mrifeat.scans.formats.phase import radians_per_unit
from mrifeat.scans.formats.roles import patient_of, unpaired
from mrifeat.scans.geometry import LPS_TO_RAS
from mrifeat.scans.options import ReadOptions
from mrifeat.scans.source import Array, Source, frames_note

if TYPE_CHECKING:
    from mrifeat.scans.formats.dicom_planes import Plane
    from mrifeat.scans.formats.dicom_series import Series

_UNEVEN = 0.1  # of the distance between slices


def is_installed() -> bool:
    """Whether the `dicom` extra is."""
    return find_spec("pydicom") is not None


def _first_part(series: Series) -> Series:
    from mrifeat.scans.formats.dicom_series import partner_of

    return (partner_of(series)[0] if series.parts.keys() <= {"phase", "imaginary"} else None) or series


def _series_of(path: Path) -> Series:
    from mrifeat.scans.formats.dicom_series import series_in

    for series in series_in(path.parent):
        if path.absolute() in series.files:
            return _first_part(series)
    raise InputError("is a hidden DICOM file: rename it")


def _as_given(file: Path, folder: Path) -> Path:
    return folder / file.name if file.parent == folder.absolute() else file


def series_files(folder: Path) -> list[Path]:
    """One file for each scan in `folder`. Without the extra, any DICOM file, whose opening says what is missing."""
    if not is_installed():
        return [next(filter(is_dicom, sorted(folder.iterdir())))]
    from mrifeat.scans.formats.dicom_series import series_in

    return list(dict.fromkeys(_as_given(_first_part(series).path, folder) for series in series_in(folder)))


def main_file(path: Path) -> Path:
    """The file that stands for the scan that `path` is a part of."""
    return _as_given(_series_of(path).path, path.parent) if is_installed() and path.is_file() else path


def _geometry(planes: list[Plane]) -> tuple[Array | None, int, list[str]]:
    """The affine, the number of echoes or frames of each slice, and what a user should know of them."""
    first, places = planes[0], list(dict.fromkeys(plane.position for plane in planes))
    if not (all(places) and "ImageOrientationPatient" in first.tags):
        return None, 1, []
    n_frames, remainder = divmod(len(planes), len(places))
    if remainder or [plane.position for plane in planes] != [place for place in places for _ in range(n_frames)]:
        return None, 1, ["its slices have unequal numbers of echoes or frames, so some may be missing"]
    normal, down, across = first.directions
    origin, last = (np.array(plane.tags["ImagePositionPatient"], float) for plane in (first, planes[-1]))
    step = (last - origin) / (len(places) - 1) if len(places) > 1 else normal * (first.tags.get("SliceThickness") or 1)
    affine, (row_size, column_size) = np.eye(4), first.tags.get("PixelSpacing", (1, 1))
    affine[:3] = np.transpose([step, down * float(row_size), across * float(column_size), origin])
    is_even = np.abs(np.diff(places, axis=0) - step).max(initial=0) < _UNEVEN * np.linalg.norm(step)
    notes = [] if is_even else ["its slices are unevenly spaced or angled, or some are missing"]
    return LPS_TO_RAS @ affine if np.linalg.det(affine) else None, n_frames, notes


def open_source(path: Path, options: ReadOptions) -> Source:
    """Describe the series that `path` belongs to. Echoes and frames become further slices."""
    require(is_installed(), 'is DICOM, which needs pydicom: in the checkout, pip install ".[dicom]" (mrifeat[dicom])')
    from mrifeat.scans.formats.dicom_planes import pixels_of
    from mrifeat.scans.formats.dicom_series import partner_of

    series = _series_of(path)
    require(series.planes, f"is damaged DICOM ({len(series.files)} such file(s) in its folder): copy the series again")
    planes, tags = series.planes, series.planes[0].tags
    require("Rows" in tags and "Columns" in tags, f"is DICOM with no image, of modality {tags.get('Modality')}")
    partner, rivals = partner_of(series)
    parts = series.parts | (partner.parts if partner else {})
    require(parts.keys() & {"magnitude", "real"} or series.not_anatomy, unpaired(rivals))
    next(pixels_of(planes[-1:]))  # a transfer that was cut off, or a compression that cannot be read, shows here

    @cache
    def radians() -> float:
        sample = parts["phase"][:: max(len(planes) // 4, 1)]
        return radians_per_unit(np.stack(list(pixels_of(sample))), sample[0].tags.get("RescaleIntercept", 0), tags)

    def read(indices: Sequence[int]) -> Iterator[Array]:
        for first, *second in zip(*(pixels_of([part[i] for i in indices]) for part in parts.values()), strict=True):
            if second:
                first = first * np.exp(1j * radians() * second[0]) if "phase" in parts else first + 1j * second[0]
            yield first[None]

    affine, n_frames, notes = _geometry(planes)
    subject = patient_of(tags)
    notes += ["its pairing with a phase series is ambiguous, so it has none"] * bool(rivals)
    notes += ["it has no patient id of its own, so each study counts as a subject"] * (subject != tags.get("PatientID"))
    spacing = tags.get("PixelSpacing")
    return Source(
        read=read,
        shape=(len(planes), 1, tags["Rows"], tags["Columns"]),
        domain="image",
        subject=subject,
        acquisition=tags.get("ProtocolName"),
        pixel_size=spacing and (float(spacing[0]), float(spacing[1])),
        affine=affine,
        n_frames=n_frames,
        not_anatomy=series.not_anatomy,
        notes=(*series.notes, *notes, *frames_note(n_frames)),
    )
