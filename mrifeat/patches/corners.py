"""Where in a slice patches may be cut."""

import numpy as np
import torch
from torch import Tensor

from mrifeat.images.tissue import tissue_mask

PATCH_SIZE = 90
_COVERAGE, _MIN_COVERAGE = 0.5, 0.12  # shares of a patch that are tissue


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
