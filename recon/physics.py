"""SENSE for Cartesian scans that skip whole columns.

The readout is fully sampled, so it is transformed once and for all. Data is *hybrid*: image space along rows and
k-space along columns. Rows are then independent, and any band of them is an exact, smaller problem.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from mrifeat import to_image, to_kspace


@dataclass(frozen=True)
class Sense:
    """A = mask · FFT · maps, with `maps` complex `(coils, H, W)` and `mask` boolean `(W,)`. One coil has a map of 1."""

    maps: Tensor
    mask: Tensor

    def forward(self, image: Tensor) -> Tensor:
        """The hybrid data `(coils, H, W)` of an image `(H, W)`."""
        return self.mask * to_kspace(self.maps * image, (-1,))

    def adjoint(self, data: Tensor) -> Tensor:
        """The zero-filled, coil-combined image."""
        return (self.maps.conj() * to_image(self.mask * data, (-1,))).sum(0)

    def solve(self, right: Tensor, start: Tensor, damping: Tensor, iterations: int) -> Tensor:
        """Conjugate gradients on (AᴴA + damping) x = right, for each row by itself."""
        # Masking is a circular convolution, so the shifts that centre the transforms cancel.
        mask, conjugate = torch.fft.ifftshift(self.mask).to(self.maps.dtype), self.maps.conj().resolve_conj()

        def normal(image: Tensor) -> Tensor:
            aliased: Tensor = torch.fft.ifft(mask * torch.fft.fft(self.maps * image))
            return (conjugate * aliased).sum(0) + damping * image

        def dot(first: Tensor, second: Tensor) -> Tensor:
            return (torch.view_as_real(first) * torch.view_as_real(second)).sum((1, 2))[:, None]

        image, residual = start, right - normal(start)
        direction, energy = residual, dot(residual, residual)
        # One coil's operator has two distinct eigenvalues, so two iterations are exact.
        for _ in range(min(iterations, 2) if len(self.maps) == 1 else iterations):
            applied = normal(direction)
            step = energy / (dot(direction, applied) + 1e-12)  # images are scaled to a peak near 1
            image, residual, previous = image + step * direction, residual - step * applied, energy
            energy = dot(residual, residual)
            direction = residual + energy / (previous + 1e-12) * direction
        return image
