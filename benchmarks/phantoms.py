"""Synthetic images and noise, on which the shipped weights are fitted."""

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor, nn

from mrifeat.images.filters import to_channels
from mrifeat.scans.synthetic import synthetic_volume

SUBJECTS, SLICES, BATCH = 40, 3, 6
_FAINTEST, _STRONGEST = 0.003, 0.25  # deviations of noise, as shares of bright tissue
_UNEVENNESS = 0.3  # the most that the log of the noise's strength deviates across a crop
_MAX_COILS = 8
_RICIAN_BIAS = 1.3  # a mean magnitude is √(signal² + k σ²), with k from 1 in tissue to π/2 in the background


def log_uniform(rng: np.random.Generator, low: float, high: float, count: int) -> Tensor:
    """`(count, 1, 1)` factors between `low` and `high`."""
    return torch.from_numpy(low * (high / low) ** rng.random((count, 1, 1))).float()


def _field(rng: np.random.Generator, amplitude: np.ndarray) -> np.ndarray:
    """A random field of unit deviation with this spectrum."""
    field = np.fft.ifft2(np.fft.fft2(rng.standard_normal(amplitude.shape)) * amplitude).real
    return field / field.std()


def _frequency(size: int) -> np.ndarray:
    return np.hypot(*np.meshgrid(np.fft.fftfreq(size), np.fft.fftfreq(size)))


def _texture(rng: np.random.Generator, size: int) -> np.ndarray:
    """A field whose amplitude falls as a power of frequency, as in photographs and in tissue."""
    return _field(rng, 1 / (_frequency(size) + 0.02) ** rng.uniform(1.3, 2.2))


def _detailed(image: np.ndarray, rng: np.random.Generator) -> Tensor:
    """A synthetic slice at another size and contrast, with texture, vessels, small lesions and local phase."""
    image = ndimage.zoom(image, rng.uniform(0.7, 1.7), order=3)
    size = len(image)
    level = np.abs(image) ** rng.uniform(0.6, 1.5)
    vessels = (np.abs(ndimage.gaussian_filter(_texture(rng, size), 1.5)) < 0.05) * (_texture(rng, size) > 0.3)
    lesions = ndimage.gaussian_filter(rng.standard_normal((size, size)), rng.uniform(1, 3))
    detail = rng.uniform(-0.6, 1.2) * vessels + rng.uniform(-0.6, 0.8) * (lesions > 2.3 * lesions.std())
    level *= np.exp(rng.uniform(0.02, 0.3) * _texture(rng, size) + ndimage.gaussian_filter(detail, 0.6))
    phase = np.angle(image) + rng.choice([0, 0.2]) * rng.random() * _texture(rng, size)
    image = ndimage.gaussian_filter(level * np.exp(1j * phase), rng.uniform(0, 0.7))
    if rng.random() < 0.3:  # coarse pixels make anatomy as fine and crowded as noise
        step = rng.integers(2, 4)
        image = np.tile(ndimage.gaussian_filter(image, rng.uniform(0, 0.3) * step)[::step, ::step], (step, step))
    return torch.from_numpy(image / np.quantile(np.abs(image), 0.9)).to(torch.complex64)


def synthetic_slices() -> list[Tensor]:
    """Complex brains and knees with no noise, whose bright tissue is near 1."""
    slices = []
    for subject in range(SUBJECTS):
        rng = np.random.default_rng([1, subject])
        volume = synthetic_volume(("brain", "knee")[subject % 2], SLICES, rng)
        slices += [_detailed(image, rng) for image in volume for _ in range(2)]
    return slices


def crops_of(slices: list[Tensor], size: int, rng: np.random.Generator) -> Tensor:
    """`(BATCH, size, size)`, from anywhere and in any orientation."""
    crops = []
    for index in rng.integers(len(slices), size=BATCH):
        top, left = rng.integers(len(slices[index]) - size + 1, size=2)
        crops.append(slices[index][top : top + size, left : left + size].rot90(int(rng.integers(4))))
    return torch.stack(crops)


def _tags(rng: np.random.Generator, size: int) -> np.ndarray:
    """Lines, a grid or a chequerboard, as tagging or a resolution phantom gives."""
    rows, columns = np.mgrid[:size, :size] + rng.choice([0, 0.7]) * _field(rng, np.exp(-40 * _frequency(size)))
    angle = rng.choice([0, np.pi / 2, np.pi / 4, rng.uniform(0, np.pi)])
    period = rng.choice([2 * 8 ** rng.random(), rng.integers(2, 7)])
    first, second = (
        np.cos(
            2 * np.pi * (rows * np.cos(direction) + columns * np.sin(direction)) / period + rng.uniform(0, 2 * np.pi)
        )
        for direction in (angle, angle + np.pi / 2)
    )
    patterns = [first, (1 + first) * (1 + second) / 2 - 1, first * second, np.sign(first * second), np.sign(first)]
    return 1 - rng.uniform(0.1, 1) * (1 - patterns[rng.integers(len(patterns))]) / 2


