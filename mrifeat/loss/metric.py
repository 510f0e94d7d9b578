"""`FeatureDistance`, the module that judges images."""

from typing import Any

import torch
from torch import Tensor

from mrifeat._core.devices import full_precision, sent
from mrifeat._core.errors import require
from mrifeat._core.paths import PathLike
from mrifeat.encoder.model import Encoder
from mrifeat.images.filters import blur, magnitude, to_channels
from mrifeat.images.tissue import body_mask
from mrifeat.loss.base import Compared, Comparison, Reduction
from mrifeat.loss.chunks import pieces
from mrifeat.loss.dense import unit
from mrifeat.loss.layout import MIN_SIZE, Image, Layout, Pair
from mrifeat.loss.normalisation import Range, gain_for, range_of
from mrifeat.loss.ranges import DataRange
from mrifeat.loss.spots import spot_map

# These were tuned on the agreement with other metrics in `benchmarks/rankings.py`, on brains and knees.
_TOLERANCE = 2.0  # deviations of the reference's noise: a larger error is no noise, wherever it lies
_NOISE_FORGIVEN = 0.5  # the rest makes any further noise cost something
_FLOOR, _FLOOR_SMOOTHING = 6.0, 2.0  # in those deviations, the highest noise floor of a few coils; and in pixels
_BANDS, _WINDOW = (1.0, 2.0, 4.0), 6.0  # the Gaussians that part the scales of detail, and that say what is local
_NO_DETAIL = 1e-4  # the power in a band below which there is nothing to lose
_SHADING, _SHADING_FORGIVEN = 8.0, 0.5  # an error smoother than this Gaussian is hard to see, and counts half
_SATURATION = 0.2  # of the distance for added structure, so that noise which leaves an image readable beats a blank


def _lost_detail(reference: Tensor, error: Tensor) -> Tensor:
    """The part of `error` that takes the reference's own detail away, by a local regression in each band.

    Noise is independent of the reference, so unlike any rectified feature this cannot take it for lost texture.
    """
    lost = torch.zeros_like(error)
    for sigma in _BANDS:
        coarser, coarser_error = blur(reference, sigma), blur(error, sigma)
        detail, change = reference - coarser, error - coarser_error
        covariance, power = (blur((detail * band).sum(1, keepdim=True), _WINDOW) for band in (change, detail))
        lost = lost + detail * (covariance / (power + _NO_DETAIL)).clamp(-1, 0)
        reference, error = coarser, coarser_error
    return lost


