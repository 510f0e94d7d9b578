"""The grain filter: a Wiener filter on overlapping 8×8 blocks, whose gains a small network sets.

An image's cosine coefficients c are each kept by a gain between 0 and 1, so the filter can remove but never invent.
The gains depend on c² / N, where N is the spectrum of the image's own flattest tissue. That makes one filter serve
every noise level.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple, Self

import torch
from torch import Tensor, nn

from mrifeat._core.devices import seeded
from mrifeat._core.storage import load_weights
from mrifeat.images.filters import from_cells, to_cells
from mrifeat.images.frame import CELL

BLOCK = 2 * CELL
N_BANDS = BLOCK**2
_WIDTH = 32
_TOLERANCE = 2.0  # deviations of the target's noise: an error beyond this is no grain, wherever it lies
_SILENCE = 1e-8  # of the squared scale: the least power that is told from none


class Reading(NamedTuple):
    """What the filter found in an image.

    Attributes:
        spectrum: its `noise_spectrum`.
        removed_share: 1 − gain for each cosine coefficient, `(N, C × 64, H/4 + 1, W/4 + 1)`, the real part's first.
    """

    spectrum: Tensor
    removed_share: Tensor


def _cosines() -> Tensor:
    """The orthonormal DCT-II basis, `(64, 8, 8)`."""
    index = torch.arange(BLOCK, dtype=torch.float64, device="cpu")
    rows = nn.functional.normalize(torch.cos(torch.pi * index[:, None] * (index + 0.5) / BLOCK), dim=1)
    return (rows[:, None, :, None] * rows[None, :, None, :]).flatten(0, 1)


def _transforms() -> tuple[Tensor, Tensor]:
    """Filters that analyse cells of 4×4 pixels into blocks, and that put all but a block's mean back together."""
    basis = _cosines()
    # Half-overlapping Hann windows sum to 1, so the blocks leave no seams.
    hann = torch.sin(torch.pi * (torch.arange(BLOCK, device="cpu") + 0.5) / BLOCK).square()
    windowed = basis * hann[:, None] * hann
    windowed[0] = 0
    analysis = nn.functional.pixel_unshuffle(basis[:, None], CELL)
    synthesis = nn.functional.pixel_unshuffle(windowed[:, None], CELL).transpose(0, 1).flip(2, 3)
    return analysis.float().repeat(2, 1, 1, 1), synthesis.float().repeat(2, 1, 1, 1)


def _weights(layer: nn.Conv2d, like: Tensor) -> tuple[Tensor, Tensor]:
    assert layer.bias is not None
    return layer.weight.to(like), layer.bias.to(like)


def _normalised(weight: Tensor) -> Tensor:
    return weight / weight.sum((2, 3), keepdim=True).clamp(min=1e-30)


def noise_spectrum(coefficients: Tensor, body: Tensor) -> Tensor:
    """The mean power in each band, `(N, 3, 64)`.

    The rows are the real and the imaginary part of about the flattest quarter of the `body`, and the real part of the
    background. A row is 0 if there is no such part.
    """
    power = coefficients[:, :, ::2, ::2].permute(0, 2, 3, 1).square()  # of the blocks that do not overlap
    activity = power[..., 1:N_BANDS].mean(3)[:, None]
    share_inside = nn.functional.avg_pool2d(body, 2, 2, 1, count_include_pad=False)
    # Clipped or zeroed parts say nothing of the noise, and an image with no body is judged as a whole.
    weight = torch.cat([share_inside**4 + 1e-4, (1 - share_inside) ** 16], 1) * (
        activity / (activity + _SILENCE) + 1e-8
    )
    has_blocks = weight.sum((2, 3))[:, :, None].clamp(max=1)
    # A block is chosen with its neighbours, so that its own luck hardly biases the estimate.
    roughness = (nn.functional.avg_pool2d(activity, 3, 1, 1, count_include_pad=False) + _SILENCE).log()
    for _ in range(2):
        middle = (_normalised(weight) * roughness).sum((2, 3), keepdim=True)
        weight = weight * torch.sigmoid(4 * (middle - roughness))
    in_body, outside = (_normalised(weight).flatten(2) @ power.flatten(1, 2)).unbind(1)
    in_body = nn.functional.pad(in_body, (0, 2 * N_BANDS - in_body.shape[1]))
    return torch.cat([in_body, outside[:, :N_BANDS] * has_blocks[:, 1]], 1).view(-1, 3, N_BANDS)


