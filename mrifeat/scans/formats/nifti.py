"""NIfTI images: a magnitude alone, with its phase file, or complex. They are not reoriented."""

import json
import math
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import nibabel
import numpy as np

from mrifeat._core.errors import InputError, require
from mrifeat.scans.formats.arrays import Indexer, Stored, array_source
from mrifeat.scans.formats.companions import first_part, is_second_part, second_part
from mrifeat.scans.formats.readers import scan_stem
from mrifeat.scans.options import Domain, ReadOptions
from mrifeat.scans.source import MAX_DEFLATE_RATIO, Array, Source, check_size, check_stored

# One turn in radians, degrees, Siemens' two integer scales, milliradians and 16 bits.
_TURNS = (2 * math.pi, 360, 4096, 8192, 2000 * math.pi, 65536)
_MILLIMETRES = {"meter": 1000, "micron": 0.001}


def _convention(shape: tuple[int, ...], domain: Domain) -> Sequence[str] | None:
    return ("rows", "columns", "slices", "echoes")[: len(shape)] if 2 <= len(shape) <= 4 else None


def _load(path: Path) -> Any:
    # A compressed file stays open, so that its slices are not each inflated from the start.
    image: Any = nibabel.load(path, mmap=False, keep_file_open=True)
    check_size(image.shape)
    dtype = image.get_data_dtype()
    require(dtype.kind in "iufc", f"holds {dtype} values, not an MR image")
    ratio = MAX_DEFLATE_RATIO if path.suffix.lower() == ".gz" else 1
    check_stored(math.prod(image.shape) * dtype.itemsize, ratio * path.stat().st_size - image.dataobj.offset)
    return image


def _sidecar(path: Path) -> dict[str, Any]:
    file = path.with_name(scan_stem(path) + ".json")
    return dict(json.loads(file.read_bytes())) if file.is_file() else {}


def _turn(path: Path, phase: Any) -> float:
    """The stored value of one full turn, judged from planes spread through the file."""
    shape = phase.shape
    planes = np.unique(np.linspace(0, math.prod(shape[2:]) - 1, 12).astype(int))
    indices = [np.unravel_index(plane, shape[2:], order="F") if shape[2:] else () for plane in planes]
    sample = np.nan_to_num(np.stack([phase.dataobj[(..., *map(int, index))] for index in indices]).astype(np.float64))
    span, largest = float(np.ptp(sample)), float(np.abs(sample).max())
    if _sidecar(path).get("Units") == "rad":
        return 2 * math.pi
    # A masked background is zero, and its edge is no wrap.
    wraps = span > 0 and (np.abs(np.diff(np.where(sample == 0, np.nan, sample), axis=1)) > 0.9 * span).any()
    if largest <= 2.001 * math.pi and (span > 0.1 or not wraps):
        return 2 * math.pi
    if wraps:
        return next((turn for turn in _TURNS if 0.95 * turn < span < 1.001 * turn), span)
    if 360 < largest <= 4096 and (sample == sample.round()).all():
        return 8192 if sample.min() < 0 else 4096
    raise InputError(
        f"has a phase file, {path.name}, from {sample.min():g} to {sample.max():g} in unknown units: save it in "
        f'radians, with {{"Units": "rad"}} in {scan_stem(path)}.json if it is unwrapped'
    )


def open_source(path: Path, options: ReadOptions) -> Source:
    """Describe an image, given either of its parts."""
    if is_second_part(path):
        first = first_part(path)
        require(first, "is a phase or an imaginary part with no magnitude or real part beside it: copy the pair")
        path = first or path
    image, second = _load(path), second_part(path)
    if second:
        other = _load(second[0]).shape
        require(other == image.shape, f"has shape {image.shape}, but {second[0].name} has {other}: they are no pair")

    def open_parts() -> Indexer:
        first = _load(path).dataobj
        if not second:
            return first.__getitem__  # type: ignore[no-any-return]
        other = _load(second[0])
        radians = 2 * math.pi / _turn(second[0], other) if second[1] == "phase" else None

        def read(index: tuple[int | slice, ...]) -> Array:
            a, b = first[index], other.dataobj[index]
            return np.asarray(a + 1j * b if radians is None else a * np.exp(1j * radians * b))

        return read

    subject = re.search(r"(?:^|_)(sub-[A-Za-z0-9]+)", path.name)
    unit = _MILLIMETRES.get(image.header.get_xyzt_units()[0], 1)
    return array_source(
        Stored(image.shape, bool(second) or image.get_data_dtype().kind == "c", open_parts),
        _convention,
        replace(options, domain="image"),
        subject=subject[1] if subject else None,
        acquisition=scan_stem(path).rsplit("_", 1)[-1] if subject and "_" in path.name else None,
        pixel_size=None if options.axes else tuple(unit * float(size) for size in image.header.get_zooms()[:2]),
    )
