"""Image quality of a volume `(slices, H, W)` against its target, by fastMRI's conventions."""

from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy import fft, ndimage
from skimage.metrics import structural_similarity
from torch import Tensor

from mrifeat._core.errors import require
from mrifeat.images.tissue import tissue_mask

_WINDOW = 7  # SSIM's
_EDGE_SIGMA, _EDGE_REACH = 1.5, 7  # HFEN's Laplacian of Gaussian


class Span(NamedTuple):
    """The values that are black and white."""

    low: float
    high: float

    @classmethod
    def stated(cls, data_range: float | tuple[float, float]) -> Span:
        """From a user's `(low, high)`, or a number that stands for 0 to it."""
        values = np.atleast_1d(np.asarray(data_range, float)).tolist()
        is_valid = len(values) in (1, 2) and np.isfinite(values).all() and [0, *values][-2] < values[-1]
        require(is_valid, f"got data_range={data_range}: give the white level, or black and white in that order")
        return cls(*[0.0, *values][-2:])


def span_of(target: Tensor) -> Span:
    """From 0 to the maximum, as fastMRI has it, or from the minimum if that is negative."""
    levels = _real(target)
    return Span(min(float(levels.min()), 0.0), float(levels.max()))


class Sums(NamedTuple):
    """What the metrics are made of, for each slice. Summed over slices, they give a volume's metrics."""

    n_pixels: Tensor
    energy: Tensor
    error: Tensor
    edge_energy: Tensor
    edge_error: Tensor
    n_windows: Tensor
    similarity: Tensor
    n_phases: Tensor
    phase_error: Tensor

    def metrics(self, slices: slice = slice(None)) -> dict[str, float]:
        """The metrics of some slices together. Those that have nothing to measure are NaN."""
        total = Sums(*(part[slices].double().sum() for part in self))
        metrics = {
            "nrmse": (total.error / total.energy).sqrt(),
            "psnr": -10 * (total.error / total.n_pixels).log10(),
            "ssim": total.similarity / total.n_windows,
            "hfen": (total.edge_error / total.edge_energy).sqrt(),
        }
        if self.n_phases.any():
            metrics["phase_error"] = (total.phase_error / total.n_phases).rad2deg()
        return {name: float(value) for name, value in metrics.items()}


def _real(images: Tensor) -> Tensor:
    return images.abs() if images.is_complex() else images


def similarity_map(first: Tensor, second: Tensor) -> Tensor:
    """SSIM in every 7×7 window that fits in real images `([N,] H, W)` whose range is 1."""
    # As one tall image, which is far quicker than a call for each. No window that is kept spans two.
    tall = (images.flatten(0, -2).numpy() for images in (first, second))
    similarity, margin = structural_similarity(*tall, win_size=_WINDOW, data_range=1, full=True)[1], _WINDOW // 2
    return torch.from_numpy(similarity).view(first.shape)[..., margin:-margin, margin:-margin]


@cache
def _edge_response(height: int, width: int) -> Tensor:
    impulse = np.zeros((height, width), np.float32)
    impulse[0, 0] = 1
    return torch.from_numpy(
        fft.rfft2(ndimage.gaussian_laplace(impulse, _EDGE_SIGMA, radius=_EDGE_REACH, mode="wrap")).real
    )


def _edge_power(image: Tensor) -> Tensor:
    """The squared magnitude of a slice's Laplacian of Gaussian, with its borders mirrored."""
    parts = torch.view_as_real(image).movedim(-1, 0) if image.is_complex() else image[None]
    height, width = image.shape
    shape = [fft.next_fast_len(size + 2 * _EDGE_REACH, real=True) for size in (height, width)]
    margins = [(_EDGE_REACH, padded - size - _EDGE_REACH) for padded, size in zip(shape, image.shape, strict=True)]
    mirrored = torch.from_numpy(np.pad(parts.numpy(), [(0, 0), *margins], "symmetric"))
    edges: Tensor = torch.fft.irfft2(torch.fft.rfft2(mirrored).mul_(_edge_response(*shape)), shape)
    return edges[:, _EDGE_REACH:, _EDGE_REACH:][:, :height, :width].square().sum(0)


