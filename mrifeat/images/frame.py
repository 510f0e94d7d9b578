"""What a target says about how to look at it: its black level, its scale, its smooth phase, and where the body is.

Nothing here is absolute, and nothing reads a value back to the host. Images are channels `(N, C, H, W)`: real and
imaginary if C is 2, real if it is 1.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from mrifeat.images.filters import (
    CELL,
    PHASE_SIGMA,
    blur,
    from_coarse,
    magnitude,
    multiply,
    noise_deviation,
    phase_correction,
)

# The quantiles that stand for the least and the greatest level, in thousandths.
_DARKEST, _BRIGHTEST = 20, 995
_TISSUE_QUANTILE = 0.8  # the scale is this quantile of the tissue, so a fifth of it may be vessels or fat
_NOISE_FLOOR = 3.0  # deviations. Complex noise has no higher magnitude on average, even where it is uneven.
_NO_TISSUE, _PLAIN_TISSUE = 2.0, 3.5  # contrast, in deviations
NOISE_SCALE = 100.0  # deviations: an image of noise alone is seen as dimly as it would be beside tissue
_RANGE_SLACK = 10.0  # a volume's peak may be this many times a slice's before it dims that slice
_BODY_LEVEL, _BODY_DEVIATIONS = 0.12, 1.0  # tissue lies this share of the scale, and this noise, above the background
_GAP = 3  # cells. Dark gaps of up to this radius count as body.


class Frame(NamedTuple):
    """One way of looking at N images, taken from their targets.

    Attributes:
        offset: the black level `(N, 1, 1, 1)`; 0 for complex images.
        scale: the level of bright tissue above that, `(N, 1, 1, 1)`. It is 0 if the target is empty and nothing else
            gives a scale.
        relative_noise: the deviation of the target's magnitude over the scale, `(N, 1, 1, 1)`.
        rotation: unit factors `(N, 2, H, W)` that lay tissue along the real axis, or None for real images.
        threshold: the framed level from which a pixel is tissue, `(N, 1, 1, 1)`.
        bright: 1 for cells of tissue and 0 for dark ones, `(N, 1, H/4, W/4)`.
        interior: 1 for cells that lie well inside the body, dark ones too.
    """

    offset: Tensor
    scale: Tensor
    relative_noise: Tensor
    rotation: Tensor | None
    threshold: Tensor
    bright: Tensor
    interior: Tensor

    @property
    def body(self) -> Tensor:
        """1 for cells of the body and 0 for the background."""
        return self.bright.maximum(self.interior)

    def outline(self, clean: Tensor) -> Tensor:
        """`body` for each pixel, `(N, 1, H, W)`. Its edge follows the framed target, `clean` of noise."""
        near_tissue, interior = from_coarse(torch.cat([3 * self.bright, self.interior], 1), clean).split(1, 1)
        level = magnitude(clean) if self.rotation is not None else clean
        return torch.maximum(_ramp(level / self.threshold, 0.75, 1.25) * near_tissue.clamp(max=1), interior)

    def __call__(self, images: Tensor) -> Tensor:
        """`images` with the background at 0 and bright tissue near 1. One frame for a pair keeps errors of gain."""
        gain = 1 / _nonzero(self.scale)
        return (images - self.offset) * gain if self.rotation is None else multiply(images, self.rotation * gain)


class Levels(NamedTuple):
    """Robust statistics of each image, `(N, 1, 1, 1)` and in its own units, and the image's `cells` above `offset`."""

    offset: Tensor
    background: Tensor
    tissue: Tensor
    peak: Tensor
    noise: Tensor
    cells: Tensor


def _nonzero(scale: Tensor) -> Tensor:
    return torch.where(scale == 0, 1, scale)


def _ramp(values: Tensor, start: float, end: float) -> Tensor:
    return ((values - start) / (end - start)).clamp(0, 1)


