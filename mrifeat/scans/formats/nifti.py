"""NIfTI images: a magnitude alone, with its phase, or complex. They are not reoriented."""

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
from mrifeat.scans.formats.companions import first_part, role_and_partner
from mrifeat.scans.formats.roles import not_anatomy, sidecar_of, stem_of
from mrifeat.scans.options import Domain, ReadOptions
from mrifeat.scans.source import MAX_DEFLATE_RATIO, MIN_MATRIX, Array, Source, check_size, check_stored

# One cycle in radians, degrees, Siemens' two integer scales, milliradians and 16 bits.
_CYCLES = (2 * math.pi, 360, 4096, 8192, 2000 * math.pi, 65536)
_MILLIMETRES = {"meter": 1000, "micron": 0.001}
_THICKER = 1.2  # an axis must be this much coarser than the third to take its place as the slices'


def _load(path: Path) -> Any:
    # A compressed file stays open, so that its slices are not each inflated from the start.
    image: Any = nibabel.load(path, mmap=False, keep_file_open=True)
    check_size(image.shape)
    dtype = image.get_data_dtype()
    require(dtype.kind in "iufc", f"holds {dtype} values, not an MR image")
    ratio = MAX_DEFLATE_RATIO if path.suffix.lower() == ".gz" else 1
    check_stored(math.prod(image.shape) * dtype.itemsize, ratio * path.stat().st_size - image.dataobj.offset)
    return image


def _axes(image: Any) -> list[str]:
    """Slices run across the coarsest axis, or one too short for an image, and otherwise across the third."""
    names = ["rows", "columns"]
    if image.ndim > 2:
        sizes = image.header.get_zooms()[:3]
        thinnest, coarsest = int(np.argmin(image.shape[:3])), int(np.argmax(sizes))
        across = coarsest if sizes[coarsest] > _THICKER * sizes[2] else 2
        is_slab = image.shape[thinnest] < MIN_MATRIX <= image.shape[across]
        names.insert(thinnest if is_slab else across, "slices")
    return [*names, "echoes"][: image.ndim]


def _planes(image: Any, *last: int) -> Array:
    """A dozen planes spread through an image, or through its volume at the `last` indices."""
    shape = image.shape[2 : image.ndim - len(last)]
    planes = np.unique(np.linspace(0, math.prod(shape) - 1, 12).astype(int))
    indices = [np.unravel_index(plane, shape, order="F") if shape else () for plane in planes]
    return np.nan_to_num(
        np.stack([image.dataobj[(..., *map(int, index), *last)] for index in indices]).astype(np.float64)
    )


def _cycle(path: Path, phase: Any, sample: Array) -> float:
    """The stored value of one full cycle of phase."""
    sidecar, span, largest = sidecar_of(path), float(np.ptp(sample)), float(np.abs(sample).max())
    # 1. The scaling of stored integers centres a cycle on 0, however little of it a masked image shows.
    for cycle in _CYCLES:
        if math.isclose(-2 * phase.dataobj.inter, cycle, rel_tol=2e-3) and largest <= 0.501 * cycle:
            return cycle
    # 2. Sidecars say radians over Siemens' integers too.
    are_integers = largest > 7 and bool((sample == sample.round()).all())
    if sidecar.get("Units") == "rad" and not are_integers:
        return 2 * math.pi
    # 3. A phase that wraps spans one cycle. A masked background is zero, and its edge is no wrap.
    wraps = span > 0 and (np.abs(np.diff(np.where(sample == 0, np.nan, sample), axis=1)) > 0.9 * span).any()
    if largest <= 2.001 * math.pi and (span > 0.1 or not wraps):
        return 2 * math.pi
    if wraps:
        return next((cycle for cycle in _CYCLES if 0.95 * cycle < span < 1.001 * cycle), span)
    # 4. Siemens' integers run from −4096 once rescaled, and else from 0 to 4095.
    by_siemens = "siemens" in str(sidecar.get("Manufacturer", "")).lower() or "P" in sidecar.get("ImageType", ())
    if are_integers and largest <= 4096 and (by_siemens or span > 0.9 * 8192):
        return 8192 if sample.min() < 0 else 4096
    raise InputError(
        f"has a phase file, {path.name}, from {sample.min():g} to {sample.max():g} in unknown units: save it in "
        f'radians, with {{"Units": "rad"}} in {stem_of(path)}.json if it is unwrapped'
    )


