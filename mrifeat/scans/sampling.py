"""Telling from its zeros how k-space was sampled."""

from typing import Literal

import torch
from torch import Tensor

Sampling = Literal["full", "partial Fourier", "undersampled"]


def classify_sampling(kspace: Tensor) -> Sampling:
    """How one slice `(coils, rows, columns)` was sampled. Zero outer lines and corners count as full."""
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
