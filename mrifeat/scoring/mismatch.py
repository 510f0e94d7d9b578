"""Refusing a prediction that is plainly not on its target's grid or scale, since its metrics would mean nothing."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import torch
from torch import Tensor, nn

from mrifeat._core.errors import InputError, require
from mrifeat.images.fourier import center_crop
from mrifeat.scoring.reading import AS_IS

_THUMBNAIL = 96  # pixels along a side, at most
_SAMPLED_SLICES = 5
_PLAINLY_BETTER = 0.5  # another reading must leave under this share of the unexplained part
_RELATED = 0.5  # and reach this correlation
_SCALE_LIMIT = 1.6  # no reconstruction gains or loses this much of the image's length
_OFFSET_NEEDED = 0.5  # an offset is fitted if it leaves under this share of the squared error


class Fit(NamedTuple):
    """What takes a prediction to its target's units. The factor is complex for complex images."""

    factor: complex
    offset: float | None = None


def _central(prediction: Tensor, target: Tensor) -> Tensor | None:
    fits = all(length >= size for length, size in zip(prediction.shape, target.shape, strict=True))
    return center_crop(prediction, (target.shape[1], target.shape[2])) if fits else None


def _shapes(prediction: Tensor, target: Tensor) -> str:
    return f"has shape {tuple(prediction.shape)}, but its target has {tuple(target.shape)}"


def cropped(prediction: Tensor, target: Tensor) -> Tensor:
    """The prediction's centre in the target's shape, as fastMRI crops it."""
    if len(prediction) != len(target):
        same_sizes = sorted(prediction.shape) == sorted(target.shape)
        remedy = "move its slice axis first" if same_sizes else "give it every slice"
        raise InputError(f"{_shapes(prediction, target)}: {remedy}")
    central = _central(prediction, target)
    if central is None:
        raise InputError(f"{_shapes(prediction, target)}: reconstruct the whole field of view")
    return central


def _unit_rows(volume: Tensor, like: Tensor) -> Tensor:
    """Each slice as a centred thumbnail of unit length. Resampling also brings other sizes to one grid."""
    size = [min(side, _THUMBNAIL) for side in like.shape[1:]]
    thumbnails = nn.functional.interpolate(volume[:, None], size, mode="bilinear", antialias=True).flatten(1)
    centred: Tensor = thumbnails - thumbnails.mean(1, keepdim=True)
    return nn.functional.normalize(centred, eps=1e-30)


def _other_readings(prediction: Tensor, cropped: Tensor | None) -> Iterator[tuple[str, Tensor]]:
    """What may have happened to a prediction, with its remedy, and the prediction with that undone."""
    if cropped is not None and cropped.shape != prediction.shape:
        yield "is on another grid than its target: resample it", prediction
    upright = prediction if cropped is None else cropped
    yield "is upside down: reverse its rows", upright.flip(1)
    yield "is mirrored: reverse its columns", upright.flip(2)
    yield "is rotated by 180°: reverse its rows and columns", upright.flip(1, 2)
    yield "is transposed: swap its rows and columns", prediction.mT
    yield "is rotated by 90°: apply rot90", prediction.rot90(1, (1, 2))
    yield "is rotated by 90°: apply rot90 three times", prediction.rot90(3, (1, 2))
    yield "is transposed and rotated by 180°: swap and reverse its rows and columns", prediction.mT.flip(1, 2)
    for axes in ((1, 2), (1,), (2,)):
        yield "is shifted by half an image: apply fftshift", torch.fft.fftshift(upright, axes)


def _is_plainly_better(other: float, given: float) -> bool:
    return other > _RELATED and 1 - other < _PLAINLY_BETTER * (1 - given) - 1e-4


def _wrong_orientation(prediction: Tensor, target: Tensor, mask: Tensor | None) -> str | None:
    # Slices without anatomy say nothing, so a few of the strongest are compared.
    chosen = target.flatten(1).std(1).topk(min(len(target), _SAMPLED_SLICES)).indices
    wanted, prediction = _unit_rows(target[chosen], target), prediction[chosen]

    def likeness(images: Tensor) -> float:
        masked = images * mask[chosen] if mask is not None and images.shape[1:] == mask.shape[1:] else images
        return float((_unit_rows(masked, target) * wanted).sum(1).mean())

    central = _central(prediction, target[chosen])
    given = 0.0 if central is None else likeness(central)
    readings = [(likeness(images), cause) for cause, images in _other_readings(prediction, central)]
    if central is None:
        readings.insert(0, (likeness(prediction), "is on another grid than its target: resample it"))
    best, cause = max(readings, key=lambda reading: reading[0])
    return cause if _is_plainly_better(best, given) else None


