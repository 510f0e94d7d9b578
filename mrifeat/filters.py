"""Gaussian smoothing, and the local phase that it defines."""

import torch
from torch import Tensor

PHASE_SIGMA = 6.0


def _gaussian(size: int, sigma: float, like: Tensor) -> Tensor:
    position = torch.arange(size, device=like.device, dtype=like.dtype)
    distance = ((position[:, None] - position) / sigma).abs()
    # Cut off at 4 sigma: the far tail would be denormal numbers, which are slow.
    weights = torch.exp(-0.5 * distance.clamp(max=4).square()) * (distance < 4)
    return weights / weights.sum(1, keepdim=True)


def blur(images: Tensor, sigma: float) -> Tensor:
    """Smooth the last two axes of real `images`. Two matrix products beat a convolution this wide."""
    height, width = images.shape[-2:]
    return _gaussian(height, sigma, images) @ (images @ _gaussian(width, sigma, images).T)


def to_channels(images: Tensor) -> Tensor:
    """A view of complex `(N, H, W)` as real `(N, 2, H, W)`."""
    return torch.view_as_real(images.resolve_conj()).movedim(-1, -3)


def magnitude(channels: Tensor) -> Tensor:
    """The magnitude `(N, 1, H, W)` of real and imaginary channels `(N, 2, H, W)`."""
    return torch.hypot(channels[:, :1], channels[:, 1:])


def multiply(channels: Tensor, factor: Tensor) -> Tensor:
    """The complex product of two tensors whose axis 1 is real and imaginary."""
    (a, b), (c, d) = channels.unbind(1), factor.unbind(1)
    return torch.stack([a * c - b * d, a * d + b * c], 1)


def unturning(channels: Tensor) -> Tensor:
    """The unit factor that lays tissue along the real axis: the conjugate phase of a blurred copy.

    Args:
        channels: real and imaginary parts `(N, 2, H, W)`, scaled to a peak near 1.
    """
    # Where the image is exactly zero, its overall phase stands in, so that a global turn still cancels.
    overall = (channels * magnitude(channels)).mean((2, 3), keepdim=True)
    smooth = blur(channels, PHASE_SIGMA) + 1e-3 * overall
    length = magnitude(smooth)
    real, imaginary = (smooth / torch.where(length > 0, length, 1)).split(1, 1)
    return torch.cat([torch.where(length > 0, real, 1), -imaginary], 1)


def smooth_phase(image: Tensor) -> Tensor:
    """The phase of a blurred copy of a complex image `(H, W)` whose peak is near 1, as unit complex numbers."""
    real, imaginary = unturning(to_channels(image[None]))[0]
    return torch.complex(real, -imaginary)
