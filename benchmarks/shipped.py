"""Make `mrifeat/loss/shipped.safetensors`: a narrow copy of ImageNet's first block, and the two denoisers.

All are fitted on synthetic scans, so it needs no data. Each part takes a few minutes on a CPU.
"""

from functools import partial

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from mrifeat import Encoder, seeded, train
from mrifeat.loss.denoiser import Denoiser
from mrifeat.loss.dense import unit
from mrifeat.loss.normalisation import Normalisation, Range
from mrifeat.loss.shipped import PATH, shipped_features

from distillation import distilled, early_weights
from harness import arguments
from phantoms import crops_of, synthetic_slices, with_and_without_noise, with_fine_structure

STEPS, RATE = 12_000, 5e-3
_SIZES = (48, 64, 96)
_FLOOR = 3e-3  # of bright tissue: errors below this, and features as close, are not worth lowering


def denoiser(slices: list[Tensor], n_channels: int) -> dict[str, Tensor]:
    """It minimises log(feature distance) + log(squared error). The logs give faint noise as much say as strong."""
    with seeded(0):
        student, features = Denoiser(n_channels), shipped_features()

    def loss_at(step: int) -> Tensor:
        rng = np.random.default_rng([2, step])
        crops = with_fine_structure(crops_of(slices, _SIZES[step % len(_SIZES)], rng), rng)
        noisy, clean = with_and_without_noise(crops, rng, as_magnitude=n_channels == 1)
        normalised = Normalisation.of(noisy, Range(0.0, rng.uniform(1.5, 3)))
        noisy, clean = normalised(noisy), normalised(clean)
        coefficients = student.coefficients(noisy)
        denoised = noisy - student.image_of(coefficients * student.noise_in(coefficients).shares, noisy)
        distances = (unit(features(denoised)) - unit(features(clean))).square().sum(3).mean((1, 2))
        errors = (denoised - clean).square().mean((1, 2, 3))
        return (torch.log(distances + 10 * _FLOOR**2) + torch.log(errors + _FLOOR**2)).mean()

    optimizer = torch.optim.Adam(student.parameters(), RATE, fused=True)
    train(student, optimizer, loss_at, steps=STEPS, warmup=0.05, max_gradient_norm=1.0)
    return student.state_dict()


def dense(slices: list[Tensor]) -> dict[str, Tensor]:
    return distilled(early_weights(Encoder.pretrained().trunk), partial(crops_of, slices, 64))


if __name__ == "__main__":
    parts = {"dense": dense, "real": partial(denoiser, n_channels=1), "complex": partial(denoiser, n_channels=2)}
    args, slices = arguments(__doc__, parts=list(parts)), synthetic_slices()
    for part in args.parts:
        made = {f"{part}.{name}": tensor.contiguous() for name, tensor in parts[part](slices).items()}
        others = {
            name: tensor for name, tensor in load_file(PATH).items() if name.split(".")[0] in parts.keys() - {part}
        }
        save_file(others | made, PATH)
        PATH.chmod(0o644)