def likeliest_order(prediction: Tensor, target: Tensor) -> Tensor:
    """A NIfTI that has lost its geometry, in the order of its DICOM target: as stored, ITK's way or dcm2niix's."""
    orders = [order for order in (prediction, prediction.mT, prediction.mT.flip(1)) if order.shape == target.shape]
    wanted = _unit_rows(target.abs(), target)
    likeness = [float((_unit_rows(order.abs().nan_to_num(), target) * wanted).sum()) for order in orders]
    return orders[likeness.index(max(likeness))].contiguous() if orders else prediction


def _wrong_order(prediction: Tensor, target: Tensor) -> str | None:
    likeness = _unit_rows(prediction, target) @ _unit_rows(target, target).T
    best, partners = likeness.max(1)
    is_moved = torch.tensor(list(map(_is_plainly_better, best.tolist(), likeness.diagonal().tolist(), strict=True)))
    moved = is_moved.nonzero()[:, 0]
    # An interpolated slice resembles its neighbour, but only a shuffle makes the resemblances run backwards.
    runs_backwards = (partners.where(is_moved, torch.arange(len(target))).diff() < 0).any()
    if len(moved) < max(2, len(target) // 4) or not runs_backwards:
        return None
    order = "reverse" if (partners[moved] == len(target) - 1 - moved).all() else "another"
    example = f"its slice {moved[0]} is the target's slice {partners[moved[0]]}"
    return f"has its slices in {order} order ({example}): reorder them"


def check_plausible(prediction: Tensor, target: Tensor, mask: Tensor | None) -> None:
    """Refuse a prediction that seems to have another orientation or slice order. The target is 0 outside `mask`."""
    first, second = (
        (images.abs() if images.is_complex() else images).nan_to_num(0, 0, 0) for images in (prediction, target)
    )
    if len(first) != len(second) or not prediction.isfinite().any():
        return
    cause = _wrong_orientation(first, second, mask) if first.any() else "is all zeros: make it again"
    if cause is None and (central := _central(first, second)) is not None:
        cause = _wrong_order(central if mask is None else central * mask, second)
    shapes = "" if first.shape == second.shape else f"{_shapes(first, second)}, and "
    require(cause is None, f"{shapes}{cause}, or {AS_IS}")


def _inner(first: Tensor, second: Tensor) -> complex:
    """In double precision, since scans' scales run from 1e-10 to 1e10."""
    dtype = torch.promote_types(first.dtype, torch.float64)
    pairs = zip(first, second, strict=True)
    return sum(torch.vdot(a.flatten().to(dtype), b.flatten().to(dtype)).item() for a, b in pairs)


def _least_squares(prediction: Tensor, target: Tensor, *, with_offset: bool) -> tuple[Fit, float]:
    """The fit, and the squared error that it leaves."""
    means = [float(images.mean(dtype=torch.float64)) if with_offset else 0.0 for images in (prediction, target)]
    prediction, target = prediction - means[0], target - means[1]
    product = _inner(prediction, target)
    factor = product / (_inner(prediction, prediction).real or 1)
    residual = _inner(target, target).real - (factor * product.conjugate()).real
    return Fit(factor, means[1] - factor.real * means[0] if with_offset else None), residual


def fitted(predictions: Mapping[str, Tensor], target: Tensor) -> dict[str, Fit]:
    """Each set's least-squares factor. If any set needs an offset too, all get one, so that the comparison is fair."""
    plain = {name: _least_squares(prediction, target, with_offset=False) for name, prediction in predictions.items()}
    if not target.is_complex():
        shifted = {
            name: _least_squares(prediction, target, with_offset=True) for name, prediction in predictions.items()
        }
        rounding = 1e-10 * _inner(target, target).real
        if any(shifted[name][1] + rounding < _OFFSET_NEEDED * plain[name][1] for name in predictions):
            plain = shifted
    return {name: fit for name, (fit, _) in plain.items()}


def check_scale(prediction: Tensor, target: Tensor) -> None:
    """Refuse a prediction in other units than its target."""
    ratio = (_inner(prediction, prediction).real / _inner(target, target).real) ** 0.5
    require(
        1 / _SCALE_LIMIT < ratio < _SCALE_LIMIT,
        f"is at {ratio:.3g} times its target's scale: pass --match-scale (match_scale=True), or {AS_IS}",
    )
