"""NIfTI, Analyze and MGH images, by way of nibabel: a magnitude alone, with its phase, or complex."""

import math
import re
from functools import cache
from pathlib import Path
from typing import Any

import nibabel
import numpy as np

from mrifeat._core.errors import require
from mrifeat.scans import anatomy
from mrifeat.scans.formats.arrays import Indexer, Stored
from mrifeat.scans.formats.companions import first_part, pairing_of
from mrifeat.scans.formats.phase import radians_per_unit
from mrifeat.scans.formats.roles import bids_subject, patient_of, sidecar_of, stem_of, unpaired
from mrifeat.scans.formats.voxels import voxel_source
from mrifeat.scans.geometry import stated
from mrifeat.scans.options import ReadOptions
from mrifeat.scans.source import MAX_DEFLATE_RATIO, Array, Source, check_size, check_stored

_MILLIMETRES = {"meter": 1000, "micron": 0.001}
_LABEL_INTENTS = ("label", "neuroname")


def _load(path: Path) -> Any:
    # A compressed file stays open, so that its slices are not each inflated from the start.
    image: Any = nibabel.load(path, keep_file_open=True)
    check_size(tuple(map(int, image.shape)))
    dtype, file = image.get_data_dtype(), Path(image.file_map["image"].filename)
    require(dtype.kind in "iufc", f"holds {dtype} values, not an MR image")
    ratio = MAX_DEFLATE_RATIO if file.suffix.lower() in (".gz", ".mgz") else 1
    check_stored(math.prod(map(int, image.shape)) * dtype.itemsize, ratio * file.stat().st_size - image.dataobj.offset)
    return image


def _indexer(image: Any) -> Indexer:
    """Only planes across the last axes lie together in the file. For any others it is mapped, or inflated once."""
    proxy = image.dataobj
    unscaled = cache(proxy.get_unscaled)

    def read(index: tuple[int | slice, ...]) -> Array:
        if index[:2] == (slice(None), slice(None)):
            return np.asarray(proxy[index])
        return np.asarray(nibabel.volumeutils.apply_read_scaling(unscaled()[index], proxy.slope, proxy.inter))

    return read


def _planes(image: Any, *last: int) -> Array:
    """A dozen planes spread through an image, or through its volume at the `last` indices."""
    shape = image.shape[2 : image.ndim - len(last)]
    planes = np.unique(np.linspace(0, math.prod(shape) - 1, 12).astype(int))
    indices = [np.unravel_index(plane, shape, order="F") if shape else () for plane in planes]
    return np.stack([image.dataobj[(..., *map(int, index), *last)] for index in indices])


def _with_phase_inside(path: Path, image: Any) -> Stored:
    """dcm2niix's `_phMag`: both parts along the fourth axis, in either order. Only a phase can be negative."""
    samples = [_planes(image, volume) for volume in range(2)] if image.shape[3:] == (2,) else []
    signed = [volume for volume, sample in enumerate(samples) if (sample < 0).any()]
    require(len(signed) == 1, "holds phase and magnitude that cannot be told apart: save them as NAME and NAME_ph")
    (phase,) = signed
    radians = radians_per_unit(samples[phase], image.dataobj.inter, sidecar_of(path))

    def open_parts() -> Indexer:
        read = _indexer(_load(path))
        return lambda index: read((*index, 1 - phase)) * np.exp(1j * radians * read((*index, phase)))

    return Stored(image.shape[:3], True, open_parts)


def _with_partner(path: Path, image: Any, partner: Path, *, is_phase: bool) -> Stored:
    other = _load(partner)
    require(
        other.shape == image.shape, f"has shape {image.shape}, but {partner.name} has {other.shape}: they are no pair"
    )
    affines = [_affine(part) for part in (image, other)]
    require(
        affines[0] is None or affines[1] is None or np.allclose(affines[0], affines[1], atol=0.01),
        f"lies elsewhere than {partner.name}, by their affines: they are no pair",
    )

    def open_parts() -> Indexer:
        other = _load(partner)
        first, second = _indexer(_load(path)), _indexer(other)
        if not is_phase:
            return lambda index: first(index) + 1j * second(index)
        radians = radians_per_unit(_planes(other), other.dataobj.inter, sidecar_of(partner))
        return lambda index: first(index) * np.exp(1j * radians * second(index))

    return Stored(image.shape, True, open_parts)


def _unit(image: Any) -> float:
    return _MILLIMETRES.get(image.header.get_xyzt_units()[0], 1) if isinstance(image, nibabel.Nifti1Pair) else 1


def _affine(image: Any) -> Array | None:
    """nibabel makes one up where the header has none, as Analyze's never does."""
    is_nifti = isinstance(image, nibabel.Nifti1Pair)
    is_given = image.header["sform_code"] or image.header["qform_code"] if is_nifti else "delta" in image.header
    affine = stated(image.affine) if is_given else None
    return None if affine is None else np.diag([*[_unit(image)] * 3, 1]) @ affine


def _subject(path: Path) -> str | None:
    """BIDS' subject, or the patient id, or what the echoes, triggers and coils of one acquisition share."""
    if subject := bids_subject(path.name) or patient_of(sidecar_of(path)):
        return subject
    acquisition, count = re.subn(r"_[etc]\d+(?=_|$)", "", stem_of(path).removesuffix("_real"))
    return str(path.resolve().with_name(acquisition)) if count and acquisition else None


def open_source(path: Path, options: ReadOptions) -> Source:
    """Describe an image, given either of its parts."""
    path = first_part(path)
    role, partner, rivals = pairing_of(path)
    image, sidecar = _load(path), sidecar_of(path)
    is_nifti, name = isinstance(image, nibabel.Nifti1Pair), re.sub(r"\.(img|mg[hz])$", "", stem_of(path))
    is_labels = is_nifti and image.header.get_intent()[0] in _LABEL_INTENTS
    kind = anatomy.LABEL_MAP if is_labels else anatomy.by_tags(sidecar) or anatomy.by_name(name)
    if re.search(r"_phmag[a-z]?(_t\d+)?$", name.lower()):
        stored = _with_phase_inside(path, image)
    elif partner:
        stored = _with_partner(path, image, partner, is_phase=role == "magnitude")
    else:
        require(role in ("magnitude", "real") or kind, unpaired(rivals))
        shape = tuple(map(int, image.shape))
        stored = Stored(shape, image.get_data_dtype().kind == "c", lambda: _indexer(_load(path)))

    sizes = [_unit(image) * float(size) for size in (*image.header.get_zooms(), 1)[:3]]
    acquired = image.header.get_dim_info()[2] if is_nifti else None
    is_bids = bids_subject(path.name) and "_" in path.name
    return voxel_source(
        stored,
        sizes,
        _affine(image),
        2 if acquired is None else acquired,
        options,
        subject=_subject(path),
        acquisition=name.rsplit("_", 1)[-1] if is_bids else sidecar.get("ProtocolName"),
        not_anatomy=kind,
    )
