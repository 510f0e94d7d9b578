"""Where a volume holds tissue. Patches, `--mask body`, spots and phase errors all go by this one definition.

Tissue is what stands clear of the slice's own noise, and above 2% of the volume's peak. No threshold is absolute.
"""

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from mrifeat.images.filters import blur, noise_deviation

_MIN_SNR = 3.2  # pure complex noise has a magnitude whose mean is 1.9 deviations
_MAX_FLOOR = 16.0  # deviations: the mean of the root-sum-of-squares of 64 coils' noise
_ABOVE_FLOOR = 1.6  # how many times a noise floor tissue is
_MIN_LEVEL, _ZERO = 0.02, 1e-5  # of the peak
_ALL_MEASURED = 0.99
_SMOOTHING = 2.5  # pixels


def has_phase(images: Tensor) -> bool:
    """Whether images have an imaginary part other than zero."""
    return images.is_complex() and any(image.imag.any() for image in images)


def _border(values: Tensor) -> Tensor:
    return torch.cat([values[:, 0], values[:, -1], values[:, :, 0], values[:, :, -1]], 1)


def _is_signed(images: Tensor) -> bool:
    return not has_phase(images) and bool(images.real.min() < 0)


def _unfilled(values: Tensor) -> Tensor | None:
    """Where a volume is not the one value that its background was filled with, if it was, as 0 is after z-scoring."""
    border = _border(values)
    fill = border.flatten().sort().values[border.numel() // 2]
    return values != fill if fill > values.min() and (border == fill).float().mean() > 0.5 else None


def from_black(images: Tensor) -> Tensor:
    """One volume `(slices, H, W)` with its background at 0, as it was before it was z-scored or put in [−1, 1].

    Magnitudes and complex images already are so, and so are signed images whose background is noise about 0.
    """
    if not _is_signed(images):
        return images
    values, border = images.real, _border(images.real)
    if (inside := _unfilled(values)) is not None:
        return (images - values.min()) * inside
    return images if border.median().abs() < border.diff().abs().median() else images - values.min()


def tissue_mask(images: Tensor) -> Tensor:
    """Which pixels of one volume's real or complex slices `(slices, H, W)` are tissue."""
    if _is_signed(images) and (inside := _unfilled(images.real)) is not None:
        return inside
    magnitude = from_black(images).abs()
    magnitude = (magnitude / (magnitude.max() or 1)).float()
    level = blur(magnitude, _SMOOTHING)
    peak = float(level.max())

    # 1. The noise, where something was measured. NaN is left out of the medians and quantiles.
    measured = magnitude > _ZERO
    has_zeros = measured.flatten(1).float().mean(1) < _ALL_MEASURED
    unmixed = level
    if has_zeros.any():
        clear = ~has_zeros[:, None, None] | (blur(measured.float(), _SMOOTHING) > _ALL_MEASURED)
        magnitude, unmixed = magnitude.where(clear, torch.nan), level.where(clear, torch.nan)
    noise = noise_deviation(magnitude, lag=3).nan_to_num()
    threshold = (_MIN_SNR * noise).clamp(min=_MIN_LEVEL * peak)

    # 2. A root-sum-of-squares has a noise floor many deviations high, so compare with the darkest part too.
    if not has_phase(images):
        darkest = unmixed[:, ::3, ::3].flatten(1).nanquantile(0.05, dim=1).nan_to_num()
        # Beside zeros, that part may be tissue whose background was masked away.
        floor = _ABOVE_FLOOR * darkest.where(~has_zeros | (darkest < _MAX_FLOOR * noise), 0)
        # A slice with no contrast is noise, unless someone cut round it: strips of zeros leave a rectangle.
        outlined = measured.sum((1, 2)) < 0.9 * measured.any(1).sum(1) * measured.any(2).sum(1)
        is_noise = (level.amax((1, 2)) < floor) & ~outlined
        threshold = threshold.maximum(floor.where(is_noise, floor.clamp(max=0.25 * peak)))
    return level > threshold[:, None, None]


def body_mask(images: Tensor) -> Tensor:
    """Tissue and all that it encloses, such as lungs and bone, in one volume's slices `(slices, H, W)`."""
    # Smoothing spreads tissue into a background that was masked to zero.
    inside = (tissue_mask(images) & (from_black(images) != 0)).cpu().numpy()
    for mask in inside:
        regions = ndimage.label(np.pad(~mask, 1, constant_values=True))[0]
        mask[:] = regions[1:-1, 1:-1] != regions[0, 0]
    return torch.from_numpy(inside).to(images.device)
