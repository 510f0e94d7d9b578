"""Checks on real scans: the reader's magnitudes, and that the metric rises with every kind of damage.

Needs `brain/` and `raw/` under --data.
"""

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
from mrifeat.images.filters import blur
from mrifeat.scans.coils import combine_coils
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
        folded = kspace[..., ::2]  # every other line of a real scan: the head folds over itself
        results[name]["folded"] = _error(combine_coils(folded, folded.shape[1:]).abs(), to_image(folded).norm(dim=0))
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


def damage(loss: mrifeat.FeatureDistance, images: Tensor) -> dict[str, Any]:
    """The mean distance at each level, and the share of slices whose distance rises at every level."""
    results = {}
    for name, (levels, degrade) in DAMAGE.items():
        values = [loss(degrade(images, level), images) for level in levels]
        rising = torch.stack([later > earlier for earlier, later in pairwise(values)]).all(0)
        results[name] = {
            "levels": levels,
            "distances": [float(v.mean()) for v in values],
            "rising": float(rising.float().mean()),
        }
    return results


if __name__ == "__main__":
    args = arguments(__doc__)
    torch.manual_seed(0)
    slices = torch.cat([mrifeat.read_scan(file, 5).images for file in halves(args.data / "brain")[1]])
    record("fidelity", {"reader": reader(args.data), "damage": damage(mrifeat.FeatureDistance(), slices)})
