"""Make `mrifeat/encoder/shipped.safetensors`: a narrow copy of ImageNet's first block, and a grain filter.

Both are fitted on synthetic scans, so it needs no data, and takes a few minutes on a CPU.
"""

from functools import partial

import numpy as np
import torch
from safetensors.torch import save_file
from scipy import ndimage
from torch import Tensor

from mrifeat import Encoder, seeded
from mrifeat.adaptation.grain import train_filter
from mrifeat.adaptation.grainy import Views, add_grain, any_grain
from mrifeat.encoder.dense import DenseFeatures
from mrifeat.encoder.grain import GrainFilter
from mrifeat.encoder.shipped import PATH
from mrifeat.scans.synthetic import synthetic_volume

from distillation import distilled, early_weights

SUBJECTS, SLICES = 40, 3
STEPS, BATCH = 5000, 6


def _texture(rng: np.random.Generator, size: int) -> np.ndarray:
    """A field of unit deviation whose amplitude falls as a power of frequency, as in photographs and in tissue."""
    frequency = np.hypot(*np.meshgrid(np.fft.fftfreq(size), np.fft.fftfreq(size)))
    field = np.fft.ifft2(np.fft.fft2(rng.standard_normal((size, size))) / (frequency + 0.02) ** rng.uniform(1.3, 2.2))
    return field.real / field.real.std()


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
    return torch.from_numpy(image / np.quantile(np.abs(image), 0.9)).to(torch.complex64)


def synthetic_slices() -> list[Tensor]:
    slices = []
    for subject in range(SUBJECTS):
        rng = np.random.default_rng([1, subject])
        volume = synthetic_volume(("brain", "knee")[subject % 2], SLICES, rng)
        slices += [_detailed(image, rng) for image in volume for _ in range(2)]
    return slices


def crops_of(slices: list[Tensor], size: int, rng: np.random.Generator) -> Tensor:
    crops = []
    for index in rng.integers(len(slices), size=BATCH):
        top, left = rng.integers(len(slices[index]) - size + 1, size=2)
        crops.append(slices[index][top : top + size, left : left + size].rot90(int(rng.integers(4))))
    return torch.stack(crops)


def views_at(slices: list[Tensor], step: int) -> Views:
    rng = np.random.default_rng([2, step])
    return add_grain(crops_of(slices, 80, rng), any_grain(rng, BATCH), rng, as_magnitude=step % 2 == 1)


def save(features: dict[str, Tensor], grain: GrainFilter) -> None:
    parts = {"dense": features, "grain": grain.state_dict()}
    save_file({f"{part}.{name}": own.contiguous() for part in parts for name, own in parts[part].items()}, PATH)
    PATH.chmod(0o644)


if __name__ == "__main__":
    weights, slices = early_weights(Encoder.pretrained().trunk), synthetic_slices()
    with seeded(0):
        student = GrainFilter()
    train_filter(student, DenseFeatures(weights), partial(views_at, slices), steps=STEPS, learning_rate=4e-3)
    save(distilled(weights, partial(crops_of, slices, 64)), student)
