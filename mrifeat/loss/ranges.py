"""The `data_range` that a user states, as one `Range` for each slice."""

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mrifeat._core.devices import sent
from mrifeat._core.errors import InputError, require
from mrifeat.loss.layout import Pair, as_tensor, describe
from mrifeat.loss.normalisation import Range

Values = Tensor | np.ndarray[Any, Any] | float
DataRange = Values | Sequence[Values] | None

_REMEDY = "pass the volume's peak, or (low, high), in the images' own units"


def _number(value: Values) -> Tensor | float:
    return float(value) if isinstance(value, int | float | np.integer | np.floating) else as_tensor(value).detach()


def _is_valid(width: Tensor | float) -> bool:
    """Whether it is finite and not negative. A tensor is looked at only where that makes no device wait."""
    if not isinstance(width, Tensor):
        return 0 <= width < math.inf
    if width.is_cpu and not torch.compiler.is_compiling():
        with suppress(RuntimeError):  # under vmap, tensors have no values
            return not width.is_complex() and bool(((width >= 0) & width.isfinite()).all())
    return True


def stated(data_range: DataRange) -> Range | None:
    """A number is the range from 0 to there, and a sequence is `(low, high)`. Each may be a tensor."""
    if data_range is None:
        return None
    ends = data_range if isinstance(data_range, Sequence) else (0.0, data_range)
    if len(ends) != 2:
        raise InputError(f"got data_range={data_range}: {_REMEDY}. For one value for each image, pass a tensor")
    low, high = _number(ends[0]), _number(ends[1])
    width = high - low if isinstance(data_range, Sequence) else high
    if not _is_valid(width):
        raise InputError(f"got data_range={data_range}, which is negative or not finite: {_REMEDY}")
    return Range(low, width)


def _for_each_slice(values: Tensor | float, pair: Pair) -> Tensor | float:
    """`(N, 1, 1, 1)` from values for the first axes of the images or, as in broadcasting, for the last."""
    if not isinstance(values, Tensor):
        return values
    items, sizes = pair.items, tuple(values.shape)
    has_image_axes = len(sizes) >= pair.spatial_dims and math.prod(sizes[-pair.spatial_dims :]) == 1
    sizes = sizes[: -pair.spatial_dims] if has_image_axes else sizes
    ones = (1,) * (len(items) - len(sizes))
    for shape in (ones + sizes, sizes + ones) if has_image_axes else (sizes + ones, ones + sizes):
        if values.numel() == 1 or (
            all(length in (1, size) for length, size in zip(shape, items, strict=False))
            and math.prod(shape[len(items) :]) == 1
        ):
            each = sent(values, pair.target.device, pair.target.dtype).reshape(shape[: len(items)]).expand(items)
            return each.reshape(-1, 1).expand(-1, len(pair.target) // math.prod(items)).reshape(-1, 1, 1, 1)
    raise InputError(
        f"got a data_range of {describe(values)} for images with leading axes {items}: pass one number, or one for "
        "each item or channel"
    )


def for_slices(data_range: Range, pair: Pair) -> Range:
    """A stated range, with tensors `(N, 1, 1, 1)`. Complex values lie about 0, so their range ends at their peak."""
    low, width = (_for_each_slice(values, pair) for values in data_range)
    if isinstance(width, Tensor):  # one that could not be checked must not pass in silence
        width = width.where((width >= 0) & width.isfinite(), torch.nan)
    return Range(0.0, low + width) if pair.target.shape[1] == 2 else Range(low, width)


def check_not_ambiguous(data_range: DataRange, pair: Pair) -> None:
    """Refuse a list of two numbers beside two images."""
    if isinstance(data_range, list):
        require(
            2 not in pair.items,
            "got a list as data_range for two images: pass a tuple for (low, high), or a tensor for one peak each",
        )