def _trabeculae(rng: np.random.Generator, size: int) -> np.ndarray:
    """A fine random mesh, which unlike noise has a scale of its own, or two levels."""
    frequency, centre = _frequency(size), rng.uniform(0.1, 0.35)
    band = np.exp(-0.5 * ((frequency - centre) / (centre * rng.uniform(0.1, 0.35))) ** 2)
    mesh = _field(rng, band if rng.random() < 0.5 else np.exp(-2 * (np.pi * rng.uniform(0.75, 1.6) * frequency) ** 2))
    return 1 + rng.uniform(0.1, 0.6) * np.tanh(mesh * rng.choice([0.5, 1, 4, 50]))


def _dots(rng: np.random.Generator, size: int) -> np.ndarray:
    """Dark or bright dots of a pixel or two, like microbleeds and vessels seen end on."""
    dots = (rng.random((size, size)) < 0.015 * rng.random() ** 2) * rng.uniform(0.5, 1, (size, size))
    dots = ndimage.maximum_filter(dots, rng.choice([1, 1, 2]))
    return 1 + rng.choice([-1, 1]) * rng.uniform(0.2, 1) * dots


def with_fine_structure(crops: Tensor, rng: np.random.Generator) -> Tensor:
    """Some of the crops made smooth or flat, and some given structure that a denoiser could take for noise."""
    changed = []
    for crop in crops.numpy():
        level, size = np.abs(crop), len(crop)
        if rng.random() < 0.2:
            flat = np.round(ndimage.gaussian_filter(level, 2) * (n_levels := rng.uniform(0.8, 4))) / n_levels
            level = ndimage.gaussian_filter(flat, rng.choice([0, 0.7, 2]))
        for pattern, chance in ((_tags, 0.15), (_trabeculae, 0.15), (_dots, 0.25)):
            if rng.random() < chance:
                region = _field(rng, np.exp(-100 * _frequency(size))) > rng.choice([-9, -9, 0])
                level = level * np.where(region, pattern(rng, size), 1)
        changed.append(level * np.exp(1j * np.angle(crop)))
    return torch.from_numpy(np.stack(changed)).to(torch.complex64)


def _noise(count: int, size: int, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
    """Uneven complex noise and the variance of each part. It is white, smoothed by a k-space filter, or zero-filled."""
    frequency = np.abs(2 * np.fft.fftfreq(size))  # as a share of Nyquist's
    rows, columns, kind = frequency[:, None], frequency, rng.random((count, 1, 1))
    widths = rng.uniform(0, 0.65, (count, 1, 1)) * rng.uniform(0.8, 1.2, (2, count, 1, 1))
    smoothed = np.exp(-((np.pi * widths[0] * rows) ** 2) - (np.pi * widths[1] * columns) ** 2)
    limits = rng.uniform(0.5, 1.2, (2, count, 1, 1))
    zero_filled = 1 / (1 + (rows / limits[0]) ** 16 + (columns / limits[1]) ** 16)
    power = np.select([kind < 0.45, kind < 0.8], [1 + 0 * smoothed, smoothed], zero_filled)
    amplitude = torch.from_numpy(np.sqrt(power / power.mean((1, 2), keepdims=True))).float()

    white = torch.view_as_complex(torch.from_numpy(rng.standard_normal((count, size, size, 2), np.float32)))
    knots = torch.from_numpy(rng.standard_normal((count, 1, 2, 2)) * rng.uniform(0, _UNEVENNESS, (count, 1, 1, 1)))
    strength = nn.functional.interpolate(knots.float(), size, mode="bilinear", align_corners=True)[:, 0].exp()
    strength = strength * log_uniform(rng, _FAINTEST, _STRONGEST, count) * _sometimes(0.85, count, rng)
    return torch.fft.ifft2(white * amplitude, norm="ortho") * strength, strength.square()


def _sometimes(chance: float, count: int, rng: np.random.Generator) -> Tensor:
    return torch.from_numpy(rng.random((count, 1, 1)) < chance)


def with_and_without_noise(clean: Tensor, rng: np.random.Generator, *, as_magnitude: bool) -> tuple[Tensor, Tensor]:
    """Square complex crops, or their magnitudes, as noisy and as noise-free channels. Some get no noise."""
    count, size, _ = clean.shape
    noise, variance = _noise(count, size, rng)
    # Some scanners and most skull strippers zero the background.
    kept = ~(_sometimes(0.15, count, rng) & (nn.functional.avg_pool2d(clean.abs(), 9, 1, 4) < 0.05))
    if not as_magnitude:
        # Magnitudes that were given a phase afterwards have no noise in quadrature.
        noise = torch.where(_sometimes(0.08, count, rng), noise.real * clean.sgn(), noise)
        return to_channels(kept * (clean + noise)), to_channels(kept * clean)
    # Noise lifts a magnitude, the more with more coils. That bias is part of the target, and stays.
    others = 2 * torch.from_numpy(rng.integers(0, _MAX_COILS, (count, 1, 1))) * _sometimes(0.6, count, rng) * variance
    noisy = ((clean + noise).abs().square() + others).sqrt()
    noisy = torch.where(_sometimes(0.2, count, rng), (150 * noisy).round() / 150, noisy)  # stored in 8 bits
    return (kept * noisy)[:, None], (kept * (clean.abs().square() + others + _RICIAN_BIAS * variance).sqrt())[:, None]
