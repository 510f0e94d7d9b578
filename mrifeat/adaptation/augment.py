"""Random views of patches. The few random numbers come from a NumPy generator; the work is on the patches' device."""

from enum import IntEnum

import numpy as np
import torch
from torch import Tensor

from mrifeat._core.devices import sent
from mrifeat.adaptation.objective import Blends
from mrifeat.images.filters import magnitude, multiply
from mrifeat.patches.patchset import PatchSet


class Purpose(IntEnum):
    """The independent uses of a recipe's seed."""

    ORDER = 0
    VIEWS = 1
    START = 2


def random_stream(seed: int, stream: Purpose, *position: int) -> np.random.Generator:
    """A generator that depends on these numbers alone, so that a resumed run draws what an unbroken one would."""
    return np.random.default_rng([seed, int(stream), *position])


def as_grey(channels: Tensor) -> Tensor:
    """The magnitude of `(N, 2, H, W)` on the real channel: the kind of image that ImageNet weights know."""
    return torch.nn.functional.pad(magnitude(channels), (0, 0, 0, 0, 0, 1))


def gain_and_phase(channels: Tensor, rng: np.random.Generator, *, gain: float, phase: float) -> Tensor:
    """Multiply each of `(N, 2, H, W)` by a gain in 1 ± `gain` and a phase in ± `phase` degrees."""
    count = len(channels)
    angle = np.radians(rng.uniform(-phase, phase, count))
    factor = rng.uniform(1 - gain, 1 + gain, count) * np.stack([np.cos(angle), np.sin(angle)])
    return multiply(channels, sent(factor.T, channels.device, channels.dtype)[:, :, None, None])


def shifted(positions: Tensor, rng: np.random.Generator, most: int) -> Tensor:
    """Patches' `positions`, each moved within its slice by up to `most` pixels along both axes."""
    shifts = rng.integers(-most, most + 1, (len(positions), 2))
    return positions + sent(np.pad(shifts, [(0, 0), (1, 0)]), positions.device)


def fresh_crops(patches: PatchSet, indices: Tensor, rng: np.random.Generator, *, jitter: int, flip: bool) -> Tensor:
    """Complex crops within `jitter` pixels of the patches at `indices`, flipped and transposed at random if `flip`."""
    count, device = len(indices), patches.positions.device
    crops = patches.crop(shifted(patches.positions[sent(indices, device)], rng, jitter))

    flip_rows, flip_columns, transpose = sent(rng.random((3, count, 1, 1)) < 0.5 * flip, device)
    crops = torch.where(flip_rows, crops.flip(1), crops)
    crops = torch.where(flip_columns, crops.flip(2), crops)
    return torch.where(transpose, crops.mT, crops)


def draw_blends(rng: np.random.Generator, count: int, images: Tensor, alpha: float) -> Blends:
    """`count` CutMix draws for each of the square `images`, with λ ~ Beta(α, α) folded to at least a half."""
    batch, size = len(images), images.shape[-1]
    partner = (np.arange(batch) + rng.integers(1, batch, (count, batch))) % batch

    # A square of the smaller share's area, about a random centre.
    drawn_share = rng.beta(alpha, alpha, (count, batch))
    side = np.rint(size * np.sqrt(np.minimum(drawn_share, 1 - drawn_share))).astype(np.int64)
    corner = rng.integers(0, size, (2, count, batch)) - side // 2
    top, left = corner.clip(0, size)
    bottom, right = (corner + side).clip(0, size)

    # λ is that of the box really pasted, after clipping.
    share = 1 - (bottom - top) * (right - left) / size**2
    box = np.stack([top, bottom, left, right], -1)
    return Blends(*(sent(part, images.device) for part in (partner, box, share.astype(np.float32))))
