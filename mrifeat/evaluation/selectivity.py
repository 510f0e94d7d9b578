"""How much more a loss responds to lost detail and to aliasing than to grain. It needs no noise-free image.

A loss asks for the features of its target after the grain filter. Those should move when the anatomy is damaged, and
stay when only the grain is drawn again.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from mrifeat.adaptation.grain import read_grain
from mrifeat.adaptation.grainy import draw_grain
from mrifeat.encoder.grain import GrainFilter
from mrifeat.encoder.shipped import shipped_filter
from mrifeat.images.filters import blur, to_channels
from mrifeat.images.fourier import to_image, to_kspace
from mrifeat.images.frame import frame_of

DAMAGES = ("detail", "aliasing")
_BLUR = 1.0  # pixels
_LEAST_GRAIN = 0.005  # of bright tissue, so that scans with no noise give a ratio too
_ACCELERATION, _CENTRE = 4, 0.16  # every fourth column of k-space is kept, and this share about its centre


def _aliased(channels: Tensor) -> Tensor:
    columns = torch.arange(channels.shape[-1], device=channels.device) - channels.shape[-1] // 2
    kept = (columns % _ACCELERATION == 0) | (columns.abs() <= _CENTRE / 2 * len(columns))
    return to_image(to_kspace(channels) * kept).real  # the mask is symmetric, so each part aliases by itself


class Trials:
    """Complex patches `(N, 90, 90)` under fresh grain of their own kind: twice undamaged, and once with each damage."""

    @torch.no_grad()
    def __init__(self, patches: Tensor) -> None:
        frame = frame_of(to_channels(patches))
        images, self.body = frame(to_channels(patches)), frame.body
        spectra = read_grain(shipped_filter().to(patches.device), images, self.body)[1].cpu().clamp(min=_LEAST_GRAIN**2)
        rng, has_phase = np.random.default_rng(3), patches.imag.flatten(1).any(1)[:, None, None]
        draws = (draw_grain(spectra, patches.shape[-1], rng)[0].to(patches.device) for _ in range(2))
        first, second = (to_channels(torch.complex(grain.real, grain.imag * has_phase)) for grain in draws)
        self.reference = images + first
        self.changed = {
            "grain": images + second,
            "detail": blur(images, _BLUR) + first,
            "aliasing": _aliased(images) + first,
        }

    @torch.no_grad()
    def responses(self, grain: GrainFilter, distance: Callable[[Tensor, Tensor], Tensor]) -> dict[str, Tensor]:
        """How far the features of each patch move, `(N,)`, under `grain` and under each of `DAMAGES`."""
        reference = grain(self.reference, self.body)[0]
        return {
            name: distance(grain(images, self.body)[0], reference).mean((1, 2, 3))
            for name, images in self.changed.items()
        }
