"""Telling how k-space was sampled, and whether an array is centred Cartesian k-space at all."""

from typing import Literal

import torch
from torch import Tensor

from mrifeat._core.errors import require
from mrifeat.images.fourier import to_image, to_kspace
from mrifeat.scans.options import Domain

Sampling = Literal["full", "partial Fourier", "undersampled"]

UNDERSAMPLED = (
    "is undersampled, so it is no source of patches or ground truth: use fully sampled scans (fastMRI's train "
    "and val sets), or reconstruct it and pass the complex images"
)


def classify_sampling(kspace: Tensor) -> Sampling:
    """How one slice `(coils, rows, columns)` was sampled. Zero outer lines and corners count as full.

    Args:
        kspace: complex `(coils, rows, columns)`, centred, on the CPU.

    Returns:
        `"full"`, `"partial Fourier"` or `"undersampled"`.
    """
    sampled = torch.from_numpy(kspace.numpy().any(0))
    if not sampled.any():
        return "full"
    one_sided = False
    radii = []
    for axis in (0, 1):
        lines = sampled.any(1 - axis).nonzero()[:, 0]
        first, last, size = int(lines[0]), int(lines[-1]), sampled.shape[axis]
        span = last - first + 1
        if len(lines) < 0.98 * span:
            return "undersampled"
        one_sided |= abs(first - (size - 1 - last)) > 0.1 * size
        sampled = sampled.narrow(axis, first, span)
        radii.append(torch.linspace(-1, 1, span).square())
    inside = radii[0][:, None] + radii[1] < 0.8
    if (inside & ~sampled).sum() > 0.1 * inside.sum():
        return "undersampled"
    return "partial Fourier" if one_sided else "full"


def _concentration(data: Tensor) -> tuple[list[float], list[float]]:
    """Along rows and columns: the share of the energy in the best eighth, and its distance from the centre (0 to 1)."""
    energy = (data / (data.abs().max() or 1)).abs().square().sum(0)
    shares, offsets = [], []
    for profile in (energy.sum(1), energy.sum(0)):
        size, width = len(profile), len(profile) // 8
        shares.append(float(torch.cat([profile, profile]).unfold(0, width, 1).sum(1).max() / (profile.sum() or 1)))
        offsets.append(abs(int(profile.argmax()) - size // 2) / (size / 2))
    return shares, offsets


def check_domain(data: Tensor, domain: Domain) -> None:
    """Refuse a slice `(coils, rows, columns)` that is plainly not what the user said. Noise passes as either."""
    kspace, image = (data, to_image(data)) if domain == "kspace" else (to_kspace(data), data)
    (shares, offsets), (image_shares, image_offsets) = _concentration(kspace), _concentration(image)
    other = "image" if domain == "kspace" else "kspace"
    swapped = min(image_shares) > max(0.6, *shares) and all(abs(offset - 0.5) > 0.35 for offset in image_offsets)
    require(not swapped, f"was to be read as {domain} but looks like {other}: pass --domain {other} (domain={other!r})")
    if domain == "kspace" and max(shares) > 0.6:
        require(
            min(shares) > 0.4 * max(shares),
            "has no k-space centre along one axis: check --axes (axes=) or, if it is not Cartesian, reconstruct it "
            "and pass the complex images",
        )
        require(max(offsets) < 0.9, "holds k-space whose centre is at its edge: apply fftshift and save it again")