class FeatureDistance(Comparison):
    """A phase-aware feature distance for judging a prediction against a reference. It is 0 for equal images.

    The error is forgiven what could be the reference's noise. The rest is split into lost detail and added structure,
    and each is measured by how far it moves the denoised reference's features, so imitating noise earns nothing. It
    takes the same inputs as `PerceptualLoss`, but with no `data_range` each image or volume has its own.

    Args:
        encoder: an encoder, its file or its run's folder, whose features to compare. None takes the shipped ones.
        layout: as for `PerceptualLoss`.
        reduction: over the images. By default each keeps its own value.
        settings: `PerceptualLoss`'s other arguments. A `slice_share` takes the same planes in every call.
    """

    _is_metric = True

    def __init__(
        self,
        encoder: Encoder | PathLike | None = None,
        layout: Layout = None,
        reduction: Reduction = "none",
        **settings: Any,
    ) -> None:
        super().__init__(encoder, layout, reduction, **settings)

    def _range_of(self, pair: Pair) -> Range:
        """A score must not depend on its batch. What is invented in an empty reference is seen at its own range."""
        low, width = range_of(pair.target, pair.n_slices)
        error = (pair.prediction.detach() - pair.target).nan_to_num(0, 0, 0)
        invented = magnitude(error) if error.shape[1] == 2 else error.abs()
        peaks = invented.reshape(-1, pair.n_slices * invented[0].numel()).amax(1).repeat_interleave(pair.n_slices)
        return Range(low, torch.where(torch.as_tensor(width) == 0, peaks.view(-1, 1, 1, 1), width))

    def _denoised(self, prediction: Tensor, target: Tensor) -> Compared:
        denoiser, error = self._denoisers[target.shape[1] - 1], prediction - target
        reference, noise = denoiser.split(target)
        limit = _TOLERANCE * noise.variance.sqrt()
        forgiven = noise.shares * limit * torch.tanh(denoiser.coefficients(error) / limit)
        error = error - _NOISE_FORGIVEN * denoiser.image_of(forgiven, error)
        if target.shape[1] == 1:  # noise lifts a dark magnitude, and a prediction that lacks this floor is not wrong
            floor = _FLOOR * (target - reference).square().mean((2, 3), keepdim=True).sqrt() + 1e-4
            is_dark = 1 / (1 + (reference / floor) ** 8)
            error = error - is_dark * blur(error, _FLOOR_SMOOTHING).clamp(max=0).maximum(-floor)
        return Compared(reference + error, reference)

    def _coarse(self, prediction: Tensor, target: Tensor) -> Tensor:
        lost = _lost_detail(target, prediction - target)
        added = prediction - target - lost
        added = added - _SHADING_FORGIVEN * blur(added, _SHADING)
        wanted = unit(self._distance.features(target))
        of_lost, of_added = (
            (unit(self._distance.features(target + part)) - wanted).square().sum(3)[:, None] for part in (lost, added)
        )
        return of_lost + of_added / (1 + of_added / _SATURATION)

    @torch.no_grad()
    def spots(
        self, prediction: Image, target: Image, data_range: DataRange = None, mask: Image | None = None
    ) -> Tensor:
        """Show where structure was lost or invented, among a reconstruction's ordinary errors.

        Args:
            prediction: as for a call. Only its magnitude counts.
            target: as for a call.
            data_range: as for a call.
            mask: where to look. By default everywhere.

        Returns:
            A map of the images' shape: the local change of structure, in multiples of the error that is usual for such
            a place in that slice. How high ordinary errors reach depends on the method, which `score` allows for.
        """
        pair, spanned = self._read(prediction, target, data_range, mask)
        return pair.as_given(self._spots(pair, spanned).abs())

    @torch.no_grad()
    def with_spots(
        self, prediction: Image, target: Image, data_range: DataRange = None, mask: Image | None = None
    ) -> tuple[Tensor, Tensor]:
        """Do the work of a call and of `spots` together.

        Args:
            prediction: as for a call.
            target: as for a call.
            data_range: as for a call.
            mask: as for a call.

        Returns:
            What each of the two gives.
        """
        pair, spanned = self._read(prediction, target, data_range, mask)
        return self._value(pair, spanned), pair.as_given(self._spots(pair, spanned).abs())

    @torch.no_grad()
    def of_volume(
        self, prediction: Tensor, target: Tensor, mask: Tensor | None, data_range: tuple[float, float] | None
    ) -> tuple[Tensor, Tensor]:
        """`with_spots` for one volume whose axes are known, so that none is guessed.

        Args:
            prediction: real or complex `(slices, H, W)`.
            target: the same.
            mask: booleans of that shape. Nothing outside it counts, even towards the usual error.
            data_range: black and white. By default the target's.

        Returns:
            Each slice's distance, and the spots: positive where the prediction has the extra signal.
        """
        require(min(target.shape[1:]) >= MIN_SIZE, f"got images of {tuple(target.shape[1:])}: the least is 32×32")
        first, second = (
            to_channels(images) if images.is_complex() else images[:, None] for images in (prediction, target)
        )
        inside = None if mask is None else sent(mask, target.device)[:, None]
        weights = None if inside is None else inside.to(first.dtype)
        pair = Pair(first, second, weights, (1, len(target)), spatial_dims=2, slices_last=False, complex_axis=None)
        spanned = Range(data_range[0], data_range[1] - data_range[0]) if data_range else self._range_of(pair)
        masked = pair if inside is None else pair._replace(prediction=first.where(inside, torch.nan))
        return self._value(pair, spanned)[0], self._spots(masked, spanned)[:, 0]

    def _spots(self, pair: Pair, data_range: Range) -> Tensor:
        maps, gain = [], gain_for(data_range.width)
        with full_precision(pair.target.device):
            first, second = (magnitude(images) if images.shape[1] == 2 else images for images in pair[:2])
            body = torch.cat([body_mask(volume[:, 0]) for volume in second.split(pair.n_slices)])[:, None]
            first, second = ((images - data_range.low) * gain for images in (first, second))
            for rows, prediction in pieces(first, self._most(first)):
                maps.append(spot_map(prediction, second[rows], body[rows]))
        return torch.cat(maps) if pair.mask is None else torch.cat(maps) * (pair.mask > 0)
