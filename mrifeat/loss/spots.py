"""Where structure was lost or invented: a matched filter for small blobs, against the error that is usual there.

With E the error's spectrum, P its usual power and G a Gaussian blob's spectrum, that blob's best linear detector is

    r = F⁻¹ (G E / P)

P is the error's own smoothed power. It is high where a reconstruction always errs, as in the lines of k-space that were
not sampled, and low where it never does, so that is where a change shows. r is then divided by a factor that
grows near edges, and by its usual size. That is found apart in the dark, where a magnitude folds every error upwards.
"""

import torch
from torch import Tensor, nn

from mrifeat.images.filters import CELL, blur, from_coarse

_BLOBS = (1.2, 2.2, 3.6)  # the Gaussians' deviations, for lesions of 3 to 12 pixels
_SPECTRUM_SMOOTHING = 1.5  # samples of k-space
_DYNAMIC_RANGE = 1e-3  # the least power that is trusted, as a share of the mean
_NEGLIGIBLE = 1e-3  # of typical tissue: the usual error is never taken to be less
_EDGE_WEIGHT = 0.5  # the variance that an edge of average strength adds to that of flat tissue
_DARK = 2.0  # a pixel is dark below this many times the error nearby
_DARK_TAILS = 2.0  # how much further ordinary peaks reach in the dark than in tissue, for the same root mean square
_OUTLIER = 8.0  # times the mean response: what is higher counts as this in the usual one, so that no spot hides itself
_FEW_CELLS = 200  # a dark region smaller than this says little of what is usual in it


def _usual_power(spectrum: Tensor) -> Tensor:
    """P: smooth, times a factor for each row and each column, since sampling masks keep or drop whole lines."""
    power = torch.view_as_real(spectrum).square().sum(-1) + _NEGLIGIBLE**2
    usual = torch.fft.ifftshift(blur(torch.fft.fftshift(power, 2), _SPECTRUM_SMOOTHING), 2)
    for axis in (2, 3):
        usual = usual * (power / usual).mean(axis, keepdim=True)
    floored: Tensor = usual + _DYNAMIC_RANGE * usual.mean((2, 3), keepdim=True)
    return floored


def _cells(images: Tensor) -> Tensor:
    return nn.functional.avg_pool2d(images, CELL, ceil_mode=True)


def _edges(images: Tensor) -> Tensor:
    """The local energy of the gradient, for each cell."""
    padded = nn.functional.pad(images, (0, 1, 0, 1), mode="replicate")
    energy = (padded[:, :, 1:, :-1] - images).square() + (padded[:, :, :-1, 1:] - images).square()
    return blur(_cells(energy), 0.6)


def _mean_within(values: Tensor, region: Tensor, least_count: int = 1) -> Tensor:
    return (values * region).sum((2, 3), keepdim=True) / region.sum((2, 3), keepdim=True).clamp(min=least_count)


def _on_one_floor(prediction: Tensor, target: Tensor, background: Tensor) -> Tensor:
    """The error, once the image with the lower noise floor has the other's. A floor lifts dark tissue too."""
    blacks = [_mean_within(image, background) for image in (prediction, target)]
    lowest, lifted = blacks[0].minimum(blacks[1]), []
    for image, black, other in zip((prediction, target), blacks, reversed(blacks), strict=True):
        level, floor = image - lowest, (other - black).clamp(min=0)
        lifted.append(level + torch.hypot(level.clamp(min=0), floor) - level.clamp(min=0))
    return lifted[0] - lifted[1]


def spot_map(prediction: Tensor, target: Tensor, body: Tensor) -> Tensor:
    """Each pixel's score: positive where the prediction has the extra signal, and negative where the target has.

    Args:
        prediction: normalised magnitudes `(N, 1, H, W)`. Where they are NaN nothing counts.
        target: the same, and finite.
        body: booleans of that shape. The usual error is that of the body, or of the slice where it has none.
    """
    height, width = target.shape[-2:]
    known = prediction.isfinite()
    prediction, background = prediction.where(known, target), known & ~body
    body = known & (body | ~(body & known).any((2, 3), keepdim=True))
    body_cells = _cells(body.to(target))
    spectrum = torch.fft.rfft2(_on_one_floor(prediction, target, background.to(target)) * known, norm="ortho")
    whitening = _usual_power(spectrum).reciprocal()

    # A lost or an invented edge is in one image only, so it does not excuse itself.
    edges = _edges(prediction).minimum(_edges(target))
    relative_edges = edges / _mean_within(edges, body_cells).clamp(min=_NEGLIGIBLE**2)
    discount = from_coarse((1 + _EDGE_WEIGHT * relative_edges).rsqrt(), target)

    error_nearby = from_coarse(blur(_cells((prediction - target).abs()), 2.0), target)
    is_dark = blur(target, 1.5) < _DARK * error_nearby
    dark = (2 * blur(_cells(is_dark.to(target)), 1.5)).clamp(max=1)  # with a margin, for the detector's reach
    near_body = (blur(body_cells, 3.0) > 0.05) * _cells(known.to(target))

    rows, columns = torch.fft.fftfreq(height)[:, None].to(target), torch.fft.rfftfreq(width).to(target)
    scores = torch.zeros_like(target)
    for sigma in _BLOBS:
        detector = whitening * torch.exp(-2 * (torch.pi * sigma) ** 2 * (rows.square() + columns.square()))
        response = torch.fft.irfft2(spectrum * detector, (height, width), norm="ortho") * discount
        least = _NEGLIGIBLE * detector.square().mean((2, 3), keepdim=True).sqrt()
        size = _cells(response.abs())
        power = size.minimum(_OUTLIER * _mean_within(size, near_body)).square()
        in_tissue = _mean_within(power, near_body * (1 - dark)) + least.square()
        excess = _mean_within(power - in_tissue, near_body * dark, _FEW_CELLS).clamp(min=0)
        usual = torch.lerp(in_tissue.sqrt(), _DARK_TAILS * (in_tissue + excess).sqrt(), dark)
        score = response / from_coarse(usual, target)
        scores = score.where(score.abs() > scores.abs(), scores)
    return scores * known
