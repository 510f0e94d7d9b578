"""What the loss takes from the target and applies to both images: a scale, a phase, and where the tissue is."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from mrifeat.images.filters import blur, magnitude, multiply, phase_correction

_TISSUE_LEVEL = 0.06  # of the data range
_REACH = 32  # pixels
_BACKGROUND_WEIGHT = 0.02
_MIN_MEAN_WEIGHT = 0.25


class Aligned(NamedTuple):
    """Network inputs `(N, 2, H, W)`, and weights `(N, 1, H/4, W/4)` whose mean is 1 unless there is little tissue."""

    prediction: Tensor
    target: Tensor
    weight: Tensor


def _tissue_weight(level: Tensor) -> Tensor:
    """Tissue counts, and so does the air near it, where ringing and aliasing show most. Air far from it hardly does."""
    tissue = (blur(nn.functional.avg_pool2d(level, 4, ceil_mode=True), 1.5) / _TISSUE_LEVEL).square().clamp(max=1)
    weight = _BACKGROUND_WEIGHT + (1 - _BACKGROUND_WEIGHT) * (4 * blur(tissue, _REACH / 4)).clamp(max=1)
    return weight / weight.mean((1, 2, 3), keepdim=True).clamp(min=_MIN_MEAN_WEIGHT)


def align(prediction: Tensor, target: Tensor, ranges: Tensor) -> Aligned:
    """Scale both images by the range or else the target's peak, and turn complex ones by the target's local phase.

    Scaling or turning each image by itself would hide errors of gain and sign. An all-zero target has neither a
    scale nor a phase, so the detached prediction lends them.
    """
    is_complex = target.shape[1] == 2
    reference = torch.where(target.abs().amax((1, 2, 3), keepdim=True) > 0, target, prediction.detach())
    level = magnitude(reference) if is_complex else reference.abs()
    peak = level.amax((1, 2, 3), keepdim=True)
    peak = torch.where(peak > 0, peak, 1)
    scale = torch.where(ranges > 0, ranges, peak)
    if is_complex:
        turn = phase_correction(reference / peak)
        return Aligned(
            multiply(prediction / scale, turn), multiply(target / scale, turn), _tissue_weight(level / scale)
        )
    # In a z-scored image 0 is a grey level, not air.
    level = level.maximum(reference - reference.amin((1, 2, 3), keepdim=True).clamp(max=0))
    quadrature = (0, 0, 0, 0, 0, 1)
    prediction, target = (nn.functional.pad(image / scale, quadrature) for image in (prediction, target))
    return Aligned(prediction, target, _tissue_weight(level / scale))
