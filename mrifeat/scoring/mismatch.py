"""Refusing a prediction that is plainly not on its target's grid or scale, since its metrics would mean nothing."""

from collections.abc import Iterator

import torch
from torch import Tensor, nn

from mrifeat._core.errors import InputError, require
from mrifeat.scoring.reading import cropped_like

_THUMBNAIL = 96  # pixels along a side, at most
_SAMPLED_SLICES = 5
_PLAINLY_BETTER = 0.5  # another reading must leave under this share of the unexplained part
_RELATED = 0.5  # and reach this correlation
_SCALE_LIMIT = 1.6  # no reconstruction gains or loses this much of the image's length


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


def _check_orientation(prediction: Tensor, cropped: Tensor | None, target: Tensor) -> None:
    # Slices without anatomy say nothing, so a few of the strongest are compared.
    chosen = target.flatten(1).std(1).topk(min(len(target), _SAMPLED_SLICES)).indices
    wanted = _unit_rows(target[chosen], target)

    def likeness(images: Tensor) -> float:
        return float((_unit_rows(images, target) * wanted).sum(1).mean())

    cropped = None if cropped is None else cropped[chosen]
    given = 0.0 if cropped is None else likeness(cropped)
    readings = [(likeness(images), cause) for cause, images in _other_readings(prediction[chosen], cropped)]
    if cropped is None:
        readings.insert(0, (likeness(prediction[chosen]), "is on another grid than its target: resample it"))
    best, cause = max(readings, key=lambda reading: reading[0])
    require(not _is_plainly_better(best, given), cause)


def _check_order(prediction: Tensor, target: Tensor) -> None:
    likeness = _unit_rows(prediction, target) @ _unit_rows(target, target).T
    best, partners = likeness.max(1)
    pairs = zip(best.tolist(), likeness.diagonal().tolist(), strict=True)
    moved = [index for index, pair in enumerate(pairs) if _is_plainly_better(*pair)]
    # Neighbouring slices are alike, so one that resembles another is no evidence.
    if len(moved) >= max(2, len(target) // 4):
        example = f"its slice {moved[0]} is the target's slice {int(partners[moved[0]])}"
        is_reversed = all(partners[index] == len(target) - 1 - index for index in moved)
        raise InputError(f"has its slices in {'reverse' if is_reversed else 'another'} order ({example}): reorder them")


def on_targets_grid(prediction: Tensor, target: Tensor) -> Tensor:
    """The prediction, cropped as fastMRI crops it. Another size, orientation or slice order is refused."""
    require(prediction.any(), "is all zeros: make it again")
    shapes = f"has shape {tuple(prediction.shape)}, but its target has {tuple(target.shape)}"
    if len(prediction) != len(target):
        same_sizes = sorted(prediction.shape) == sorted(target.shape)
        raise InputError(f"{shapes}: {'move its slice axis first' if same_sizes else 'give it every slice'}")
    cropped = cropped_like(prediction, target)
    first, second = (images.abs() if images.is_complex() else images for images in (prediction, target))
    try:
        _check_orientation(first, cropped_like(first, second), second)
    except InputError as error:
        raise InputError(f"{shapes}, and {error}" if prediction.shape != target.shape else str(error)) from None
    if cropped is None:
        raise InputError(f"{shapes}: reconstruct the whole field of view")
    _check_order(cropped.abs() if cropped.is_complex() else cropped, second)
    return cropped


def _inner(first: Tensor, second: Tensor) -> Tensor:
    """In double precision, since scans' scales run from 1e-10 to 1e10."""
    dtype = torch.promote_types(first.dtype, torch.float64)
    return torch.stack(
        [torch.vdot(a.flatten().to(dtype), b.flatten().to(dtype)) for a, b in zip(first, second, strict=True)]
    ).sum()


def fitted_factor(prediction: Tensor, target: Tensor) -> Tensor:
    """The least-squares factor that takes the prediction to the target; complex for complex images."""
    return (_inner(prediction, target) / _inner(prediction, prediction)).to(prediction.dtype)


def check_scale(prediction: Tensor, target: Tensor) -> None:
    """Refuse a prediction in other units than its target."""
    ratio = float((_inner(prediction, prediction).real / _inner(target, target).real).sqrt())
    require(
        1 / _SCALE_LIMIT < ratio < _SCALE_LIMIT,
        f"is at {ratio:.3g} times its target's scale: rescale it, or pass --match-scale (match_scale=True)",
    )
