"""Image quality of a magnitude volume `(slices, H, W)` against its target, by fastMRI's conventions."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import ndimage
from skimage.metrics import structural_similarity


def _volume(images: ArrayLike) -> NDArray[Any]:
    array = np.asarray(images, dtype=np.float64)
    return array.reshape(-1, *array.shape[-2:])


def nrmse(prediction: ArrayLike, target: ArrayLike) -> float:
    """‖prediction − target‖ / ‖target‖: the root of fastMRI's NMSE."""
    return float(np.linalg.norm(_volume(prediction) - _volume(target)) / np.linalg.norm(_volume(target)))


def psnr(prediction: ArrayLike, target: ArrayLike) -> float:
    """In decibels, relative to the target's maximum. It is infinite for equal images."""
    with np.errstate(divide="ignore"):
        return float(10 * np.log10(_volume(target).max() ** 2 / np.mean((_volume(prediction) - _volume(target)) ** 2)))


def ssim(prediction: ArrayLike, target: ArrayLike, data_range: float | None = None) -> float:
    """The mean over slices, with a 7×7 window. The range is by default the target's maximum."""
    peak = data_range or _volume(target).max()
    pairs = zip(_volume(prediction) / peak, _volume(target) / peak, strict=True)
    return float(np.mean([structural_similarity(first, second, data_range=1) for first, second in pairs]))


def hfen(prediction: ArrayLike, target: ArrayLike) -> float:
    """The high-frequency error norm: NRMSE after a 15×15 Laplacian of Gaussian with σ = 1.5."""
    edges = ([ndimage.gaussian_laplace(image, 1.5, radius=7) for image in _volume(v)] for v in (prediction, target))
    return nrmse(next(edges), next(edges))


def image_metrics(prediction: ArrayLike, target: ArrayLike) -> dict[str, float]:
    """NRMSE, PSNR, SSIM and HFEN.

    Args:
        prediction: magnitudes `(..., H, W)`.
        target: the same shape and scale.

    Returns:
        `nrmse`, `psnr`, `ssim` and `hfen`.
    """
    return {metric.__name__: metric(prediction, target) for metric in (nrmse, psnr, ssim, hfen)}
