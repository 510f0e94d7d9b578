"""Centred, orthonormal Fourier transforms and crops, in fastMRI's convention."""

import torch
from torch import Tensor


def to_image(kspace: Tensor, dim: tuple[int, ...] = (-2, -1)) -> Tensor:
    """ifftshift, orthonormal inverse FFT, fftshift.

    Args:
        kspace: complex, with its centre at `n // 2`.
        dim: the axes to transform.

    Returns:
        The complex image, of the same shape and energy.
    """
    image: Tensor = torch.fft.fftshift(torch.fft.ifftn(torch.fft.ifftshift(kspace, dim), dim=dim, norm="ortho"), dim)
    return image


def to_kspace(image: Tensor, dim: tuple[int, ...] = (-2, -1)) -> Tensor:
    """The inverse of `to_image`.

    Args:
        image: complex or real.
        dim: the axes to transform.

    Returns:
        Complex k-space of the same shape and energy, with its centre at `n // 2`.
    """
    kspace: Tensor = torch.fft.fftshift(torch.fft.fftn(torch.fft.ifftshift(image, dim), dim=dim, norm="ortho"), dim)
    return kspace


def center_crop(image: Tensor, shape: tuple[int, int]) -> Tensor:
    """Keep the centre of the last two axes, from `(n - m) // 2`.

    Args:
        image: `(..., H, W)`.
        shape: at most `(H, W)`.

    Returns:
        A view `(..., *shape)`.
    """
    top, left = (image.shape[-2] - shape[0]) // 2, (image.shape[-1] - shape[1]) // 2
    return image[..., top : top + shape[0], left : left + shape[1]]
