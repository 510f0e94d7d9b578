"""Reading the images that are judged, from files or from arrays."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from mrifeat._core.errors import require
from mrifeat.images.filters import to_channels
from mrifeat.images.fourier import center_crop
from mrifeat.images.frame import body_mask
from mrifeat.images.metrics import as_volume
from mrifeat.scans.formats.fastmri import holds_no_scan, read_images
from mrifeat.scans.options import ReadOptions
from mrifeat.scans.scan import open_scan, reading

Origin = Path | Tensor
"""A volume's file, or the volume itself."""


class Target(NamedTuple):
    """A reference volume `(slices, H, W)`.

    Attributes:
        subject: its patient id, where its file gives one.
        own_phase: its phase was stored, and not chosen in combining its coils.
    """

    images: Tensor
    subject: str | None = None
    own_phase: bool = True


def _checked(images: Tensor) -> Tensor:
    """In single precision, and real if there is no phase."""
    require(images.isfinite().all(), "has NaN or infinite values: make it again")
    has_phase = images.is_complex() and images.imag.any()
    return images.to(torch.complex64) if has_phase else images.real.float()


def _stored(path: Path, *names: str) -> tuple[Tensor, str | None] | None:
    found = read_images(path, names)
    return found and (_checked(as_volume(found[0])), found[1])


def read_prediction(origin: Origin, options: ReadOptions) -> Tensor:
    """A reconstruction `(slices, H, W)`: fastMRI's `reconstruction`, or any scan's images."""
    if isinstance(origin, Tensor):
        return _checked(origin)
    with reading(origin):
        stored = _stored(origin, "reconstruction")
        if stored:
            return stored[0]
        require(not holds_no_scan(origin), "has no 'reconstruction' dataset: save it in fastMRI's submission format")
        return _checked(open_scan(origin, replace(options, domain="image")).read().images)


def read_target(origin: Origin, options: ReadOptions, *, with_phase: bool) -> Target:
    """The complex images `with_phase`, where there are any, and otherwise the magnitudes that the file stores."""
    if isinstance(origin, Tensor):
        target = Target(_checked(origin))
    else:
        with reading(origin):
            if stored := _stored(origin, "reconstruction_esc", "reconstruction_rss", "reconstruction"):
                target = Target(*stored)
            else:
                file = open_scan(origin, options)
                images = file.target() if file.source.read_target and not with_phase else file.read().images
                target = Target(_checked(images), file.subject, own_phase=file.n_coils == 1)
    require(target.images.any(), f"{origin if isinstance(origin, Path) else 'a target'} is all zeros")
    return target


def _mask_file(path: Path) -> Tensor:
    with reading(path):
        stored = _stored(path, "mask")
        return stored[0] if stored else read_prediction(path, ReadOptions())


def read_labels(path: Path) -> Tensor:
    """A label map's whole numbers `(slices, H, W)`."""
    values = _mask_file(path)
    require(
        not values.is_complex() and (values == values.round()).all(), f"{path} is no label map: it needs whole numbers"
    )
    return values.long()


def read_mask(origin: Origin | None, target: Tensor) -> Tensor:
    """Booleans of the target's shape: where a stored mask is not zero or, with None, inside the body."""
    if origin is None:
        return body_mask(to_channels(target) if target.is_complex() else target[:, None])
    mask, name = (origin, "the mask") if isinstance(origin, Tensor) else (_mask_file(origin), str(origin))
    fits = len(mask) in (1, len(target)) and mask.shape[1:] == target.shape[1:]
    require(fits, f"{name} has shape {tuple(mask.shape)}, but its target has {tuple(target.shape)}: make it again")
    require(mask.any(), f"{name} is empty: mark the region with values other than 0")
    return (mask != 0).expand_as(target)


def cropped_like(prediction: Tensor, target: Tensor) -> Tensor | None:
    """The prediction's centre in the target's shape, as fastMRI crops it, or None if it is too small for that."""
    fits = len(prediction) == len(target) and all(np.greater_equal(prediction.shape, target.shape))
    return center_crop(prediction, (target.shape[1], target.shape[2])) if fits else None
