"""Grainy views of clean crops, for training the grain filter.

Grain is described by its power in each band of an 8×8 cosine transform, `(N, 8, 8)`, relative to the squared level
of bright tissue.
"""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from mrifeat.encoder.grain import BLOCK
from mrifeat.images.filters import to_channels

_FAINTEST, _STRONGEST = 0.002, 0.2  # deviations of any grain, as shares of bright tissue
_UNEVENNESS = 0.3  # the most that the log of the grain's strength deviates across a crop
_MAX_COILS = 8
_RICIAN_BIAS = 1.3  # a mean magnitude is √(signal² + k σ²), with k from 1 in tissue to π/2 in the background
_IN_PHASE_SHARE = 0.1


class Views(NamedTuple):
    """The same crops with and without grain, as channels `(N, C, H, W)`."""

    grainy: Tensor
    clean: Tensor


def _draw(values: ArrayLike) -> Tensor:
    return torch.as_tensor(values, dtype=torch.float32)


def log_uniform(rng: np.random.Generator, low: float, high: float, count: int) -> Tensor:
    """`(count, 1, 1)` factors between `low` and `high`."""
    return _draw(low * (high / low) ** rng.random((count, 1, 1)))


def any_grain(rng: np.random.Generator, count: int) -> Tensor:
    """Spectra of any strength: white, smoothed as by a k-space filter, cut off as by zero-filling, or band-pass."""
    frequency = np.arange(BLOCK) / BLOCK  # as a share of Nyquist's
    rows, columns = frequency[:, None], frequency
    kind = rng.random((count, 1, 1))
    widths = rng.uniform(0, 0.9, (count, 1, 1)) * rng.uniform(0.7, 1.3, (2, count, 1, 1))
    smoothed = np.exp(-((np.pi * widths[0] * rows) ** 2) - (np.pi * widths[1] * columns) ** 2)
    limits = rng.uniform(0.45, 1.2, (2, count, 1, 1))
    cut_off = 1 / (1 + (rows / limits[0]) ** 12 + (columns / limits[1]) ** 12)
    band_pass = smoothed * (0.1 + np.hypot(rows, columns))
    power = np.select([kind < 0.35, kind < 0.7, kind < 0.9], [1 + 0 * smoothed, smoothed, cut_off], band_pass) + 1e-3
    return _draw(power / power.mean((1, 2), keepdims=True)) * log_uniform(rng, _FAINTEST, _STRONGEST, count).square()


def _from_bands(size: int) -> Tensor:
    """`(size, 8)`: linear interpolation from the cosine bands to the frequencies of an FFT."""
    band = (torch.fft.fftfreq(size).abs() * 2 * BLOCK).clamp(max=BLOCK - 1)
    weights: Tensor = (1 - (band[:, None] - torch.arange(BLOCK)).abs()).clamp(min=0)
    return weights


def draw_grain(spectra: Tensor, size: int, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
    """Uneven complex Gaussian grain `(N, size, size)` of these `spectra`, and the variance of each of its parts."""
    count, interpolation = len(spectra), _from_bands(size)
    amplitude = (interpolation @ spectra.log() @ interpolation.T / 2).exp()
    white = torch.view_as_complex(_draw(rng.standard_normal((count, size, size, 2), np.float32)))
    knots = _draw(rng.standard_normal((count, 1, 2, 2)) * rng.uniform(0, _UNEVENNESS, (count, 1, 1, 1)))
    strength = nn.functional.interpolate(knots, size, mode="bilinear", align_corners=True)[:, 0].exp()
    grain = torch.fft.ifft2(white * amplitude, norm="ortho") * strength
    return grain, amplitude.square().mean((1, 2), keepdim=True) * strength.square()


def add_grain(clean: Tensor, spectra: Tensor, rng: np.random.Generator, *, as_magnitude: bool) -> Views:
    """Add grain of these `spectra` to square complex crops `(N, H, H)`, or to their magnitudes."""
    count, size, _ = clean.shape
    grain, variance = draw_grain(spectra, size, rng)
    if as_magnitude:
        # Noise lifts a magnitude, the more with more coils. That bias is part of the target, and only the grain goes.
        others = 2 * _draw(rng.integers(0, _MAX_COILS, (count, 1, 1))) * variance
        grainy = ((clean + grain).abs().square() + others).sqrt()
        return Views(grainy[:, None], (clean.abs().square() + others + _RICIAN_BIAS * variance).sqrt()[:, None])
    # Magnitudes that were given a phase afterwards have no grain in quadrature.
    in_phase_only = torch.from_numpy(rng.random((count, 1, 1)) < _IN_PHASE_SHARE)
    grain = torch.where(in_phase_only, grain.real * clean.sgn(), grain)
    return Views(to_channels(clean + grain), to_channels(clean))
