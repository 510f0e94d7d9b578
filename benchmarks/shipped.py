"""Make `mrifeat/encoder/shipped.safetensors`: ImageNet's first block, and a grain filter fitted on synthetic scans.

It needs no data, and takes a few minutes on a CPU.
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
from mrifeat.encoder.dense import DenseFeatures, early_weights
from mrifeat.encoder.grain import GrainFilter
from mrifeat.encoder.shipped import PATH
from mrifeat.scans.synthetic import synthetic_volume

SUBJECTS, SLICES = 40, 3
STEPS, BATCH, CROP = 5000, 6, 80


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


def views_at(slices: list[Tensor], step: int) -> Views:
    rng = np.random.default_rng([2, step])
    crops = []
    for index in rng.integers(len(slices), size=BATCH):
        top, left = rng.integers(len(slices[index]) - CROP + 1, size=2)
        crops.append(slices[index][top : top + CROP, left : left + CROP].rot90(int(rng.integers(4))))
    return add_grain(torch.stack(crops), any_grain(rng, BATCH), rng, as_magnitude=step % 2 == 1)


def save(features: dict[str, Tensor], grain: GrainFilter) -> None:
    parts = {"dense": features, "grain": grain.state_dict()}
    save_file({f"{part}.{name}": own.contiguous() for part in parts for name, own in parts[part].items()}, PATH)
    PATH.chmod(0o644)


if __name__ == "__main__":
    weights = early_weights(Encoder.pretrained().trunk)
    with seeded(0):
        student = GrainFilter()
    train_filter(
        student, DenseFeatures(weights), partial(views_at, synthetic_slices()), steps=STEPS, learning_rate=4e-3
    )
    save(weights, student)
