"""Telling how k-space was sampled, and whether an array is centred Cartesian k-space at all."""

from typing import Literal

import torch
from torch import Tensor

from mrifeat._core.errors import require
from mrifeat.images.fourier import to_image, to_kspace
from mrifeat.scans.options import Domain

Sampling = Literal["full", "partial Fourier", "low resolution", "undersampled"]

UNDERSAMPLED = (
    "is undersampled, so it is no source of patches or ground truth: use fully sampled scans (fastMRI's train "
    "and val sets), or reconstruct it and pass the complex images"
)

_ROUNDING = 2e-6  # of the root mean square: about ten times what a single-precision FFT leaves in an empty sample
_COILS_EXAMINED = 4
# Shares of the lines. Half the resolution, interpolated twofold, leaves a quarter; a calibration region leaves less.
_CALIBRATION_ONLY, _LOW_RESOLUTION = 0.2, 0.45


def sample_power(kspace: Tensor) -> Tensor:
    """The power `(rows, columns)` of a few of the coils, in a precision that holds any scan's scale."""
    some = kspace[:: -(-len(kspace) // _COILS_EXAMINED)]
    power = torch.zeros(some.shape[1:], dtype=torch.float64, device=some.device)
    for coil in some:
        for part in (coil.real.double(), coil.imag.double()) if coil.is_complex() else (coil.double(),):
            power.addcmul_(part, part)
    return power


def sampled_points(kspace: Tensor) -> Tensor:
    """Tell which samples of a slice were acquired, even after transforms have left rounding noise in the others.

    Args:
        kspace: complex `(coils, rows, columns)`.

    Returns:
        Booleans `(rows, columns)`.
    """
    power = sample_power(kspace)
    return power > _ROUNDING**2 * power.mean()


def classify_sampling(kspace: Tensor) -> Sampling:
    """How one slice was sampled. Zero outer lines and corners count as full, unless little but the centre is left.

    Args:
        kspace: complex `(coils, rows, columns)`, centred.

    Returns:
        `"full"`, `"partial Fourier"`, `"low resolution"` or `"undersampled"`.
    """
    sampled = sampled_points(kspace)
    if not sampled.any():
        return "full"
    one_sided, shares, radii = False, [], []
    for axis in (0, 1):
        lines = sampled.any(1 - axis).nonzero()[:, 0]
        first, last, size = int(lines[0]), int(lines[-1]), sampled.shape[axis]
        span = last - first + 1
        if len(lines) < 0.98 * span:
            return "undersampled"
        one_sided |= abs(first - (size - 1 - last)) > 0.1 * size
        sampled = sampled.narrow(axis, first, span)
        shares.append(span / size)
        radii.append(torch.linspace(-1, 1, span).square())
    inside = radii[0][:, None] + radii[1] < 0.8
    if (inside & ~sampled).sum() > 0.1 * inside.sum() or min(shares) < _CALIBRATION_ONLY:
        return "undersampled"
    return "partial Fourier" if one_sided else "low resolution" if min(shares) < _LOW_RESOLUTION else "full"


def _profiles(data: Tensor) -> tuple[Tensor, Tensor]:
    """The energy of each row and of each column."""
    energy = (data / (data.abs().max() or 1)).abs().square().sum(0)
    return energy.sum(1), energy.sum(0)


def _concentration(data: Tensor) -> tuple[list[float], list[float]]:
    """Along rows and columns: the share of the energy in the best eighth, and its distance from the centre (0 to 1)."""
    shares, offsets = [], []
    for profile in _profiles(data):
        size, width = len(profile), len(profile) // 8
        shares.append(float(torch.cat([profile, profile]).unfold(0, width, 1).sum(1).max() / (profile.sum() or 1)))
        offsets.append(abs(int(profile.argmax()) - size // 2) / (size / 2))
    return shares, offsets


def likely_domain(data: Tensor) -> Domain:
    """What a complex slice `(coils, rows, columns)` seems to be: k-space has its energy in fewer samples."""
    return "kspace" if min(_concentration(data)[0]) > min(_concentration(to_kspace(data))[0]) else "image"


def check_domain(data: Tensor, domain: Domain) -> None:
    """Refuse a slice `(coils, rows, columns)` that is plainly not what the user said. Noise passes as either."""
    kspace, image = (data, to_image(data)) if domain == "kspace" else (to_kspace(data), data)
    (shares, offsets), (image_shares, image_offsets) = _concentration(kspace), _concentration(image)
    other = "image" if domain == "kspace" else "kspace"
    swapped = min(image_shares) > max(0.6, *shares) and all(abs(offset - 0.5) > 0.35 for offset in image_offsets)
    require(not swapped, f"was to be read as {domain} but looks like {other}: pass --domain {other} (domain={other!r})")
    if domain == "kspace" and max(shares) > 0.6:
        require(
            min(shares) > 0.4 * max(shares),
            "has no k-space centre along one axis: check --axes (axes=) or, if it is not Cartesian, reconstruct it "
            "and pass the complex images",
        )
        require(max(offsets) < 0.9, "holds k-space whose centre is at its edge: apply fftshift and save it again")


def check_centred(image: Tensor) -> None:
    """Refuse an image `(H, W)` whose object lies in its four corners, with a dark cross between them."""

    def is_split(profile: Tensor) -> bool:
        reach, middle = max(len(profile) // 50, 1), len(profile) // 2
        at_borders = profile[:reach].mean().minimum(profile[-reach:].mean())
        return bool(
            at_borders > 0.8 * profile.mean() and at_borders > 3 * profile[middle - reach : middle + reach].mean()
        )

    require(
        not all(map(is_split, _profiles(image[None]))),
        "gives an image in four corners, as fftshift(fft2(image)) does: save fftshift(fft2(ifftshift(image)))",
    )