def _with_phase_inside(path: Path, image: Any) -> Stored:
    """dcm2niix's `_phMag`: both parts along the fourth axis, in either order. Only a phase can be negative."""
    samples = [_planes(image, volume) for volume in range(2)] if image.shape[3:] == (2,) else []
    signed = [volume for volume, sample in enumerate(samples) if sample.min() < 0]
    require(len(signed) == 1, "holds phase and magnitude that cannot be told apart: save them as NAME and NAME_ph")
    (phase,) = signed
    radians = 2 * math.pi / _cycle(path, image, samples[phase])

    def open_parts() -> Indexer:
        data = _load(path).dataobj
        return lambda index: np.asarray(data[(*index, 1 - phase)] * np.exp(1j * radians * data[(*index, phase)]))

    return Stored(image.shape[:3], True, open_parts)


def _with_partner(path: Path, image: Any, partner: Path, *, is_phase: bool) -> Stored:
    shape = _load(partner).shape
    require(shape == image.shape, f"has shape {image.shape}, but {partner.name} has {shape}: they are no pair")

    def open_parts() -> Indexer:
        first, second = _load(path).dataobj, _load(partner)
        radians = 2 * math.pi / _cycle(partner, second, _planes(second)) if is_phase else None

        def read(index: tuple[int | slice, ...]) -> Array:
            a, b = first[index], second.dataobj[index]
            return np.asarray(a + 1j * b if radians is None else a * np.exp(1j * radians * b))

        return read

    return Stored(image.shape, True, open_parts)


def _subject(path: Path) -> str | None:
    """BIDS' subject, or the patient id, or what the echoes, triggers and coils of one acquisition share."""
    if bids := re.search(r"(?:^|_)(sub-[A-Za-z0-9]+)", path.name):
        return bids[1]
    if patient := str(sidecar_of(path).get("PatientID") or "").strip():
        return patient
    acquisition, count = re.subn(r"_[etc]\d+(?=_|$)", "", stem_of(path).removesuffix("_real"))
    return str(path.resolve().with_name(acquisition)) if count and acquisition else None


def open_source(path: Path, options: ReadOptions) -> Source:
    """Describe an image, given either of its parts."""
    path = first_part(path)
    role, partner = role_and_partner(path)
    image, kind = _load(path), not_anatomy(path, sidecar_of(path))
    if re.search(r"_phmag[a-z]?(_t\d+)?$", stem_of(path).lower()):
        stored = _with_phase_inside(path, image)
    elif partner:
        stored = _with_partner(path, image, partner, is_phase=role == "magnitude")
    else:
        require(
            role in ("magnitude", "real") or kind,
            "is a phase or an imaginary part with no magnitude or real part beside it: copy the pair",
        )
        stored = Stored(image.shape, image.get_data_dtype().kind == "c", lambda: _load(path).dataobj.__getitem__)

    axes = _axes(image)[: len(stored.shape)]

    def convention(shape: tuple[int, ...], domain: Domain) -> Sequence[str] | None:
        return axes if len(shape) == len(axes) >= 2 else None

    subject, unit = _subject(path), _MILLIMETRES.get(image.header.get_xyzt_units()[0], 1)
    sizes = [unit * float(size) for size, name in zip(image.header.get_zooms(), axes, strict=False) if name != "slices"]
    is_bids = subject is not None and subject.startswith("sub-") and "_" in path.name
    return array_source(
        stored,
        convention,
        replace(options, domain="image"),
        has_own_axes=True,
        subject=subject,
        acquisition=stem_of(path).rsplit("_", 1)[-1] if is_bids else sidecar_of(path).get("ProtocolName"),
        pixel_size=None if options.axes else tuple(sizes[:2]),
        not_anatomy=kind,
    )
