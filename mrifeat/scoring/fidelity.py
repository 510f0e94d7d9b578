"""HaarPSI and VIF, from piq. They agree well with radiologists, and no network here is trained on them."""

from collections.abc import Callable
from typing import Any

import torch
from scipy import ndimage
from torch import Tensor, nn

from mrifeat.images.metrics import Span

_LEAST_SIZE = 41  # that of VIF's coarsest window


class _SeparableWindows(torch.overrides.TorchFunctionMode):
    """Applies VIF's Gaussian windows along one axis and then the other. That saves a quarter of `score`."""

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is not torch.conv2d:
            return func(*args, **kwargs or {})
        images, window = args
        first, *others = window.sum(2).flatten().tolist()
        for axis in (-2, -1):
            length = images.shape[axis] - len(others)
            smoothed = first * images.narrow(axis, 0, length)
            for shift, weight in enumerate(others, 1):
                smoothed.add_(images.narrow(axis, shift, length), alpha=weight)
            images = smoothed
        return images


def fidelity(prediction: Tensor, target: Tensor, mask: Tensor | None, span: Span) -> dict[str, Tensor]:
    """Both measures of each slice's magnitudes, clipped to `span`. A slice whose target is flat gets NaN.

    Neither takes a mask, so both images are black outside it, and are cropped to it.
    """
    import piq

    values = torch.full((2, len(target)), torch.nan)
    for index, pair in enumerate(zip(prediction, target, strict=True)):
        both = torch.stack(pair)
        both = ((both.abs() if both.is_complex() else both).sub(span.low) / (span.high - span.low)).clamp(0, 1)
        if mask is not None:
            (box,) = ndimage.find_objects(mask[index].byte().numpy()) or [(slice(0), slice(0))]
            both = (both * mask[index])[:, *box]
        margins = [max(_LEAST_SIZE - size, 0) for size in both.shape[1:]]
        first, second = nn.functional.pad(both, (0, margins[1], 0, margins[0]))[:, None, None]
        if second.max() > second.min():
            values[0, index] = piq.haarpsi(first, second)
            with _SeparableWindows():
                values[1, index] = piq.vif_p(first, second)
    return dict(zip(("haarpsi", "vif"), values, strict=True))
