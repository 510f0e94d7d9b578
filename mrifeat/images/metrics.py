"""Image quality of a volume `(slices, H, W)` against its target, by fastMRI's conventions."""

from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from scipy import ndimage
from skimage.metrics import structural_similarity

from mrifeat._core.errors import require

Volume = NDArray[Any]

_TISSUE = 0.1  # of the peak: below it a phase says little


def _volume(images: ArrayLike) -> Volume:
    if isinstance(images, torch.Tensor):
        images = images.detach().cpu().to(torch.complex128 if images.is_complex() else torch.float64).numpy(force=True)
    array = np.asarray(images)
    return array.astype(np.complex128 if np.iscomplexobj(array) else np.float64, copy=False).reshape(
        -1, *array.shape[-2:]
    )


def _real(volume: Volume) -> Volume:
    return np.abs(volume) if np.iscomplexobj(volume) else volume


def nrmse(prediction: Volume, target: Volume) -> float:
    """‖prediction − target‖ / ‖target‖: the root of fastMRI's NMSE."""
    return float(np.linalg.norm(prediction - target) / np.linalg.norm(target))


def psnr(prediction: Volume, target: Volume) -> float:
    """In decibels, relative to the target's maximum. It is infinite for equal images."""
    with np.errstate(divide="ignore"):
        return float(10 * np.log10(_real(target).max() ** 2 / np.mean(np.abs(prediction - target) ** 2)))


def ssim(prediction: ArrayLike, target: ArrayLike) -> float:
    """The mean over slices, with a 7×7 window and the target's maximum as the range. It sees only magnitudes."""
    first, second = _real(_volume(prediction)), _real(_volume(target))
    pairs = zip(first / second.max(), second / second.max(), strict=True)
    return float(np.mean([structural_similarity(*pair, data_range=1) for pair in pairs]))


def hfen(prediction: Volume, target: Volume) -> float:
    """The high-frequency error norm: NRMSE after a 15×15 Laplacian of Gaussian with σ = 1.5."""
    edges = [np.stack([ndimage.gaussian_laplace(image, 1.5, radius=7) for image in v]) for v in (prediction, target)]
    return nrmse(*edges)


def phase_error(prediction: Volume, target: Volume) -> float:
    """The mean absolute difference in phase, in degrees, where the target is above a tenth of its peak."""
    tissue = np.abs(target) > _TISSUE * np.abs(target).max()
    return float(np.degrees(np.abs(np.angle(prediction[tissue] * target[tissue].conj())).mean()))


def image_metrics(prediction: ArrayLike, target: ArrayLike) -> dict[str, float]:
    """Compare two images or volumes by the usual measures.

    Args:
        prediction: real or complex `(..., H, W)`: an array, or a tensor on any device.
        target: the same shape, kind and units.

    Returns:
        `nrmse`, `psnr`, `ssim` and `hfen`. Complex images are compared as complex, except by `ssim`, and also give
        their `phase_error` in degrees.
    """
    first, second = _volume(prediction), _volume(target)
    require(first.shape == second.shape, f"got volumes of shapes {first.shape} and {second.shape}: crop one to match")
    require(
        first.dtype == second.dtype, "got one complex and one real image: take the magnitude (abs) of the complex one"
    )
    metrics = [nrmse, psnr, ssim, hfen, *([phase_error] if np.iscomplexobj(second) else [])]
    return {metric.__name__: metric(first, second) for metric in metrics}