class GrainFilter(nn.Module):
    """Takes the grain out of images that are in their `Frame`, and leaves the anatomy."""

    analysis: Tensor
    synthesis: Tensor

    def __init__(self) -> None:
        super().__init__()
        for name, filters in zip(("analysis", "synthesis"), _transforms(), strict=True):
            self.register_buffer(name, filters.contiguous(memory_format=torch.channels_last), persistent=False)
        # The spectrum's shape tells noise from texture, and so how to read each band.
        self.reader = nn.Sequential(
            nn.Linear(3 * N_BANDS + 1, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, _WIDTH + 2 * N_BANDS)
        )
        self.squeeze = nn.Conv2d(2 * N_BANDS, _WIDTH, 1)
        self.near = nn.Conv2d(_WIDTH, _WIDTH, 3, padding=1)
        self.far = nn.Conv2d(_WIDTH, _WIDTH, 3, padding=1)
        self.expand = nn.Conv2d(_WIDTH, 2 * N_BANDS, 1)
        self.to(memory_format=torch.channels_last)

    @classmethod
    def restore(cls, tensors: Mapping[str, Tensor], source: object) -> Self:
        """The filter with this `state_dict`, which was read from `source`."""
        with seeded(0):
            restored = cls()
        load_weights(restored, tensors, source)
        return restored

    def analyse(self, image: Tensor) -> Tensor:
        """The coefficients of `(N, C, H, W)`, 64 for each channel."""
        _, channels, height, width = image.shape
        padded = nn.functional.pad(image, (CELL, CELL + -width % CELL, CELL, CELL + -height % CELL), mode="reflect")
        return nn.functional.conv2d(
            to_cells(padded, CELL), self.analysis.to(image)[: channels * N_BANDS], groups=channels
        )

    def _without(self, image: Tensor, coefficients: Tensor) -> Tensor:
        """`image` less what these coefficients stand for."""
        _, channels, height, width = image.shape
        cells = nn.functional.conv2d(coefficients, self.synthesis.to(image)[: channels * CELL**2], groups=channels)
        return image - from_cells(cells, CELL)[:, :, :height, :width]

    def _removed_share(self, coefficients: Tensor, spectrum: Tensor) -> Tensor:
        """1 − gain for each coefficient. A real image is a complex one with nothing in quadrature, which is skipped."""
        bands = coefficients.shape[1]
        # 1. The first band is a block's mean. It is measured against its neighbour's noise, and tells tissue from none.
        real, imaginary, outside = (torch.cat([spectrum[:, :, 1:2], spectrum[:, :, 1:]], 2) + _SILENCE).unbind(1)
        relative = coefficients * real.rsqrt().repeat(1, bands // N_BANDS)[:, :, None, None]
        salience = torch.addcmul(relative.new_ones(()), relative, relative).log_()

        # 2. What the whole image says: the spectrum's shape and level, and how much of it is also in quadrature
        # and in the background, where there is noise but no texture.
        level = real.log().mean(1, keepdim=True)
        summary = torch.cat(
            [
                real.log() - level,
                (torch.cat([imaginary / real, outside / real], 1) + 0.02).clamp(max=4).log(),
                (level + 7) / 2,
            ],
            1,
        )
        prior, bias = self.reader(summary / 2)[:, :, None, None].split([_WIDTH, 2 * N_BANDS], 1)

        # 3. What each neighbourhood says. With no correction, this is close to Wiener's gain.
        (squeeze, squeeze_bias), (expand, expand_bias) = (_weights(own, real) for own in (self.squeeze, self.expand))
        context = (nn.functional.conv2d(salience, squeeze[:, :bands], squeeze_bias) + prior).relu_()
        context = context + self.far(self.near(context).relu_())
        correction = nn.functional.conv2d(context.relu(), expand[:bands], expand_bias[:bands])
        return correction.add_(bias[:, :bands]).sub_(salience, alpha=2).sigmoid_()

    def forward(self, image: Tensor, body: Tensor) -> tuple[Tensor, Reading]:
        """`image` without its grain, and what was found of that. `body` is its frame's."""
        coefficients = self.analyse(image)
        spectrum = noise_spectrum(coefficients, body)
        removed_share = self._removed_share(coefficients, spectrum)
        return self._without(image, coefficients * removed_share), Reading(spectrum, removed_share)

    def beyond_grain(self, error: Tensor, target: Reading) -> Tensor:
        """What is left of a difference from a target, once it is forgiven what could be the target's own grain."""
        limit = _TOLERANCE * (target.spectrum[:, 0] + _SILENCE).sqrt().repeat(1, error.shape[1])[:, :, None, None]
        return self._without(error, target.removed_share * limit * torch.tanh(self.analyse(error) / limit))


@dataclass(frozen=True)
class Grain:
    """What an encoder has learnt of its scans' noise.

    Attributes:
        filter: the network that takes it out of a target.
        level: its deviation in flat tissue, in each of the real and imaginary parts, as a share of a scan's peak.
    """

    filter: GrainFilter
    level: float
