"""What MRI does to an image without changing its anatomy: aliasing, noise, blur and a bias field."""

from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor, nn

from mrifeat._core.devices import sent
from mrifeat.patches.patchset import PatchSet

_CHANCE = 0.5  # of each kind, for each patch
_ACCELERATIONS, _CENTRE = (2.0, 6.0), 0.32  # fastMRI keeps a centre of 0.32 over the acceleration
_NOISE = 0.12  # the greatest deviation of each part, as a share of the patch's peak
_BLUR = 1.5  # the greatest deviation, in pixels
_BIAS = 0.25  # the greatest deviation of the log of the gain at a corner
_ACCELERATION, _STRONG_NOISE = 4, 0.06  # of the fixed damage that encoders are judged under

Artefact = Callable[[Tensor, np.random.Generator], Tensor]


def line_masks(rng: np.random.Generator, accelerations: ArrayLike, size: int) -> NDArray[np.bool_]:
    """fastMRI's random mask `(N, size)` for each acceleration, in the order of an FFT's frequencies."""
    factor = np.asarray(accelerations, float)[:, None]
    centre = _CENTRE / factor
    drawn = rng.random((len(factor), size)) < (1 / factor - centre) / (1 - centre)
    return np.asarray(drawn | (np.abs(np.fft.fftfreq(size)) <= centre / 2))


def with_artefacts(patches: Tensor, rng: np.random.Generator) -> Tensor:
    """Square complex `patches` `(N, H, H)`, each under a random few of the four kinds at random strengths."""
    count, size, device = len(patches), patches.shape[-1], patches.device
    is_aliased, is_noisy, is_blurred, is_biased = rng.random((4, count, 1)) < _CHANCE

    # Aliasing, along either axis, and blur are both factors on k-space.
    lines = line_masks(rng, rng.uniform(*_ACCELERATIONS, count), size) | ~is_aliased
    sigma = rng.uniform(0, _BLUR, (count, 1)) * is_blurred
    window, along_rows = np.exp(-2 * (np.pi * sigma * np.fft.fftfreq(size)) ** 2), rng.random((count, 1)) < 0.5
    rows, columns = (sent(window * (lines | other), device, torch.float32) for other in (~along_rows, along_rows))
    images: Tensor = torch.fft.ifft2(torch.fft.fft2(patches) * (rows[:, :, None] * columns[:, None]))

    knots = rng.standard_normal((count, 4)) * rng.uniform(0, _BIAS, (count, 1)) * is_biased
    corners = sent(knots.reshape(count, 1, 2, 2), device, torch.float32)
    images = images * nn.functional.interpolate(corners, size, mode="bilinear", align_corners=True)[:, 0].exp()

    generator = torch.Generator("cpu" if patches.is_meta else device).manual_seed(int(rng.integers(2**63)))
    noise = torch.view_as_complex(torch.randn((count, size, size, 2), generator=generator, device=device))
    level = sent(rng.uniform(0, _NOISE, (count, 1)) * is_noisy, device, torch.float32)[:, :, None]
    return images + noise * (level * images.abs().amax((1, 2), keepdim=True))


def undersampled(image: Tensor, rng: np.random.Generator) -> Tensor:
    """A whole slice, zero-filled from fastMRI's random mask at 4×."""
    mask = torch.from_numpy(line_masks(rng, [_ACCELERATION], image.shape[-1])).to(image.device)
    aliased: Tensor = torch.fft.ifft(torch.fft.fft(image) * mask)
    return aliased


def noisy(image: Tensor, rng: np.random.Generator) -> Tensor:
    """A whole slice with noise of 6% of its peak in each part."""
    noise = torch.view_as_complex(torch.from_numpy(rng.standard_normal((*image.shape, 2), np.float32)))
    return image + noise.to(image.device) * (_STRONG_NOISE * image.abs().max())


def from_degraded(patches: PatchSet, positions: Tensor, degrade: Artefact, rng: np.random.Generator) -> Tensor:
    """The patches at `positions`, cut from slices that were degraded as a whole."""
    crops = patches.crop(positions)
    for number in positions[:, 0].unique().tolist():
        in_slice, image = positions[:, 0] == number, degrade(patches.image(number), rng)
        alone = PatchSet(image.flatten(), patches.shapes[number, None], (), positions)
        crops[in_slice] = alone.crop(positions[in_slice] * positions.new_tensor([0, 1, 1]))
    return crops
