"""Coil compression, ESPIRiT maps and coil combination.

Sensitivities are smooth, so sigpy's ESPIRiT runs on a coarse grid and its maps are interpolated.
"""

from functools import cache

import numpy as np
import torch
from threadpoolctl import ThreadpoolController
from torch import Tensor

from mrifeat.images.filters import blur, noise_deviation, row_medians
from mrifeat.images.fourier import center_crop, to_image

CALIBRATION = 24  # the central lines of k-space that describe the coils: ESPIRiT's usual number
_GRID = 32
_MIN_COILS, _MAX_COILS = 8, 16
_KEPT_ENERGY = 0.995
# What the maps leave unexplained is signal where it is this many times its median: around a pixel, or in it alone.
_LOSS_SIGMA, _LOCAL_EXCESS, _PIXEL_EXCESS = 2.0, 5.0, 20.0
_ROUGHNESS_MARGIN = 10.0  # correlated noise is smoother than its power says
_NEGLIGIBLE_LOSS = 0.02  # of a pixel's power, so 1% of its magnitude
_MAP_LOSS, _MAP_TISSUE = 0.025, 0.05  # of the power, and of the peak: from these on, maps are mended
_ROUNDING = 1e-8  # of the peak's power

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


def _virtual_coils(kspace: Tensor, n_coils: int | None, width: int) -> Tensor:
    """The matrix `(n_coils, coils)` that gives the strongest virtual coils, the strongest first."""
    samples = _calibration(kspace, min(width, *kspace.shape[-2:])).flatten(1).to(torch.complex128)
    energy, vectors = (part.flip(-1) for part in torch.linalg.eigh(samples @ samples.mH))
    if n_coils is None:
        needed = int((energy.cumsum(0) < _KEPT_ENERGY * energy.sum()).sum()) + 1
        n_coils = min(max(needed, _MIN_COILS), _MAX_COILS)
    vectors = vectors[:, :n_coils]
    # An eigenvector's phase is arbitrary: fix it, so that the image's phase is repeatable.
    matrix: Tensor = (vectors * vectors.gather(0, vectors.abs().argmax(0, keepdim=True)).sgn().conj()).mH
    return matrix.to(kspace.dtype)


def _mixed(matrix: Tensor, coils: Tensor) -> Tensor:
    mixed: Tensor = (matrix @ coils.flatten(1)).unflatten(1, coils.shape[-2:])
    return mixed


def compress_coils(kspace: Tensor, n_coils: int | None = None, *, width: int = CALIBRATION) -> Tensor:
    """Rotate one slice onto its strongest virtual coils, the strongest first.

    Args:
        kspace: complex `(coils, rows, columns)`, centred, on the CPU.
        n_coils: how many to keep. By default 8, or up to 16 where those hold under 99.5% of the energy.
        width: the side of the central square that decides the rotation, or of the whole slice if that is smaller.

    Returns:
        Complex `(n_coils, rows, columns)`, at the same scale.
    """
    return _mixed(_virtual_coils(kspace, n_coils, width), kspace)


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
        width: the side of the fully sampled central square. The maps come from at most its central 24×24 samples.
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


def _power(images: Tensor) -> Tensor:
    return torch.addcmul(images.real.square(), images.imag, images.imag)


def mend_maps(maps: Tensor, hybrid: Tensor, width: int) -> Tensor:
    """Replace ESPIRiT's maps wherever they would lose tissue, as at a border that it touches or where it folds over.

    There the maps become the low-resolution coil images themselves, at unit length and in the same phase.

    Args:
        maps: complex `(coils, H, W)`, of unit length.
        hybrid: the data `(coils, H, W)`, in image space along rows and in k-space along columns.
        width: how many of its central columns are fully sampled. No others are looked at.

    Returns:
        Maps of the same shape and length.
    """
    offsets = torch.arange(hybrid.shape[-1]) - hybrid.shape[-1] // 2
    window = torch.cos(torch.pi * offsets / (width + 1)) * (offsets.abs() <= (width - 1) // 2)
    coils = to_image(hybrid * window / (hybrid.abs().max() or 1), (-1,))
    in_phase = coils * (maps.conj() * coils).sum(0).sgn().conj()
    direct = torch.complex(*blur(torch.stack([in_phase.real, in_phase.imag]), _LOSS_SIGMA))
    level = _power(direct).sum(0).sqrt()
    direct = direct / level.clamp(min=1e-20)
    lost = 1 - _power((maps.conj() * direct).sum(0))
    share = (lost / _MAP_LOSS - 1).clamp(0, 1) * (level / (_MAP_TISSUE * level.max() + 1e-20) - 1).clamp(0, 1)
    mended = maps + share * (direct - maps)
    return torch.where(share > 0, mended * _power(mended).sum(0).rsqrt(), maps)


def restore_lost_signal(combined: Tensor, coils: Tensor) -> Tensor:
    """Give a coil-combined image back what its maps could not explain.

    One set of maps fits one sensitivity in each pixel. Tissue that folds over, or meets the opposite border, has two,
    and part of it falls outside the maps. Wherever that part stands clear of the noise, the magnitude becomes the
    root-sum-of-squares, less its noise floor. Elsewhere the image keeps the lower noise of the combination.

    Args:
        combined: complex `(H, W)`, the coil images combined with maps of unit length.
        coils: those images, complex `(coils, H, W)`.

    Returns:
        Complex `(H, W)`, with the same phase.
    """
    if len(coils) == 1:
        return combined
    gain = 1 / torch.view_as_real(combined).abs().max().clamp(min=1e-30)
    explained, squares = _power(combined * gain), (torch.view_as_real(coils) * gain).square_().sum(0)
    unexplained = (squares[..., 0] + squares[..., 1] - explained).clamp(min=0)
    local = blur(unexplained, _LOSS_SIGMA)
    # Where the maps fail nearly everywhere, the median is signal too. The coils' own roughness then gives the noise.
    row_pairs = coils.real.unfold(1, 2, 16).flatten(0, 1) * gain
    roughness = 2 * row_medians(noise_deviation(row_pairs, lag=1).view(len(coils), -1)).square().sum()
    median = local[::4, ::4].median()
    noise = torch.where(median > _ROUGHNESS_MARGIN * roughness, roughness, median) + _ROUNDING
    is_signal = torch.maximum(local / (_LOCAL_EXCESS * noise), unexplained / (_PIXEL_EXCESS * noise))
    lost = (unexplained - noise).clamp(min=0) * (2 * is_signal - 1).clamp(0, 1)
    lost = lost * (lost / (_NEGLIGIBLE_LOSS * explained + _ROUNDING) - 1).clamp(0, 1)
    return combined * (1 + lost / explained.clamp(min=_ROUNDING**2)).sqrt()


def combine_coils(kspace: Tensor, crop: tuple[int, int]) -> Tensor:
    """The complex image `crop` of one fully sampled slice, with phase relative to the strongest virtual coil."""
    if len(kspace) == 1:
        return center_crop(to_image(kspace[0]), crop)
    matrix = _virtual_coils(kspace, None, CALIBRATION)
    maps = estimate_maps(_mixed(matrix, kspace), crop=crop, follow_peak=True)
    # Every coil is transformed, since the weak virtual ones may hold most of some pixel.
    rows = center_crop(to_image(kspace, (-2,)), (crop[0], kspace.shape[-1]))
    coils = center_crop(to_image(rows, (-1,)), crop)
    return restore_lost_signal((maps.conj() * _mixed(matrix, coils)).sum(0), coils)
