"""Gaussian smoothing, and the local phase that it defines."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor, nn

PHASE_SIGMA = 6.0
CELL = 4  # pixels along a side of one cell of a coarse map
_CUT_OFF = 4  # sigmas. The far tail would be denormal numbers, which are slow.
_MEDIAN_OF_NORMAL = 0.6745  # of its absolute value
_BAND = 48  # rows of the smoothing matrix that are applied at once. Wider bands multiply mostly zeros.


def _bands(size: int, sigma: float, like: Tensor) -> Iterator[tuple[slice, Tensor]]:
    """The smoothing matrix a band of rows at a time, each with the only columns that are not zero."""
    n_rows, reach = _BAND if size > 2 * _BAND else size, min(math.ceil(_CUT_OFF * sigma), size)
    position = torch.arange(-reach, n_rows + reach, device=like.device, dtype=like.dtype)
    distance = ((position[reach : reach + n_rows, None] - position) / sigma).abs()
    gaussian = torch.exp(-0.5 * distance.clamp(max=_CUT_OFF).square()) * (distance < _CUT_OFF)
    # A range over the size itself would make torch.compile start again for every size.
    for band in range((size - 1) // n_rows + 1):
        start = band * n_rows
        inside = gaussian[: size - start, max(reach - start, 0) : size - start + reach]
        yield slice(max(start - reach, 0), start + n_rows + reach), inside / inside.sum(1, keepdim=True)


def blur(images: Tensor, sigma: float) -> Tensor:
    """Smooth the last two axes of real `images`. Matrix products beat a convolution this wide."""
    height, width = images.shape[-2:]
    images = torch.cat([images[..., near] @ weights.T for near, weights in _bands(width, sigma, images)], -1)
    return torch.cat([weights @ images[..., near, :] for near, weights in _bands(height, sigma, images)], -2)


def row_medians(rows: Tensor) -> Tensor:
    """Each row's lower median, leaving out NaN. `median` is quicker, but CUDA has no deterministic one."""
    return rows.nanmedian(1).values if rows.is_cpu else rows.nanquantile(0.5, 1, interpolation="lower")


def noise_deviation(images: Tensor, lag: int) -> Tensor:
    """The noise `(N,)` of real images `(N, H, W)`, from the median mixed difference, which ignores edges.

    Pixels `lag` apart are taken to have independent noise, which nearer ones lack after zero-filling.
    """
    corners = images[:, ::lag, ::lag]
    return row_medians(corners.diff(dim=1).diff(dim=2).abs().flatten(1)) / (2 * _MEDIAN_OF_NORMAL)


def to_channels(images: Tensor) -> Tensor:
    """A view of complex `(N, H, W)` as real `(N, 2, H, W)`."""
    return torch.view_as_real(images.resolve_conj()).movedim(-1, -3)


def magnitude(channels: Tensor) -> Tensor:
    """The magnitude `(N, 1, H, W)` of real and imaginary channels `(N, 2, H, W)`."""
    return torch.hypot(channels[:, :1], channels[:, 1:])


def multiply(channels: Tensor, factor: Tensor) -> Tensor:
    """The complex product of two tensors whose axis 1 is real and imaginary."""
    (a, b), (c, d) = channels.unbind(1), factor.unbind(1)
    return torch.stack([torch.addcmul(a * c, b, d, value=-1), torch.addcmul(a * d, b, c)], 1)


def phase_correction(channels: Tensor, sigma: float = PHASE_SIGMA) -> Tensor:
    """The unit factor that lays tissue along the real axis: the conjugate phase of a blurred copy.

    Args:
        channels: real and imaginary parts `(N, 2, H, W)`, scaled to a peak near 1.
        sigma: of the blur, in pixels.
    """
    # Where the image is exactly zero, its overall phase stands in, so that a global rotation still cancels.
    overall = (channels * magnitude(channels)).mean((2, 3), keepdim=True)
    smooth = blur(channels, sigma) + 1e-3 * overall
    length = magnitude(smooth)
    real, imaginary = (smooth / torch.where(length > 0, length, 1)).split(1, 1)
    return torch.cat([torch.where(length > 0, real, 1), -imaginary], 1)


def smooth_phase(image: Tensor) -> Tensor:
    """The phase of a copy that is blurred with σ = 6 pixels.

    Args:
        image: complex `(H, W)`, with a peak near 1.

    Returns:
        Complex numbers of unit length, `(H, W)`.
    """
    real, imaginary = phase_correction(to_channels(image[None]))[0]
    return torch.complex(real, -imaginary)


def from_coarse(cells: Tensor, like: Tensor) -> Tensor:
    """A map of cells, interpolated to the pixels of `like`."""
    height, width = like.shape[-2:]
    pixels: Tensor = nn.functional.interpolate(cells, scale_factor=CELL, mode="bilinear")
    return pixels[:, :, :height, :width]


def to_cells(images: Tensor, side: int) -> Tensor:
    """`pixel_unshuffle` into the channels-last memory that convolutions are fastest on."""
    cells = nn.functional.pixel_unshuffle(images, side) if side > 1 else images
    return cells.permute(0, 2, 3, 1).contiguous().permute(0, 3, 1, 2)  # vmap knows no memory formats


def from_cells(cells: Tensor, side: int) -> Tensor:
    """The inverse of `to_cells`."""
    count, _, rows, columns = cells.shape
    images: Tensor = cells.unflatten(1, (-1, side, side)).permute(0, 1, 4, 2, 5, 3)
    return images.reshape(count, -1, rows * side, columns * side)
