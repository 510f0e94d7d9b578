"""The denoiser: a Wiener filter on overlapping 8×8 blocks, whose gains a small network sets.

Each cosine coefficient c of each block is kept by a gain between 0 and 1, so the filter can remove but never invent:

    gain = sigmoid(2 log(1 + c² / σ²) + correction)

σ² is the power of the image's own quietest blocks. With no correction this is close to Wiener's gain. The network
finds the correction from the neighbouring blocks and from the quiet blocks' spectrum, which tell noise from texture.
Blocks' means are never looked at, so a gain or an offset of the image changes nothing.

The shipped weights depend on every constant here but `_OUTLIER`.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from mrifeat.encoder.folding import Constant, FrozenConv
from mrifeat.images.filters import from_cells, to_cells

_STEP, _BLOCK = 4, 8  # pixels
_N_BANDS = _BLOCK**2
_WIDTH = 24  # of the network
_NO_POWER = 1e-7  # on images that span about 0 to 2. Rounding errors stay below it, and noise that matters above.
_SHARPNESS = (0.5, 1.5)  # a block's weight falls as these powers of its own power: the typical and the quietest blocks
_FLAT_PENALTY = 60.0  # outweighs any difference of log powers
_OUTLIER = 6.0  # deviations. It allows for noise that is twice as strong in places as in the quiet blocks.


class Noise(NamedTuple):
    """1 − gain for each cosine coefficient, and the variance `(N, 1, 1, 1)` of a pixel in a typical quiet block."""

    shares: Tensor
    variance: Tensor


def _cosine_filters(n_channels: int) -> tuple[Tensor, Tensor]:
    """Filters that take cells of 4×4 pixels to the DCT-II of each block but for its mean, and back."""
    index = torch.arange(_BLOCK, dtype=torch.float64, device="cpu")
    rows = nn.functional.normalize(torch.cos(torch.pi * index[:, None] * (index + 0.5) / _BLOCK), dim=1)
    basis = (rows[:, None, :, None] * rows[None, :, None, :]).flatten(0, 1)
    basis[0] = 0
    # Half-overlapping Hann windows sum to 1, so the blocks leave no seams.
    hann = torch.sin(torch.pi * (index + 0.5) / _BLOCK).square()
    analysis = nn.functional.pixel_unshuffle(basis[:, None], _STEP)
    synthesis = nn.functional.pixel_unshuffle((basis * hann[:, None] * hann)[:, None], _STEP).transpose(0, 1).flip(2, 3)
    return analysis.float().repeat(n_channels, 1, 1, 1), synthesis.float().repeat(n_channels, 1, 1, 1)


class Denoiser(nn.Module):
    """Takes the noise out of normalised images `(N, n_channels, H, W)`: real ones, or real and imaginary parts."""

    def __init__(self, n_channels: int) -> None:
        super().__init__()
        n_bands = n_channels * _N_BANDS
        self.analysis, self.synthesis = (
            FrozenConv(filters, groups=n_channels) for filters in _cosine_filters(n_channels)
        )
        self.sharpness = Constant(torch.tensor(_SHARPNESS, device="cpu")[:, None])
        self.from_spectra = nn.Sequential(
            nn.Linear(len(_SHARPNESS) * n_bands, 64), nn.ReLU(), nn.Linear(64, _WIDTH + n_bands)
        )
        self.squeeze = nn.Conv2d(n_bands, _WIDTH, 1)
        self.near = nn.Conv2d(_WIDTH, _WIDTH, 3, padding=1)
        self.far = nn.Conv2d(_WIDTH, _WIDTH, 3, padding=1)
        self.expand = nn.Conv2d(_WIDTH, n_bands, 1)
        self.to(memory_format=torch.channels_last)

    def _quiet_spectra(self, power: Tensor) -> Tensor:
        """The mean `power` in each band over the quiet blocks, `(N, 2, bands)`, for each of `_SHARPNESS`."""
        activity = power.mean(1, keepdim=True).add_(_NO_POWER)
        # A block is judged with its neighbours, so that its own luck hardly biases the estimate.
        roughness = nn.functional.avg_pool2d(activity, 3, 2).log_().flatten(2)
        # Noise is in every pixel, so what borders on a flat or zeroed block says nothing about it.
        borders_flat = nn.functional.max_pool2d(activity.reciprocal(), 3, 2).flatten(2)
        penalty = borders_flat * (-_FLAT_PENALTY * _NO_POWER)
        weights = torch.addcmul(penalty, roughness, self.sharpness.to(power), value=-1).softmax(2)
        return (weights @ power[:, :, 1:-1:2, 1:-1:2].permute(0, 2, 3, 1).flatten(1, 2)).add_(_NO_POWER)

    def coefficients(self, images: Tensor) -> Tensor:
        """The cosine coefficients `(N, 64 × n_channels, H/4 + 1, W/4 + 1)`."""
        height, width = images.shape[-2:]
        margins = _STEP, _STEP + -width % _STEP, _STEP, _STEP + -height % _STEP
        coefficients: Tensor = self.analysis(to_cells(nn.functional.pad(images, margins, mode="reflect"), _STEP))
        return coefficients

    def image_of(self, coefficients: Tensor, like: Tensor) -> Tensor:
        """The images that these `coefficients` stand for, of the size of `like`."""
        height, width = like.shape[-2:]
        return from_cells(self.synthesis(coefficients), _STEP)[:, :, :height, :width]

    def noise_in(self, coefficients: Tensor) -> Noise:
        """How much of each coefficient is noise, and how strong that is."""
        # 1. σ², as a geometric mean over the bands, which the few bands of a periodic texture hardly raise.
        power = coefficients.square()
        spectra = self._quiet_spectra(power)
        inverse_noise = spectra[:, -1:, 1:_N_BANDS].rsqrt().log().mean(2, keepdim=True).mul_(2).exp_()
        salience = torch.addcmul(power.new_ones(()), power, inverse_noise[..., None]).log_()

        # 2. What the whole image says, and then what each neighbourhood says.
        shape = (spectra * inverse_noise).log1p().flatten(1)
        prior, bias = self.from_spectra(shape)[:, :, None, None].split([_WIDTH, power.shape[1]], 1)
        context = self.squeeze(salience).add_(prior).relu_()
        context = self.far(self.near(context).relu_()).add_(context).relu_()
        shares = self.expand(context).add_(bias).sub_(salience, alpha=2).sigmoid_()
        return Noise(shares, spectra[:, 0, :_N_BANDS, None, None].mean(1, keepdim=True))

    def split(self, images: Tensor) -> tuple[Tensor, Noise]:
        """`images` without their noise, and what was found of that."""
        coefficients = self.coefficients(images)
        noise = self.noise_in(coefficients)
        removed = self.image_of(coefficients * noise.shares, images)
        # A dot is faint in every band, but no noise is so strong in one pixel.
        outlier = removed.square() / (_OUTLIER**2 * noise.variance)
        return torch.addcdiv(images, removed, outlier.mul_(outlier).add_(1), value=-1), noise

    def forward(self, images: Tensor) -> Tensor:
        """`images` without their noise."""
        return self.split(images)[0]
