"""Checks on real scans: the reader's magnitudes, and that the loss rises with every kind of damage.

Needs `brain/` and `raw/` under --data, and the default encoder in `brain/` under --runs.
"""

import copy
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import torch
from sigpy.mri.app import EspiritCalib
from torch import Tensor

import mrifeat
from mrifeat import ReadOptions, to_image, to_kspace
from mrifeat.encoder.folding import FrozenConv
from mrifeat.images.filters import blur
from recon.masks import draw_mask

from harness import arguments, halves, record

RAW = {"brain_8coil.cfl": "rows,columns,coils", "brain_4coil.npy": "coils,rows,columns"}


def _error(image: Tensor, reference: Tensor) -> float:
    tissue = reference > 0.1 * reference.max()
    return float((image - reference)[tissue].norm() / reference[tissue].norm())


def reader(data: Path) -> dict[str, Any]:
    """Relative error of the magnitude in tissue."""
    results = {}
    for name, axes in RAW.items():
        file = mrifeat.open_scan(data / "raw" / name, ReadOptions(domain="kspace", axes=axes))
        (kspace,), (image,) = file.kspace(), file.read().images.abs()
        coils, maps = to_image(kspace), EspiritCalib(kspace.numpy(), crop=0, show_pbar=False).run()
        full_size = (torch.from_numpy(maps).conj() * coils).sum(0).abs()
        results[name] = {"espirit": _error(image, full_size), "rss": _error(image, coils.norm(dim=0))}
    files = map(mrifeat.open_scan, halves(data / "brain")[1][:5])
    return results | {"brain": {"rss": max(_error(file.read().images.abs(), file.target()) for file in files)}}


def _ghosted(images: Tensor, level: float) -> Tensor:
    """Periodic motion of `level` pixels along the rows, between phase encodes."""
    shift = level * torch.sin(2 * torch.pi * torch.arange(images.shape[-1]) / 7)
    frequency = torch.fft.fftshift(torch.fft.fftfreq(images.shape[-2]))[:, None]
    return to_image(to_kspace(images) * torch.exp(2j * torch.pi * frequency * shift))


DAMAGE: dict[str, tuple[tuple[float, ...], Callable[[Tensor, Any], Tensor]]] = {
    "acceleration": (
        (2, 4, 8, 16),
        lambda x, r: to_image(to_kspace(x) * draw_mask(x.shape[-1], "random", r, np.random.default_rng(0))),
    ),
    "noise": ((0.01, 0.02, 0.04, 0.08), lambda x, level: x + level * x.abs().max() * torch.randn_like(x)),
    "blur": ((0.5, 1, 2, 4), lambda x, sigma: torch.complex(blur(x.real, sigma), blur(x.imag, sigma))),
    "ghosting": ((0.25, 0.5, 1, 2), _ghosted),
}


def damage(loss: mrifeat.PerceptualLoss, images: Tensor) -> dict[str, Any]:
    """The mean distance at each level, and the share of slices whose distance rises at every level."""
    results = {}
    for name, (levels, spoil) in DAMAGE.items():
        values = [loss(spoil(images, level), images) for level in levels]
        rising = torch.stack([later > earlier for earlier, later in pairwise(values)]).all(0)
        results[name] = {
            "levels": levels,
            "distances": [float(v.mean()) for v in values],
            "rising": float(rising.float().mean()),
        }
    return results


def low_precision(loss: mrifeat.PerceptualLoss, images: Tensor) -> dict[str, float]:
    """The least cosine with the float32 gradient if the convolutions ran in bfloat16, by relative error."""
    halved = copy.deepcopy(loss)
    for module in halved.modules():
        if isinstance(module, FrozenConv):
            module.register_forward_pre_hook(lambda _, inputs: (inputs[0].bfloat16(),))
            module.register_forward_hook(lambda _, inputs, output: output.float())
    results = {}
    for error in (0.1, 0.01):
        prediction = (images + error * images.std() * torch.randn_like(images)).requires_grad_()
        gradients = [torch.autograd.grad(own(prediction, images).sum(), prediction)[0] for own in (loss, halved)]
        results[str(error)] = float(
            torch.cosine_similarity(*(torch.view_as_real(g).flatten(1) for g in gradients)).min()
        )
    return results


if __name__ == "__main__":
    args = arguments(__doc__)
    torch.manual_seed(0)
    slices = torch.cat([mrifeat.read_scan(file, 5).images for file in halves(args.data / "brain")[1]])
    perceptual = mrifeat.PerceptualLoss(args.runs / "brain", reduction="none")
    checks = {"damage": damage(perceptual, slices), "bfloat16_cosine": low_precision(perceptual, slices)}
    record("fidelity", {"reader": reader(args.data), **checks})
