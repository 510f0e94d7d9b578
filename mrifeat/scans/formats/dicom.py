"""DICOM, classic or enhanced, by way of dcm2niix. A series goes by the name of its first file.

Every conversion happens in a private temporary folder, which is removed as soon as its images are in memory.
"""

import json
import os
import re
import subprocess
import tempfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from mrifeat._core.errors import require
from mrifeat._core.kinds import is_dicom
from mrifeat.scans.formats.companions import first_part
from mrifeat.scans.formats.roles import PARTNER, Role, Sidecar, same_acquisition, series_gap, typed_role
from mrifeat.scans.options import ReadOptions
from mrifeat.scans.source import Array, Source

_NEIGHBOURS = 50  # folders on each side in which a series' phase is looked for
# Ignore the user's own defaults and any subfolders, keep the patient id, do not compress, and name files by series.
_SETTINGS = ("-g", "i", "-d", "0", "-ba", "n", "-z", "n", "-f", "%j")


class _Series(NamedTuple):
    first_file: Path
    crc: int
    numbers: list[str]  # dcm2niix selects each echo by its own
    sidecars: list[Sidecar]

    @property
    def roles(self) -> set[Role]:
        return {typed_role(sidecar) or "magnitude" for sidecar in self.sidecars}


def is_installed() -> bool:
    """Whether the `dicom` extra is."""
    return find_spec("dcm2niix") is not None


def _dcm2niix(source: Path, out: Path, *options: str) -> str:
    """Convert a file, or a folder without its subfolders. Returns what it prints."""
    import dcm2niix

    command = [dcm2niix.bin, *_SETTINGS, *options, "-o", out, source.absolute()]
    return os.fsdecode(subprocess.run(command, capture_output=True, check=False).stdout)


def _sidecars(source: Path, *options: str) -> dict[int, list[Sidecar]]:
    """The sidecars of each series, by the checksum of its id, which is how dcm2niix selects a series."""
    found: dict[int, list[Sidecar]] = {}
    with tempfile.TemporaryDirectory() as out:
        _dcm2niix(source, Path(out), "-b", "o", *options)
        for file in sorted(Path(out).glob("*.json")):
            sidecar = json.loads(file.read_text("utf-8", errors="replace"), strict=False)
            found.setdefault(zlib.crc32(sidecar.get("SeriesInstanceUID", "").encode()), []).append(sidecar)
    return found


@lru_cache(maxsize=1024)
def _index(folder: Path, state: object) -> list[_Series]:
    """`state` tells when the folder has changed."""
    if not any(map(is_dicom, folder.iterdir())):
        return []
    with tempfile.TemporaryDirectory() as out:
        listing = _dcm2niix(folder, Path(out), "-n", "-1", "-v", "1")
    sidecars, series = _sidecars(folder), dict[int, _Series]()
    for number, file in sorted(re.findall(r"^\t([\d.]+)\t.*\n (.+?)\r?$", listing, re.MULTILINE)):
        if (crc := int(number.partition(".")[0])) in sidecars:
            series.setdefault(crc, _Series(folder / Path(file).name, crc, [], sidecars[crc])).numbers.append(number)
    return list(series.values())


def _series_in(folder: Path) -> list[_Series]:
    return _index(folder.absolute(), (folder.stat().st_mtime_ns, len(list(folder.iterdir()))))


def _partner(series: _Series) -> _Series | None:
    """The series with the other part, in this folder or one beside it."""
    (role, *others), folder = series.roles, series.first_file.parent
    if others:
        return None
    beside = sorted(path for path in folder.parent.iterdir() if path == folder or path.is_dir()) or [folder]
    position = beside.index(folder) if folder in beside else 0
    near = beside[max(position - _NEIGHBOURS, 0) : position + _NEIGHBOURS]

    def fitting(folders: list[Path]) -> list[_Series]:
        candidates = (other for own in folders if os.access(own, os.R_OK | os.X_OK) for other in _series_in(own))
        return [
            other
            for other in candidates
            if other.roles == {PARTNER[role]}
            and any(same_acquisition(series.sidecars[0], own) for own in other.sidecars)
        ]

    # A folder that holds several series is a whole study.
    found = fitting([folder] if len(_series_in(folder)) > 1 else near)
    return min(found, key=lambda other: series_gap(series.sidecars[0], other.sidecars[0]), default=None)


def _first_part(series: _Series) -> _Series:
    return (_partner(series) if series.roles <= {"phase", "imaginary"} else None) or series


def series_files(folder: Path) -> list[Path]:
    """One file for each scan in `folder`. If none can be read, any DICOM file, whose opening says why."""
    found = [_first_part(series).first_file for series in _series_in(folder)] if is_installed() else []
    own = [folder / file.name for file in dict.fromkeys(found) if file.parent == folder.absolute()]
    elsewhere = [file for file in found if file.parent != folder.absolute()]
    return sorted(own) + elsewhere or [next(filter(is_dicom, sorted(folder.iterdir())))]


def _series_of(path: Path) -> _Series | None:
    every = _series_in(path.parent)
    found = [series for series in every if series.first_file == path.absolute()]
    if not found:
        own = _sidecars(path, "-s", "y")
        found = [series for series in every if series.crc in own]
    return found[0] if found else None


def main_file(path: Path) -> Path:
    """The file that stands for the scan that `path` is a part of."""
    series = _series_of(path) if is_installed() and path.is_file() else None
    first_file = _first_part(series).first_file if series else path.absolute()
    return path.with_name(first_file.name) if first_file.parent == path.absolute().parent else first_file


@contextmanager
def _converted(parts: list[_Series], options: ReadOptions) -> Iterator[list[Source]]:
    """The images of a series and its partner, one source for each echo or trigger time."""
    from mrifeat.scans.formats import nifti

    with tempfile.TemporaryDirectory() as out:
        for series in parts:
            for number in dict.fromkeys(series.numbers):
                _dcm2niix(series.first_file.parent, Path(out), "-n", number)
        # In natural order, so that echo 10 follows echo 9.
        files = sorted(set(map(first_part, Path(out).glob("*.nii"))), key=lambda file: (len(file.name), file.name))
        require(files, "is DICOM that dcm2niix cannot convert: run dcm2niix on its folder to see why")
        sources = [nifti.open_source(file, replace(options, axes=None)) for file in files]
        yield [source for source in sources if source.shape == max(own.shape for own in sources)]


def open_source(path: Path, options: ReadOptions) -> Source:
    """Describe the series that `path` belongs to. Echoes and frames become further slices."""
    require(is_installed(), 'is DICOM, which needs dcm2niix: in the checkout, pip install ".[dicom]" (mrifeat[dicom])')
    series = _series_of(path)
    require(series, "is DICOM in which dcm2niix finds no image: copy the series again")
    assert series
    parts = [series, *filter(None, [_partner(series)])]
    with _converted(parts, options) as sources:
        first, n_frames = sources[0], len(sources)

    def read(indices: Sequence[int]) -> list[Array]:
        with _converted(parts, options) as frames:
            by_frame = [
                iter(list(frame.read([index // n_frames for index in indices if index % n_frames == number])))
                for number, frame in enumerate(frames)
            ]
        return [next(by_frame[index % n_frames]) for index in indices]

    sidecar = series.sidecars[0]
    return replace(
        first,
        read=read,
        shape=(first.shape[0] * n_frames, *first.shape[1:]),
        subject=sidecar.get("PatientID") or sidecar.get("StudyInstanceUID"),
        notes=(f"{n_frames} echoes or frames, read as further slices",) if n_frames > 1 else first.notes,
    )
