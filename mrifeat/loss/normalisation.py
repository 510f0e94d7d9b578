"""Putting a prediction and its target on one scale and phase, both taken from the target.

Normalising each by itself would hide errors of gain and phase. Images are channels `(N, C, H, W)`: real and imaginary
if C is 2, real if it is 1. Nothing here reads a value back to the host.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from mrifeat.encoder.folding import FrozenConv
from mrifeat.images.filters import CELL, PHASE_SIGMA, from_coarse, magnitude, multiply

CONTRAST = 2.0  # the top of the range goes here, which puts typical tissue near 1. The shipped weights depend on it.
_N_BRIGHT_CELLS = 12  # more than hot pixels or one thin vessel reach
_LEAST_RANGE = 0.01  # of the peak, for images that are black but for fewer cells than that


class Range(NamedTuple):
    """The value that is black, and the distance from there to white. Each is a number or `(N, 1, 1, 1)`."""

    low: Tensor | float
    width: Tensor | float


def range_of(targets: Tensor, n_sharing: int) -> Range:
    """The range that each run of `n_sharing` images spans, leaving out hot pixels. A complex image's starts at 0."""

    def shared(values: Tensor) -> Tensor:
        return values.expand(-1, n_sharing, 1, 1).reshape(-1, 1, 1, 1)

    levels = magnitude(targets) if targets.shape[1] == 2 else targets
    cells = levels.unfold(2, CELL, CELL).amax(4).unfold(3, CELL, CELL).amax(4)
    brightest = cells.flatten(1).topk(_N_BRIGHT_CELLS).values
    peaks = brightest.view(-1, n_sharing, 1, _N_BRIGHT_CELLS).amax(1, keepdim=True)
    if targets.shape[1] == 1:
        low = levels.reshape(len(peaks), 1, 1, -1).amin(3, keepdim=True)
        peaks = peaks - low
    width = peaks[..., -1:].maximum(_LEAST_RANGE * peaks[..., :1])
    return Range(shared(low) if targets.shape[1] == 1 else 0.0, shared(width))


def gain_for(width: Tensor | float) -> Tensor | float:
    """The factor that takes `width` to `CONTRAST`. A range of no width gives 0, so its images add nothing."""
    if isinstance(width, Tensor):
        return (CONTRAST / width).nan_to_num(torch.nan, 0.0)
    return CONTRAST / width if width else 0.0


def _gaussian() -> FrozenConv:
    """Smooths cells as `PHASE_SIGMA` does pixels, out to three deviations."""
    reach = int(3 * PHASE_SIGMA / CELL)
    profile = torch.exp(-0.5 * (torch.arange(-reach, reach + 1, device="cpu") * CELL / PHASE_SIGMA).square())
    kernel = profile[:, None] * profile / profile.sum() ** 2
    return FrozenConv(torch.stack([kernel, -kernel])[:, None], padding=reach, groups=2)


_SMOOTH_CONJUGATE = _gaussian()


def phase_rotation(targets: Tensor, gain: Tensor | float) -> Tensor:
    """Unit factors `(N, 2, H, W)` that lay complex `targets` along the real axis: a blurred copy's phase, reversed."""
    smooth = _SMOOTH_CONJUGATE(nn.functional.avg_pool2d(targets, CELL, ceil_mode=True) * gain)
    # Where the image is exactly zero its overall phase stands in, so that a rotation of both images still cancels.
    smooth = smooth.add_((smooth * magnitude(smooth)).mean((2, 3), keepdim=True), alpha=1e-3).contiguous()
    smooth[:, 0] += 1e-15  # and an image of zeros is not rotated
    rotation = from_coarse(smooth, targets)
    squared_length: Tensor = torch.linalg.vecdot(rotation, rotation, dim=1)
    return rotation * squared_length[:, None].rsqrt_()


class Normalisation(NamedTuple):
    """One way of looking at N images, taken from their targets: black at 0, white at `CONTRAST`, tissue real."""

    low: Tensor | float
    gain: Tensor | float
    rotation: Tensor | None

    @classmethod
    def of(cls, targets: Tensor, data_range: Range) -> Normalisation:
        """That of `targets`, which span `data_range`."""
        gain = gain_for(data_range.width)
        return cls(data_range.low, gain, phase_rotation(targets, gain) if targets.shape[1] == 2 else None)

    def __call__(self, images: Tensor) -> Tensor:
        """Normalised `images`."""
        if self.rotation is None:
            return (images - self.low) * self.gain
        return multiply(images.contiguous() * self.gain, self.rotation)
