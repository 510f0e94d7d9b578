"""From a complex patch to the network's input. An encoder's file records each choice."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from mrifeat._core.settings import check_minimum, check_types
from mrifeat.images.filters import magnitude, multiply, phase_correction, to_channels


@dataclass(frozen=True)
class Preprocessing:
    """What is done to a patch before the network sees it.

    The defaults are what a file means by leaving a value out, so they never change.

    Attributes:
        patch_size: the side of a patch, in pixels.
        scale: what each patch is divided by.
        turn: the phase that is rotated out of each patch.
        phase_sigma: the deviation, in pixels, of the Gaussian that blurs that copy.
    """

    patch_size: Literal[90] = 90
    scale: Literal["peak magnitude"] = "peak magnitude"
    turn: Literal["the phase of a blurred copy", "none"] = "the phase of a blurred copy"
    phase_sigma: float = 6.0

    def __post_init__(self) -> None:
        check_types(self)
        check_minimum(self, 0, "phase_sigma", strict=True)

    def __call__(self, patches: Tensor) -> Tensor:
        """Complex `(N, H, W)` at any scale as real and imaginary channels `(N, 2, H, W)` with a peak of 1."""
        channels = to_channels(patches)
        peak = magnitude(channels).amax((1, 2, 3), keepdim=True)
        channels = channels / torch.where(peak > 0, peak, 1)
        if self.turn == "none":
            return channels
        return multiply(channels, phase_correction(channels, self.phase_sigma))
