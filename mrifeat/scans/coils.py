"""Coil compression, ESPIRiT maps and coil combination.

Sensitivities are smooth, so sigpy's ESPIRiT runs on a coarse grid and its maps are interpolated.
"""

from functools import cache

import numpy as np
import torch
from threadpoolctl import ThreadpoolController
from torch import Tensor

from mrifeat.images.fourier import center_crop, to_image

CALIBRATION = 24
_GRID = 32
_MIN_COILS, _MAX_COILS = 8, 16
_KEPT_ENERGY = 0.995

_thread_pools = cache(ThreadpoolController)


def _calibration(kspace: Tensor, width: int, *, follow_peak: bool = False) -> Tensor:
    """The central `width` × `width` samples, scaled to a peak of 1."""
    shape = kspace.shape[-2:]
    starts = [size // 2 - width // 2 for size in shape]
    if follow_peak:
        centre = _calibration(kspace, width).abs().square().sum(0)
        peak = divmod(int(centre.argmax()), width)
        starts = [min(max(s + p - width // 2, 0), n - width) for s, p, n in zip(starts, peak, shape, strict=True)]
    region = kspace[:, starts[0] : starts[0] + width, starts[1] : starts[1] + width]
    return region / (region.abs().max() or 1)


def compress_coils(kspace: Tensor, n_coils: int | None = None, *, width: int = CALIBRATION) -> Tensor:
    """Rotate one slice `(coils, rows, columns)` onto its strongest virtual coils, the strongest first.

    Args:
        kspace: complex `(coils, rows, columns)`, centred, on the CPU.
        n_coils: how many to keep. By default 8, or up to 16 where those hold under 99.5% of the energy.
        width: the side of the central square that decides the rotation.

    Returns:
        Complex `(n_coils, rows, columns)`, at the same scale.
    """
    samples = _calibration(kspace, min(width, CALIBRATION, *kspace.shape[-2:])).flatten(1).to(torch.complex128)
    energy, vectors = (part.flip(-1) for part in torch.linalg.eigh(samples @ samples.mH))
    if n_coils is None:
        needed = int((energy.cumsum(0) < _KEPT_ENERGY * energy.sum()).sum()) + 1
        n_coils = min(max(needed, _MIN_COILS), _MAX_COILS)
    vectors = vectors[:, :n_coils]
    # An eigenvector's phase is arbitrary: fix it, so that the image's phase is repeatable.
    vectors = vectors * vectors.gather(0, vectors.abs().argmax(0, keepdim=True)).sgn().conj()
    return (vectors.mH.to(kspace.dtype) @ kspace.flatten(1)).unflatten(1, kspace.shape[-2:])  # type: ignore[no-any-return]


def _interpolation(size: int, kept: int) -> Tensor:
    """Periodic linear interpolation from the coarse grid to the central `kept` of `size` pixels."""
    pixels = torch.arange(kept) + (size - kept) // 2
    position = (pixels - size // 2) * (_GRID / size) + _GRID // 2
    distance = (position[:, None] - torch.arange(_GRID) + _GRID / 2) % _GRID - _GRID / 2
    return (1 - distance.abs()).clamp(min=0)


def estimate_maps(
    kspace: Tensor, *, width: int = CALIBRATION, crop: tuple[int, int] | None = None, follow_peak: bool = False
) -> Tensor:
    """ESPIRiT sensitivities of one slice, with unit root-sum-of-squares and phase relative to the first coil.

    Args:
        kspace: complex `(coils, rows, columns)`, on the CPU.
        width: the side of the fully sampled central square; nothing outside it is used.
        crop: the central part of the image to return.
        follow_peak: centre that square on the echo, for fully sampled data whose echo is off centre.

    Returns:
        complex64 `(coils, *crop)`.
    """
    n_coils, rows, columns = kspace.shape
    crop = crop or (rows, columns)
    width = min(width, CALIBRATION, rows, columns)
    calibration = _calibration(kspace, width, follow_peak=follow_peak)
    if n_coils == 1 or not calibration.any():
        return torch.full((n_coils, *crop), n_coils**-0.5, dtype=torch.complex64)

    import sigpy
    from sigpy.mri.app import EspiritCalib

    padded = sigpy.resize(calibration.numpy(), (n_coils, _GRID, _GRID))
    kernel = min(5, max(width // 3, 2))
    # NumPy's idle threads would spin against torch's, and points with no signal divide zero by zero.
    with _thread_pools().limit(limits=1, user_api="blas"), np.errstate(invalid="ignore", divide="ignore"):
        coarse = EspiritCalib(padded, calib_width=width, kernel_width=kernel, crop=0, show_pbar=False).run()
    parts = torch.view_as_real(torch.from_numpy(np.nan_to_num(coarse))).movedim(-1, 0)
    parts = _interpolation(rows, crop[0]) @ (parts @ _interpolation(columns, crop[1]).T)
    power = parts.square().sum((0, 1))
    return torch.complex(*(parts * torch.where(power > 0, power.rsqrt(), 0)))


def combine_coils(kspace: Tensor, crop: tuple[int, int]) -> Tensor:
    """The complex image `crop` of one fully sampled slice, with phase relative to the strongest virtual coil."""
    if len(kspace) == 1:
        return center_crop(to_image(kspace[0]), crop)
    virtual = compress_coils(kspace)
    maps = estimate_maps(virtual, crop=crop, follow_peak=True)
    rows = center_crop(to_image(virtual, (-2,)), (crop[0], kspace.shape[-1]))
    return (maps.conj() * center_crop(to_image(rows, (-1,)), crop)).sum(0)