def _slice_sums(
    prediction: Tensor, target: Tensor, error: Tensor, mask: Tensor | None, tissue: Tensor | None
) -> Tensor:
    def total(values: Tensor, margin: int = 0) -> Tensor:
        return (
            values.sum() if mask is None else (values * mask[margin:, margin:][: len(values), : values.shape[1]]).sum()
        )

    level, margin = _real(target), _WINDOW // 2
    similarity = similarity_map(_real(prediction), level)
    sums = [total(torch.ones_like(level)), total(level.square()), total(_real(error).square())]
    sums += [total(_edge_power(target)), total(_edge_power(error))]
    sums += [total(torch.ones_like(similarity), margin), total(similarity, margin)]
    if tissue is not None:
        return torch.stack([*sums, total(tissue.float()), total((prediction * target.conj()).angle().abs() * tissue)])
    return torch.stack([*sums, torch.zeros(()), torch.zeros(())])


def slice_sums(prediction: Tensor, target: Tensor, mask: Tensor | None, span: Span) -> Sums:
    """The sums of volumes `(slices, H, W)` on the CPU, with `span` as 0 to 1, over all of them or a mask."""
    dtype, tissue = (torch.complex64, tissue_mask(target)) if target.is_complex() else (torch.float32, None)
    rows, width = [], torch.tensor(span.high - span.low, dtype=torch.float64)
    for index, (first, second) in enumerate(zip(prediction, target, strict=True)):
        scaled = [(image / width).to(dtype) for image in (first - span.low, second - span.low, first - second)]
        regions = [None if region is None else region[index] for region in (mask, tissue)]
        rows.append(_slice_sums(scaled[0], scaled[1], scaled[2], regions[0], regions[1]))
    return Sums(*torch.stack(rows).T)


def as_volume(images: ArrayLike) -> Tensor:
    """Real or complex `(slices, H, W)` on the CPU, in single precision or, if they came so, double."""
    if not isinstance(images, Tensor):
        array = np.asarray(images)
        require(array.dtype.kind in "biufc", f"got an array of {array.dtype}: pass numbers")
        images = torch.from_numpy(np.array(array, np.result_type(array.dtype, np.float32), order="C"))
    require(images.ndim >= 2 and images.numel(), f"got images of shape {tuple(images.shape)}: pass (..., H, W)")
    volume = images.detach().to("cpu", torch.promote_types(images.dtype, torch.float32)).resolve_conj()
    return volume.reshape(-1, *volume.shape[-2:])


def image_metrics(
    prediction: ArrayLike, target: ArrayLike, data_range: float | tuple[float, float] | None = None
) -> dict[str, float]:
    """Compare two images or volumes by the usual measures.

    Args:
        prediction: real or complex `(..., H, W)`: an array, or a tensor on any device.
        target: the same shape, kind and units.
        data_range: the white level, or `(black, white)`. By default from 0, or from the target's minimum if that is
            negative, to its maximum.

    Returns:
        `nrmse`, ‖prediction − target‖ / ‖target − black‖; `psnr` in decibels; `ssim`; and `hfen`, the NRMSE after a
        15×15 Laplacian of Gaussian with σ = 1.5. Complex images are compared as complex, except by `ssim`, and also
        give the mean `phase_error` in tissue, in degrees.
    """
    first, second = as_volume(prediction), as_volume(target)
    shapes = f"{tuple(first.shape)} and {tuple(second.shape)}"
    require(first.shape == second.shape, f"got volumes of shapes {shapes}: crop one to match")
    require(
        min(second.shape[1:]) >= _WINDOW, f"got volumes of shapes {shapes}: pass at least 7×7 pixels, as complex if so"
    )
    require(first.is_complex() == second.is_complex(), "got one complex and one real image: pass both as one kind")
    return slice_sums(first, second, None, span_of(second) if data_range is None else Span.stated(data_range)).metrics()
