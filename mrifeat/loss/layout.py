"""The layouts in which hosts pass images, converted once to real and imaginary channels."""

from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from mrifeat._core.errors import InputError

Layout = Literal["channels", "real"] | None
Image = Tensor | np.ndarray[Any, Any]
DataRange = Tensor | np.ndarray[Any, Any] | float | None

MIN_SIZE = 32


class Pair(NamedTuple):
    """A prediction and its detached target as `(N, channels, H, W)`: two channels if complex, one if real."""

    prediction: Tensor
    target: Tensor
    leading: tuple[int, ...]


def _tensor(value: Image) -> Tensor:
    return value if isinstance(value, Tensor) else torch.from_numpy(np.array(value))


def _describe(image: Tensor) -> str:
    return f"{str(image.dtype).removeprefix('torch.')} {tuple(image.shape)}"


def _channels_first(image: Tensor, layout: Layout) -> Tensor:
    """`(..., channels, H, W)`."""
    if image.is_complex():
        return torch.view_as_real(image.resolve_conj()).movedim(-1, -3)
    if layout == "real":
        return image.unsqueeze(-3)
    # Axis 1 of a batch, of volumes too, or the axis before H and W.
    pairs = [axis for axis in (min(1, image.ndim - 3), image.ndim - 3) if axis >= 0 and image.shape[axis] == 2]
    if layout == "channels":
        if not pairs:
            raise InputError(f"got {_describe(image)} with layout='channels': expected (B, 2, H, W)")
        return image.movedim(pairs[0], -3)
    if image.ndim > 2 and image.shape[-1] == 2:
        return image.movedim(-1, -3)
    if image.ndim > 3 and pairs:
        raise InputError(
            f"got {_describe(image)}: pass layout='channels' if axis {pairs[0]} is real and imaginary, "
            "or layout='real' if it holds two real images"
        )
    return image.unsqueeze(-3)


def as_pair(prediction: Image, target: Image, layout: Layout) -> Pair:
    """Check that the two images match, and convert them to float32 channels (float64 if the prediction is)."""
    prediction, target = _tensor(prediction), _tensor(target).detach()
    if prediction.is_complex() != target.is_complex() or prediction.shape != target.shape or prediction.ndim < 2:
        mixed = prediction.is_complex() != target.is_complex() or (prediction.shape[-1:] == (2,)) != (
            target.shape[-1:] == (2,)
        )
        remedy = (
            "pass both as complex in one layout, or take the magnitude (abs) of the complex one"
            if mixed
            else "pass images (..., H, W) of the same shape, cropping or squeezing one to match"
        )
        raise InputError(f"got a prediction of {_describe(prediction)} and a target of {_describe(target)}: {remedy}")
    first, second = _channels_first(prediction, layout), _channels_first(target, layout)
    if min(first.shape[-2:]) < MIN_SIZE or first.numel() == 0:
        raise InputError(f"got {_describe(prediction)}: pass at least one image of at least {MIN_SIZE}×{MIN_SIZE}")
    dtype = torch.float64 if first.dtype == torch.float64 else torch.float32
    first, leading = first.to(dtype), tuple(first.shape[:-3])
    return Pair(first.reshape(-1, *first.shape[-3:]), second.to(first).reshape(-1, *first.shape[-3:]), leading)


def as_ranges(data_range: DataRange, pair: Pair) -> Tensor:
    """One range for each image, `(N, 1, 1, 1)`, with 0 where there is none. `(B,)` spreads along the first axis."""
    if data_range is None or isinstance(data_range, int | float):
        if data_range is not None and not 0 <= data_range < float("inf"):
            raise InputError(f"got data_range={data_range}: pass the volume's peak magnitude")
        return pair.target.new_full((len(pair.target), 1, 1, 1), data_range or 0)
    ranges = _tensor(data_range).detach().to(pair.target)
    # As many values as some first axes of the images hold, in the same arrangement.
    sizes = [size for size in ranges.shape if size != 1]
    if sizes != [size for size in pair.leading if size != 1][: len(sizes)]:
        raise InputError(
            f"got data_range of shape {tuple(ranges.shape)} for images with leading axes {pair.leading}: "
            "pass one number, or one for each item of the batch"
        )
    return ranges.reshape(-1, 1).expand(-1, len(pair.target) // ranges.numel()).reshape(-1, 1, 1, 1)
