"""Where a slice holds tissue, and so where patches may be cut. No threshold is absolute."""

import numpy as np
import torch
from torch import Tensor

from mrifeat._core.errors import require
from mrifeat.images.filters import blur, noise_deviation

PATCH_SIZE = 90
_MIN_SNR = 3.2  # pure complex noise has a magnitude whose mean is 1.9 deviations
_MAX_FLOOR = 16.0  # deviations: the mean of the root-sum-of-squares of 64 coils' noise
_MIN_LEVEL, _ZERO = 0.02, 1e-5  # of the peak
_ALL_MEASURED = 0.99
_SMOOTHING = 2.5  # pixels
_WRAPPED_SHARE = 1e-3  # of the pixels, that lie at a jump across the whole range
_COVERAGE, _MIN_COVERAGE = 0.5, 0.12


def tissue_mask(images: Tensor) -> Tensor:
    """Which pixels of one volume's complex slices `(slices, H, W)` stand clear of its noise."""
    magnitude = images.abs()
    magnitude = magnitude / (magnitude.max() or 1)
    level = blur(magnitude, _SMOOTHING)
    measured = magnitude > _ZERO  # zero strips and a zeroed background say nothing of the noise
    has_zeros = measured.flatten(1).float().mean(1) < _ALL_MEASURED
    if has_zeros.any():  # NaN is left out of the medians and quantiles
        clear = ~has_zeros[:, None, None] | (blur(measured.float(), _SMOOTHING) > _ALL_MEASURED)
        magnitude, unmixed = magnitude.where(clear, torch.nan), level.where(clear, torch.nan)
    else:
        unmixed = level
    noise = noise_deviation(magnitude, lag=3).nan_to_num()
    threshold = (_MIN_SNR * noise).clamp(min=_MIN_LEVEL * float(level.max()))
    if not images.imag.any():
        # A root-sum-of-squares has a noise floor many deviations high, so compare with the darkest part too.
        darkest = unmixed[:, ::3, ::3].flatten(1).nanquantile(0.05, dim=1).nan_to_num()
        # Beside zeros, that part may be tissue whose background was masked away.
        floor = 1.6 * darkest.where(~has_zeros | (darkest < _MAX_FLOOR * noise), 0)
        # Where there is contrast, it may be tissue that fills the field of view.
        is_flat = level.amax((1, 2)) < floor
        threshold = threshold.maximum(floor.where(is_flat, floor.clamp(max=0.25 * float(level.max()))))
    return level > threshold[:, None, None]


def check_anatomy(images: Tensor) -> None:
    """Refuse real slices `(slices, H, W)` that plainly hold a mask or a wrapped phase, whatever their file's name."""
    if images.imag.any():
        return
    sample = images.real[:, ::2, ::2]
    low, high = float(sample.min()), float(sample.max())
    require(
        low == high or ((sample > low) & (sample < high)).any(), "holds only two values, so it is a mask and no scan"
    )
    jumps = images.real.diff(dim=2).abs() > 0.9 * (high - low)
    is_wrapped = low < 0 < high and abs(low + high) < 0.02 * high and jumps.float().mean() > _WRAPPED_SHARE
    require(not is_wrapped, "holds a wrapped phase, and no magnitude: name it and its magnitude NAME_ph and NAME")


def _coverage(mask: Tensor) -> Tensor:
    """The share of tissue in the patch at every top-left corner, from a summed-area table."""
    total = torch.nn.functional.pad(mask.cumsum(1, dtype=torch.int32).cumsum(2, dtype=torch.int32), (1, 0, 1, 0))
    rows = total[:, PATCH_SIZE:] - total[:, :-PATCH_SIZE]
    return (rows[:, :, PATCH_SIZE:] - rows[:, :, :-PATCH_SIZE]) / PATCH_SIZE**2


def choose_corners(images: Tensor, count: int, seeds: list[list[int]]) -> list[Tensor]:
    """Up to `count` top-left corners `(n, 2)` for each slice, of patches that are at least half tissue.

    Every position draws a priority from its slice's seed, so rounding at the mask's edge does not move the
    choice, and a larger `count` extends a smaller one. An object too small to fill half a patch gets the
    patches that hold most of it.
    """
    coverage = _coverage(tissue_mask(images))
    needed = max(min(_COVERAGE, 0.8 * float(coverage.max())), _MIN_COVERAGE)
    corners = []
    for allowed, seed in zip(coverage >= needed, seeds, strict=True):
        priority = (torch.from_numpy(np.random.default_rng(seed).random(allowed.shape)) + 1) * allowed
        best = priority.flatten().topk(min(count, int(allowed.sum()))).indices
        corners.append(torch.stack([best // allowed.shape[1], best % allowed.shape[1]], 1))
    return corners
