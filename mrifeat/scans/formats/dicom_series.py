"""Putting a folder's DICOM planes together into series, from their own tags."""

import math
import os
import warnings
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import islice
from pathlib import Path

from mrifeat._core.kinds import is_dicom
from mrifeat.scans import anatomy
from mrifeat.scans.formats.companions import folder_state
from mrifeat.scans.formats.dicom_planes import Plane, planes_in
from mrifeat.scans.formats.roles import Part, Role, named_role, pair_parts

_NEIGHBOURS = 50  # folders on each side in which a series' phase is looked for
_FRAME_ORDER = ("EchoTime", "EchoNumbers", "TriggerTime", "AcquisitionNumber", "InstanceNumber")
_PREFERRED: tuple[tuple[Role, ...], ...] = (("real", "imaginary"), ("magnitude", "phase"), ("magnitude",), ("real",))


@dataclass(frozen=True)
class Series:
    """The planes of one size in a series. `parts` holds one role or a pair of them, each in the order of slices."""

    path: Path
    files: set[Path]
    parts: dict[Role, list[Plane]] = field(default_factory=dict)
    not_anatomy: str | None = None
    notes: tuple[str, ...] = ()

    @property
    def planes(self) -> list[Plane]:
        """Those of its first part."""
        return next(iter(self.parts.values()), [])

    def as_part(self) -> Part:
        """For pairing with another series."""
        tags = self.planes[0].tags
        times = [str(plane.tags["AcquisitionTime"]) for plane in self.planes if "AcquisitionTime" in plane.tags]
        name = named_role(str(tags.get("SeriesDescription", "")))[1]
        return Part(self.path, self.planes[0].role, name, {**tags, "AcquisitionTime": min(times, default=None)})


def _in_order(planes: list[Plane]) -> list[Plane]:
    """Angled groups as they were numbered, slices along their normal, and the echoes and frames of each together."""
    groups: dict[object, list[Plane]] = {}
    for plane in sorted(planes, key=lambda plane: (plane.tags.get("InstanceNumber", 0), plane.frame)):
        orientation = plane.tags.get("ImageOrientationPatient", ())
        groups.setdefault(tuple(round(float(cosine), 2) for cosine in orientation), []).append(plane)
    ordered = []
    for group in groups.values():
        normal = group[0].directions[0].tolist()
        depths = {plane.position: math.sumprod(plane.position, normal) for plane in group}
        ordered += sorted(group, key=lambda p: [depths[p.position], *(p.tags.get(key, 0) for key in _FRAME_ORDER)])
    return ordered


def _places(planes: list[Plane]) -> list[object]:
    return [(plane.position, *map(plane.tags.get, ("EchoTime", "Rows", "Columns"))) for plane in planes]


def _assembled(planes: list[Plane], n_damaged: int) -> Series:
    files = {plane.path for plane in planes}
    distinct = list({(p.tags.get("SOPInstanceUID", p.path), p.frame, p.position): p for p in planes}.values())
    judged = lru_cache(lambda said: anatomy.by_tags({**planes[0].tags, **dict(said)}))  # few planes differ in these
    said = ("ImageType", "RescaleType", "BurnedInAnnotation", "SamplesPerPixel")
    kinds = [judged(tuple((key, plane.tags.get(key)) for key in said)) for plane in distinct]
    kind = None if None in kinds else kinds[0]
    left_out = Counter(other for other in kinds if other and other != kind)

    by_role: dict[Role, list[Plane]] = {}
    for plane in (plane for plane, other in zip(distinct, kinds, strict=True) if other == kind):
        by_role.setdefault(plane.role, []).append(plane)
    by_role = {role: _in_order(part) for role, part in by_role.items()}
    whole = (roles for roles in _PREFERRED if by_role.keys() >= set(roles))
    roles = next((pair for pair in whole if _places(by_role[pair[0]]) == _places(by_role[pair[-1]])), (*by_role,)[:1])
    if roles != _PREFERRED[0]:  # beside those two, the others say nothing more
        left_out.update({f"a {role} with no partner": len(part) for role, part in by_role.items() if role not in roles})

    notes = [f"left out {count} image(s), each {what}" for what, count in left_out.items()]
    notes += [f"{n_damaged} damaged DICOM file(s) in its folder"] * bool(n_damaged)
    first_file = min(plane.path for plane in by_role[roles[0]])
    return Series(first_file, files, {role: by_role[role] for role in roles}, kind, tuple(notes))


def _read_header(path: Path, shared: dict[str, anatomy.Tags]) -> list[Plane]:
    # pydicom fails in many ways on a damaged file, and warns of every irregular value.
    with suppress(Exception), warnings.catch_warnings(action="ignore"):
        return [plane for plane in planes_in(path, shared) if len(plane.tags) > 1]
    return []


@lru_cache(maxsize=4096)
def _series(folder: Path, state: object) -> list[Series]:
    shared: dict[str, anatomy.Tags] = {}
    groups: dict[object, list[Plane]] = {}
    damaged = []
    for path in sorted(path for path in folder.iterdir() if not path.name.startswith(".") and is_dicom(path)):
        planes = _read_header(path, shared)
        damaged += [] if planes else [path]
        for plane in planes:
            groups.setdefault(tuple(map(plane.tags.get, ("SeriesInstanceUID", "Rows", "Columns"))), []).append(plane)
    found = [_assembled(planes, len(damaged)) for planes in groups.values()]
    return found + ([Series(damaged[0], set(damaged))] if damaged else [])


def series_in(folder: Path) -> list[Series]:
    """The series of a folder, without its subfolders. Damaged files make one more, with no planes."""
    return _series(folder.absolute(), folder_state(folder))


@lru_cache(maxsize=4096)
def _first_plane(folder: Path, modified: int) -> Plane | None:
    some = islice(folder.iterdir(), _NEIGHBOURS)  # a large folder of other files is not searched to its end
    first = next((path for path in some if not path.name.startswith(".") and is_dicom(path)), None)
    return next(iter(_read_header(first, {})), None) if first else None


def _study(series: Series) -> list[Series]:
    """The series that could be its partner or its rival. A folder that holds several is a whole study."""
    folder, study = series.path.parent, series.planes[0].tags.get("StudyInstanceUID")
    in_folder = series_in(folder)
    if len(in_folder) > 1 or not os.access(folder.parent, os.R_OK):
        return in_folder
    beside = sorted({folder, *(path for path in folder.parent.iterdir() if path.is_dir())})
    position = beside.index(folder)
    near = [path for path in beside[max(position - _NEIGHBOURS, 0) : position + _NEIGHBOURS] if os.access(path, 5)]
    firsts = [_first_plane(path, path.stat().st_mtime_ns) for path in near]
    planes = [plane for plane in firsts if plane and plane.tags.get("StudyInstanceUID") == study]
    if not any(plane.role in ("phase", "imaginary") for plane in planes):  # as is usual, and no more need be read
        return in_folder
    protocol = series.planes[0].tags.get("ProtocolName")
    return [other for p in planes if p.tags.get("ProtocolName") == protocol for other in series_in(p.path.parent)]


def partner_of(series: Series) -> tuple[Series | None, list[Path]]:
    """The series with the other part of its complex images, or the rivals for that if it is ambiguous."""
    if len(series.parts) != 1:
        return None, []
    places = _places(series.planes)
    alike = {other.path: other for other in _study(series) if len(other.parts) == 1 and _places(other.planes) == places}
    partners, ties = pair_parts([other.as_part() for other in alike.values()], by_name=False)
    return alike.get(partners.get(series.path, Path())), ties.get(series.path, [])
