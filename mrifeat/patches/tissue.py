"""Where a slice holds tissue, and so where patches may be cut. No threshold is absolute."""

import numpy as np
import torch
from torch import Tensor

from mrifeat.images.filters import blur, noise_deviation

PATCH_SIZE = 90
_MIN_SNR = 3.2  # pure complex noise has a magnitude whose mean is 1.9 deviations
_MIN_LEVEL = 0.02
_COVERAGE, _MIN_COVERAGE = 0.5, 0.12


def tissue_mask(images: Tensor) -> Tensor:
    """Which pixels of one volume's complex slices `(slices, H, W)` stand clear of its noise."""
    magnitude = images.abs()
    magnitude = magnitude / (magnitude.max() or 1)
    level = blur(magnitude, 2.5)
    noise = noise_deviation(magnitude, lag=3)
    threshold = (_MIN_SNR * noise).clamp(min=_MIN_LEVEL * float(level.max()))
    if not images.imag.any():
        # A root-sum-of-squares has a noise floor many deviations high, so compare with the darkest part too.
        floor = 1.6 * level[:, ::3, ::3].flatten(1).quantile(0.05, dim=1)
        # Where there is contrast, the darkest part may be tissue that fills the field of view.
        threshold = threshold.maximum(
            floor.where(level.amax((1, 2)) < floor, floor.clamp(max=0.25 * float(level.max())))
        )
    return level > threshold[:, None, None]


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
