"""From a prediction and its target to the two images whose features are compared.

Both get the target's frame, since framing each by itself would hide errors of gain and phase. The target's grain is
taken out. Outside the body, and outside the mask, the prediction gives way to the target, so that what should not
count is no difference at all.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from mrifeat._core.errors import InputError
from mrifeat.encoder.grain import GrainFilter
from mrifeat.images.filters import magnitude, noise_deviation
from mrifeat.images.frame import CELL, NOISE_SCALE, Levels, frame_of, measure, presence, scale_of
from mrifeat.loss.layout import Pair

# Rectified features take any texture for some likeness to a lost one. Over this small a step they are nearly linear,
# so the metric is quadratic in the error, and independent grain can only add to it.
PROBE = 0.1

_FAINT_ARTEFACT = 0.06  # of the scale: a smoothed error in the background that counts half
_LEAK = 0.03  # the share of any fainter error that counts, so that every pixel has a gradient
_LENT_NOISE_SCALE = 3 * NOISE_SCALE  # against exact zeros, the mean of a noise's magnitude is an error too
_MIN_AREA = 0.25  # a smaller body is not weighted up any further
_RANGE_TOO_SMALL, _RANGE_TOO_LARGE = 1 / 20, 500  # of the tissue's level, and of the peak


class Slices(NamedTuple):
    """A `Pair`'s slices with what their volumes decide, all with the same first axis."""

    prediction: Tensor
    target: Tensor
    mask: Tensor | None
    levels: Levels
    scale: Tensor

    def narrowed(self, rows: slice, prediction: Tensor) -> "Slices":
        """Some of the slices. Their `prediction` is given, since indexing it would cost a gradient of the whole."""
        mask = None if self.mask is None else self.mask[rows]
        return Slices(
            prediction, self.target[rows], mask, Levels(*(own[rows] for own in self.levels)), self.scale[rows]
        )


class Aligned(NamedTuple):
    """Two images `(N, C, H, W)` in one frame, and the share `(N,)` of each that is body and that is in the mask."""

    prediction: Tensor
    target: Tensor
    body_share: Tensor
    mask_share: Tensor


def counted_area(body_share: Tensor, mask_share: Tensor) -> Tensor:
    """What a mean over the image is divided by, so that background and what is masked out do not dilute it."""
    return torch.where(mask_share > 0, body_share.maximum(_MIN_AREA * mask_share), 1)


def _above_black(ranges: Tensor, levels: Levels) -> Tensor:
    """The range of an image with an offset may be its maximum or its width."""
    return torch.where(ranges > levels.offset, ranges - levels.offset.clamp(min=0), ranges)


def check_ranges(ranges: Tensor, levels: Levels) -> None:
    """Refuse ranges that cannot be the targets' peaks. This reads values back, where there are any to read."""
    has_tissue, given = presence(levels) == 1, ranges > 0
    invalid = ~(ranges >= 0) | ranges.isinf()
    too_small = has_tissue & given & (ranges < _RANGE_TOO_SMALL * levels.tissue)
    too_large = has_tissue & (_above_black(ranges, levels) > _RANGE_TOO_LARGE * levels.peak.max())
    wrong = (invalid | too_small | too_large).flatten()
    try:
        if not wrong.any():
            return
    except RuntimeError:  # under vmap, and on the meta device, tensors have no values
        return
    first = int(wrong.int().argmax())
    raise InputError(
        f"got data_range={float(ranges[first]):.3g} for a target that spans {float(levels.peak[first]):.3g}: pass the "
        "volume's peak in the images' own units, after any normalisation, or leave it out"
    )


def with_scale(pair: Pair, ranges: Tensor, *, check: bool) -> Slices:
    """Find each volume's scale. An invalid range that is not checked gives NaN."""
    levels, prediction = measure(pair.target), pair.prediction
    if check:
        check_ranges(ranges, levels)
    if pair.mask is not None:
        prediction = torch.where(pair.mask > 0, prediction, pair.target)
    scale = scale_of(levels, _above_black(ranges, levels), pair.n_slices)

    # An empty target with no range has no scale. The error lends one, by which noise is next to nothing and invented
    # anatomy is not. A gradient has no right length then, so there is none.
    error = prediction.detach() - pair.target
    error = magnitude(error) if error.shape[1] == 2 else error.abs()
    lent = error.amax((1, 2, 3)) + _LENT_NOISE_SCALE * noise_deviation(error[:, 0], lag=CELL)
    real_part = torch.arange(prediction.shape[1], device=error.device).view(-1, 1, 1) == 0
    prediction = torch.where(scale > 0, prediction, pair.target + error * real_part)
    scale = torch.where(scale > 0, scale, lent.view_as(scale))
    valid = (ranges >= 0) & ranges.isfinite()
    return Slices(prediction, pair.target, pair.mask, levels, torch.where(valid, scale, torch.nan))


def _smoothed(images: Tensor) -> Tensor:
    """The 3×3 binomial filter, which leaves white noise 3/8 of its deviation and ringing half of its height."""
    padded = nn.functional.pad(images, (1, 1, 1, 1))
    rows = padded[:, :, 1:] + padded[:, :, :-1]
    rows = rows[:, :, 1:] + rows[:, :, :-1]
    columns = rows[..., 1:] + rows[..., :-1]
    return (columns[..., 1:] + columns[..., :-1]) / 16


def _faintness(error: Tensor, threshold: Tensor) -> Tensor:
    return (1 + (error / threshold).square().square()).reciprocal()


def _artefacts(error: Tensor, background: Tensor, threshold: Tensor) -> Tensor:
    """The part of an error that would show in the `background`: ghosts and ringing, but not grain."""
    smooth = unusual = least = _smoothed(error * background)
    if error.shape[1] == 1:
        # A magnitude's grain has a mean, the noise floor. Bright artefacts are no part of it, and it fades under them.
        quiet = background * _faintness(smooth, threshold)
        floor = (smooth * quiet).sum((2, 3), keepdim=True) / (quiet.sum((2, 3), keepdim=True) + 1)
        unusual = smooth - floor * background
        least = unusual.abs().minimum(smooth.abs())
    return torch.lerp(smooth, _LEAK * unusual, _faintness(least, threshold))


def align(slices: Slices, grain: GrainFilter, *, judging: bool) -> Aligned:
    """Frame both images, and take the grain out of the target.

    For training, the error is from that clean target. For `judging`, it is from the target as given, less what could be
    grain, and it is scaled down by `PROBE`.
    """
    frame = frame_of(slices.target, slices.levels, slices.scale)
    prediction, grainy = frame(slices.prediction), frame(slices.target)
    target, reading = grain(grainy, frame.body)
    error = grain.beyond_grain(prediction - grainy, reading) if judging else prediction - target

    body = frame.outline(target)
    error = torch.addcmul(_artefacts(error, 1 - body, _FAINT_ARTEFACT + frame.relative_noise / 2), error, body)
    if slices.mask is None:
        shares = body.mean((1, 2, 3)), body.new_ones(len(body))
    else:
        # The distance is about quadratic in the error, so the root makes a mask's values weights.
        error = error * slices.mask.sqrt()
        shares = (body * slices.mask).mean((1, 2, 3)), slices.mask.mean((1, 2, 3))
    return Aligned(torch.add(target, error, alpha=PROBE if judging else 1), target, *shares)
