"""Random views of patches. The few random numbers come from a NumPy generator; the work is on the patches' device."""

import numpy as np
import torch
from torch import Tensor

from mrifeat.filters import multiply
from mrifeat.objective import Blends


def scale_and_turn(channels: Tensor, rng: np.random.Generator, *, gain: float, phase: float) -> Tensor:
    """Multiply each of `(N, 2, H, W)` by a gain in 1 ± `gain` and a phase in ± `phase` degrees."""
    count = len(channels)
    angle = np.radians(rng.uniform(-phase, phase, count))
    factor = rng.uniform(1 - gain, 1 + gain, count) * np.stack([np.cos(angle), np.sin(angle)])
    return multiply(channels, torch.from_numpy(factor.T).to(channels)[:, :, None, None])


def move(positions: Tensor, rng: np.random.Generator, reach: int) -> Tensor:
    """Move patch positions `(N, 3)` by up to `reach` pixels along rows and columns."""
    offsets = np.pad(rng.integers(-reach, reach + 1, (len(positions), 2)), [(0, 0), (1, 0)])
    return positions + torch.from_numpy(offsets).to(positions.device)


def flip(patches: Tensor, which: Tensor) -> Tensor:
    """Flip rows, flip columns and transpose each of `(N, H, H)` where the three rows of `which` `(3, N)` say."""
    rows, columns, transpose = which.to(patches.device)[:, :, None, None]
    patches = torch.where(rows, patches.flip(1), patches)
    patches = torch.where(columns, patches.flip(2), patches)
    return torch.where(transpose, patches.mT, patches)


def draw_blends(rng: np.random.Generator, count: int, images: Tensor, alpha: float) -> Blends:
    """`count` CutMix draws for each of the square `images`, with λ ~ Beta(α, α) folded to at least a half."""
    batch, size = len(images), images.shape[-1]
    partner = (np.arange(batch) + rng.integers(1, batch, (count, batch))) % batch
    share = rng.beta(alpha, alpha, (count, batch))
    side = np.rint(size * np.sqrt(np.minimum(share, 1 - share))).astype(np.int64)
    start = rng.integers(0, size, (2, count, batch)) - side // 2
    (top, left), (bottom, right) = start.clip(0, size), (start + side).clip(0, size)
    share = 1 - (bottom - top) * (right - left) / size**2  # of the box really pasted, after clipping
    parts = partner, np.stack([top, bottom, left, right], -1), share.astype(np.float32)
    return Blends(*(torch.from_numpy(part).to(images.device) for part in parts))