def measure(images: Tensor) -> Levels:
    """The levels of each image by itself."""
    is_complex = images.shape[1] == 2
    lowest = torch.zeros_like(images[:, :1, :1, :1]) if is_complex else images.amin((1, 2, 3), keepdim=True)
    level = magnitude(images) if is_complex else images - lowest
    noise = noise_deviation(level[:, 0], lag=2).view(-1, 1, 1, 1)

    # 1. A cell counts by its darkest quarter, which no hot pixel or thin vessel reaches.
    quarters = nn.functional.avg_pool2d(level, 2, ceil_mode=True)
    robust = blur(-nn.functional.max_pool2d(-quarters, 2, ceil_mode=True), 1.0)
    ordered = robust[:, :, ::2, ::2].flatten(1).sort().values
    last = ordered.shape[1] - 1
    # Indexing, or a place that is rounded from a float, would make torch.compile start again for every size.
    darkest, brightest = (ordered.narrow(1, share * last // 1000, 1) for share in (_DARKEST, _BRIGHTEST))

    # 2. Tissue is what lies above the mean, however little of the image it fills.
    capped = ordered.minimum(brightest)
    n_tissue = (ordered > capped.mean(1, keepdim=True)).sum(1, keepdim=True)
    tissue = ordered.gather(1, last - ((1 - _TISSUE_QUANTILE) * n_tissue).long()).view(-1, 1, 1, 1)

    # 3. A complex image's black is 0, so only noise lifts its background. A real image may have any offset.
    darkest = darkest.view(-1, 1, 1, 1)
    black = torch.zeros_like(darkest) if is_complex else darkest
    background = darkest.minimum(_NOISE_FLOOR * noise) if is_complex else darkest
    peak = level.amax((1, 2, 3), keepdim=True)
    cells = nn.functional.avg_pool2d(quarters, 2, ceil_mode=True)
    return Levels(lowest + black, background - black, tissue - black, peak - black, noise, cells - black)


def _pooled(values: Tensor, n_slices: int) -> Tensor:
    """The greatest value in each volume, for each of its slices."""
    return values.view(-1, n_slices).amax(1, keepdim=True).expand(-1, n_slices).reshape(values.shape)


def presence(levels: Levels, n_slices: int = 1) -> Tensor:
    """From 0 for a volume of noise alone, or an empty one, to 1 for one with tissue."""
    contrast, noise = _pooled(levels.tissue - levels.background, n_slices), _pooled(levels.noise, n_slices)
    return torch.where(
        noise > 0, _ramp(contrast / _nonzero(noise), _NO_TISSUE, _PLAIN_TISSUE), (contrast > 0).to(noise)
    )


def scale_of(levels: Levels, ranges: Tensor, n_slices: int = 1) -> Tensor:
    """One scale for every `n_slices` images. `ranges` are their volumes' peaks, or 0 where those are not known."""
    tissue, peak, noise = (_pooled(values, n_slices) for values in (levels.tissue, levels.peak, levels.noise))
    # A hot pixel raises the range and the peak alike, so their ratio leaves the scale alone.
    dimming = (ranges / (_RANGE_SLACK * _nonzero(peak))).clamp(min=1)
    without_tissue = torch.where(ranges > 0, ranges / 2, peak.maximum(NOISE_SCALE * noise))
    return torch.lerp(without_tissue, tissue * dimming, presence(levels, n_slices))


def _rotation(targets: Tensor, peak: Tensor) -> Tensor:
    """`phase_correction`, found on cells since it is smooth."""
    cells = nn.functional.avg_pool2d(targets, CELL, ceil_mode=True) / _nonzero(peak)
    rotation = from_coarse(phase_correction(cells, PHASE_SIGMA / CELL).contiguous(), targets)
    return rotation * (rotation.square().sum(1, keepdim=True) + 1e-12).rsqrt()


def _dilated(cells: Tensor, radius: int) -> Tensor:
    """The greatest value within `radius` cells, for those that are at least that far from the border."""
    return cells.unfold(2, 2 * radius + 1, 1).amax(4).unfold(3, 2 * radius + 1, 1).amax(4)


def _interior(bright: Tensor) -> Tensor:
    """A morphological closing that shrinks by one cell more than it grows, so that it adds no margin."""
    grown = _dilated(nn.functional.pad(bright, [2 * _GAP + 1] * 4), _GAP)
    return -_dilated(-grown, _GAP + 1)


def frame_of(targets: Tensor, levels: Levels | None = None, scale: Tensor | None = None) -> Frame:
    """The frame of `targets`. By default each has its own `levels` and `scale`."""
    levels = measure(targets) if levels is None else levels
    scale = scale_of(levels, torch.zeros_like(levels.peak)) if scale is None else scale
    rotation = _rotation(targets, levels.peak) if targets.shape[1] == 2 else None
    noise, background, cells = (own / _nonzero(scale) for own in (levels.noise, levels.background, levels.cells))
    threshold = background + _BODY_LEVEL + _BODY_DEVIATIONS * noise
    bright = _ramp((cells - background) / (threshold - background), 0.75, 1.25)
    return Frame(levels.offset, scale, noise, rotation, threshold, bright, _interior(bright))


def body_mask(volume: Tensor) -> Tensor:
    """Which pixels `(slices, H, W)` of one volume's channels lie inside the body."""
    levels = measure(volume)
    level = magnitude(volume) if volume.shape[1] == 2 else volume
    frame = frame_of(level, levels, scale_of(levels, torch.zeros_like(levels.peak), len(volume)))
    return frame.outline(blur(frame(level), 1.0))[:, 0] > 0.5
