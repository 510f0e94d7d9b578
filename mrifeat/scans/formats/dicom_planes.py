"""The image planes in a DICOM file, classic, enhanced or mosaic, by way of pydicom."""

import warnings
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pydicom
from pydicom.pixels.utils import iter_pixels

from mrifeat._core.errors import InputError
from mrifeat.scans.anatomy import Tags
from mrifeat.scans.formats.roles import Role, typed_role
from mrifeat.scans.source import Array

# Those that a whole series shares, and those of each plane.
_OF_SERIES = "PatientID StudyInstanceUID SeriesNumber ProtocolName SeriesDescription Modality Manufacturer SOPClassUID"
_OF_PLANE = (
    "SOPInstanceUID InstanceNumber ImageType Rows Columns SamplesPerPixel BurnedInAnnotation ImagePositionPatient "
    "ImageOrientationPatient PixelSpacing SliceThickness EchoTime EchoNumbers TriggerTime AcquisitionNumber "
    "AcquisitionTime RescaleSlope RescaleIntercept RescaleType NumberOfFrames"
)
# An enhanced file's names for the same things.
_OF_FRAME = {name: name for name in _OF_PLANE.split()} | {
    "FrameType": "ImageType",
    "EffectiveEchoTime": "EchoTime",
    "NominalCardiacTriggerDelayTime": "TriggerTime",
    "TemporalPositionIndex": "AcquisitionNumber",
    "ComplexImageComponent": "ComplexImageComponent",
}
_GE_PART, _GE_ROLES = 0x0043102F, ("magnitude", "phase", "real", "imaginary")  # a private attribute's values


class Plane(NamedTuple):
    """One image: its file, its place in that file if there are several, and its attributes."""

    path: Path
    frame: int
    tags: Tags

    @property
    def role(self) -> Role:
        """Which part of a complex image it is."""
        stated = {"ImageType": [self.tags.get("ComplexImageComponent")]}
        role: Role = self.tags.get("role") or typed_role(stated) or typed_role(self.tags) or "magnitude"
        return role

    @property
    def directions(self) -> Array:
        """`(3, 3)`: the unit vectors of the slices' normal, of increasing rows and of increasing columns, in LPS."""
        along_row, along_column = np.reshape(self.tags.get("ImageOrientationPatient", (1, 0, 0, 0, 1, 0)), (2, 3))
        return np.array([np.cross(along_row, along_column), along_column, along_row])

    @property
    def position(self) -> tuple[float, ...]:
        """Of its first pixel, rounded so that the planes of one place are equal."""
        return tuple(round(float(value), 2) for value in self.tags.get("ImagePositionPatient", ()))


def _values(dataset: Any, keywords: dict[str, str]) -> dict[str, Any]:
    """Plain values, which keep no part of the file in memory. Empty attributes are left out."""
    found = {name: dataset.get(keyword) for keyword, name in keywords.items() if keyword in dataset}
    return {
        name: tuple(value) if isinstance(value, pydicom.multival.MultiValue) else value
        for name, value in found.items()
        if value is not None and value != ""
    }


def _of_frame(groups: Any) -> dict[str, Any]:
    macros = [element.value[0] for element in groups if element.VR == "SQ" and element.value and not element.is_private]
    return {name: value for macro in macros for name, value in _values(macro, _OF_FRAME).items()}


def _mosaic(dataset: Any) -> Any:
    with warnings.catch_warnings(action="ignore"):  # on import it calls itself experimental
        from nibabel.nicom import dicomwrappers
    wrapper = dicomwrappers.wrapper_from_data(dataset)
    if not wrapper.is_mosaic:
        raise InputError("is a mosaic without Siemens' private header: convert it with dcm2niix")
    return wrapper


def planes_in(path: Path, series: dict[str, Tags]) -> list[Plane]:
    """A file's planes, from its header. `series` keeps what the files of each series share."""
    dataset = pydicom.dcmread(path, stop_before_pixels=True, force=True)
    uid = str(dataset.get("SeriesInstanceUID"))
    if uid not in series:
        series[uid] = _values(dataset, {name: name for name in _OF_SERIES.split()}) | {"SeriesInstanceUID": uid}
    tags = {**series[uid], **_values(dataset, {name: name for name in _OF_PLANE.split()})}
    if isinstance(tags.get("ImageType"), str):
        tags["ImageType"] = (tags["ImageType"],)
    if _GE_PART in dataset and str(tags.get("Manufacturer")).startswith("GE"):
        part = dataset[_GE_PART].value
        part = int.from_bytes(part, "little") if isinstance(part, bytes) else part
        tags["role"] = dict(enumerate(_GE_ROLES)).get(part)
    if "PerFrameFunctionalGroupsSequence" in dataset:
        tags |= _of_frame(dataset.get("SharedFunctionalGroupsSequence", [()])[0])
        frames = dataset.PerFrameFunctionalGroupsSequence
        return [Plane(path, index, tags | _of_frame(groups)) for index, groups in enumerate(frames)]
    if "MOSAIC" in tags.get("ImageType", ()):
        mosaic = _mosaic(dataset)
        tags["Rows"], tags["Columns"], count = mosaic.image_shape
        places = (mosaic.affine @ (0, 0, index, 1) for index in range(count))
        return [Plane(path, index, tags | {"ImagePositionPatient": tuple(at[:3])}) for index, at in enumerate(places)]
    return [Plane(path, index, tags) for index in range(int(tags.get("NumberOfFrames", 1)))]


def pixels_of(planes: Sequence[Plane]) -> Iterator[Array]:
    """Each plane `(H, W)` in its real units."""
    for path, group in groupby(planes, lambda plane: plane.path):
        try:
            yield from _pixels_in(path, list(group))
        except (RuntimeError, AttributeError, ValueError) as error:  # pydicom has no kinds of its own for these
            reason = " ".join(str(error).split())[:200]
            raise InputError(f"is DICOM whose {path.name} cannot be decoded ({reason}): copy it again") from error


def _pixels_in(path: Path, planes: list[Plane]) -> Iterator[Array]:
    if "MOSAIC" in planes[0].tags.get("ImageType", ()):
        volume = _mosaic(pydicom.dcmread(path)).get_data()
        yield from (volume[..., plane.frame] for plane in planes)
        return
    for plane, stored in zip(planes, iter_pixels(path, indices=[p.frame for p in planes]), strict=True):
        slope, intercept = plane.tags.get("RescaleSlope", 1), plane.tags.get("RescaleIntercept", 0)
        grey = stored.mean(2) if stored.ndim == 3 else stored
        yield grey if (slope, intercept) == (1, 0) else grey * np.float32(slope) + np.float32(intercept)
