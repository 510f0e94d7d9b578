"""What `PerceptualLoss` and `FeatureDistance` share: their settings, their inputs, volumes, and maps."""

import math
import random
from abc import ABC, abstractmethod
from typing import ClassVar, Literal, NamedTuple

import torch
from torch import Tensor, nn

from mrifeat._core.devices import full_precision
from mrifeat._core.errors import require
from mrifeat._core.paths import PathLike
from mrifeat._core.storage import digest
from mrifeat.encoder.model import Encoder, as_encoder
from mrifeat.loss.chunks import each_value, images_within, pieces
from mrifeat.loss.dense import DenseFeatures
from mrifeat.loss.distances import DenseDistance, Distance, PatchDistance
from mrifeat.loss.layout import Image, Layout, Pair, as_pair
from mrifeat.loss.migration import refuse_foreign, refuse_network_name
from mrifeat.loss.normalisation import Normalisation, Range
from mrifeat.loss.ranges import DataRange, check_not_ambiguous, for_slices, stated
from mrifeat.loss.shipped import shipped_denoiser, shipped_features, shipped_weights

Reduction = Literal["mean", "sum", "none"]
Mode = Literal["dense", "patch"]

_PLANE_AXES = (1, 3, 4)  # of volumes (V, D, C, H, W)
_GOLDEN = (math.sqrt(5) - 1) / 2  # successive multiples of it spread most evenly over 0 to 1
_MASK_POWER = 0.6  # distances grow as the error to a power of 1.6 to 2, so this makes a mask's values weights
_SHOWN = ("mode", "data_range", "denoise", "layout", "reduction", "spatial_dims", "slice_share")


class Compared(NamedTuple):
    """Two normalised images `(N, C, H, W)` whose features are compared."""

    prediction: Tensor
    target: Tensor


def _across(volumes: Tensor, axis: int) -> Tensor:
    """The planes across `axis` of volumes `(V, D, C, H, W)`, as `(V, planes, C, rows, columns)`."""
    return volumes if axis == 1 else volumes.transpose(1, 2).movedim(axis, 1)


def _of_rows(values: Tensor | float, rows: slice) -> Tensor | float:
    return values[rows] if isinstance(values, Tensor) else values


class Comparison(nn.Module, ABC):
    """A feature distance between a prediction and its target. Its subclasses document the arguments."""

    _is_metric: ClassVar[bool]

    def __init__(
        self,
        encoder: Encoder | PathLike | None = None,
        layout: Layout = None,
        reduction: Reduction = "mean",
        *,
        data_range: DataRange = None,
        denoise: bool = True,
        spatial_dims: Literal[2, 3] = 2,
        slice_share: float = 1.0,
        seed: int = 0,
        mode: Mode = "dense",
        chunk_size: int | None = None,
        weights: PathLike | None = None,
        **foreign: object,
    ) -> None:
        super().__init__()
        refuse_foreign(foreign)
        refuse_network_name(encoder)
        require(layout in (None, "channels", "real"), f"got layout={layout!r}: use 'channels', 'real' or None")
        require(reduction in ("mean", "sum", "none"), f"got reduction={reduction!r}: use 'mean', 'sum' or 'none'")
        require(spatial_dims in (2, 3), f"got spatial_dims={spatial_dims!r}: use 2 or 3")
        require(0 < slice_share <= 1, f"got slice_share={slice_share}: it must be above 0 and at most 1")
        require(
            slice_share == 1 or spatial_dims == 3, "slice_share samples the planes of a volume: pass spatial_dims=3"
        )
        require(mode in ("dense", "patch"), f"got mode={mode!r}: use 'dense' or 'patch'")
        require(chunk_size is None or chunk_size >= 1, f"got chunk_size={chunk_size}: it must be at least 1")
        require(encoder is None or weights is None, "got both an encoder and weights: give one")
        self.layout, self.reduction, self.mode, self.chunk_size = layout, reduction, mode, chunk_size
        self.spatial_dims, self.slice_share = spatial_dims, slice_share
        self.data_range, self.denoise, self._range = data_range, denoise, stated(data_range)
        require(
            self._range is None or (torch.as_tensor(self._range.width) > 0).all(),
            f"got data_range={data_range}, which has no width: pass the images' peak, or (low, high)",
        )

        # None of the networks is a child module, so nothing that a parent does to its children reaches them.
        encoder = None if encoder is None else as_encoder(encoder)
        self._distance: Distance
        if mode == "patch":
            encoder = encoder or Encoder.pretrained(weights=weights)
            self._distance = PatchDistance(encoder)
        else:
            self._distance = DenseDistance(DenseFeatures.of_trunk(encoder.trunk) if encoder else shipped_features())
        self._denoisers = shipped_denoiser(1), shipped_denoiser(2)
        settings = [
            self._is_metric,
            encoder and encoder.fingerprint(),
            *(repr(getattr(self, setting)) for setting in _SHOWN),
        ]
        self.fingerprint = digest(shipped_weights(), settings)
        self._sampling_phase = random.Random(seed).random()

    def extra_repr(self) -> str:
        """The settings, and a fingerprint of them and the weights."""
        return ", ".join([*(f"{name}={getattr(self, name)!r}" for name in _SHOWN), f"fingerprint={self.fingerprint}"])

    @abstractmethod
    def _denoised(self, prediction: Tensor, target: Tensor) -> Compared:
        """What becomes of two normalised images when the target's noise is not to count."""

    @abstractmethod
    def _coarse(self, prediction: Tensor, target: Tensor) -> Tensor:
        """A map `(N, 1, h, w)` whose mean is each image's value."""

    @abstractmethod
    def _range_of(self, pair: Pair) -> Range:
        """The range to use where the user states none."""

    def forward(
        self,
        prediction: Image,
        target: Image,
        data_range: DataRange = None,
        mask: Image | None = None,
        **foreign: object,
    ) -> Tensor:
        """Compare the images.

        Args:
            prediction: complex `(..., H, W)`, real `(..., H, W, 2)` or real `(..., H, W)`, in any units. Only it gets
                a gradient.
            target: the same shape, kind and units.
            data_range: in place of the constructor's. Its numbers may be tensors, with one for each item or channel.
            mask: the pixels that count: booleans, or weights from 0 to 1, that broadcast to the images.
            foreign: LPIPS's arguments, which are refused with what to write.

        Returns:
            A float32 scalar or, with `reduction="none"`, a value for each image or volume.
        """
        refuse_foreign(foreign)
        return self._value(*self._read(prediction, target, data_range, mask))

    def _value(self, pair: Pair, data_range: Range) -> Tensor:
        with full_precision(pair.target.device):
            values = (self._of_volumes if self.spatial_dims == 3 else self._of_slices)(pair, data_range)
        if self.reduction == "none":
            return values.reshape(pair.items)
        return values.mean() if self.reduction == "mean" else values.sum()

    @torch.no_grad()
    def map(self, prediction: Image, target: Image, data_range: DataRange = None, mask: Image | None = None) -> Tensor:
        """Show where the value comes from. To train on a region, pass `mask` to the call itself.

        Args:
            prediction: as for a call.
            target: as for a call.
            data_range: as for a call.
            mask: as for a call.

        Returns:
            A heat map of the images' shape, with no gradient, whose mean is close to each image's or volume's value.
        """
        pair, spanned = self._read(prediction, target, data_range, mask)
        with full_precision(pair.target.device):
            volumes, wanted = self._volumes(pair, spanned)
            heat, axes = torch.zeros_like(volumes[:, :, :1]), self._axes(volumes)
            for axis in axes:
                planes, targets = _across(volumes, axis).flatten(0, 1), _across(wanted, axis).flatten(0, 1)
                coarse = [self._coarse(piece, targets[rows]) for rows, piece in pieces(planes, self._most(planes))]
                _across(heat, axis).add_(self._distance.spread(torch.cat(coarse), planes).unflatten(0, (len(heat), -1)))
        return pair.as_given(heat.flatten(0, 1) / len(axes))

    def _read(self, prediction: Image, target: Image, data_range: DataRange, mask: Image | None) -> tuple[Pair, Range]:
        pair = as_pair(prediction, target, mask, self.layout, self.spatial_dims)
        check_not_ambiguous(data_range, pair)
        if given := stated(data_range) or self._range:
            return pair, for_slices(given, pair)
        return pair, self._range_of(pair)

    def _most(self, images: Tensor) -> int:
        return self.chunk_size or images_within(self._distance.chunk_pixels, images)

    def _compared(self, pair: Pair, data_range: Range, rows: slice, prediction: Tensor) -> Compared:
        """Some of the slices. Their `prediction` is given, since indexing it would cost a gradient of the whole."""
        target, mask = pair.target[rows], None if pair.mask is None else pair.mask[rows]
        if mask is not None:  # whatever lies outside, even NaN, gets no further
            prediction = prediction.where(mask > 0, target)
        normalised = Normalisation.of(target, Range(_of_rows(data_range.low, rows), _of_rows(data_range.width, rows)))
        prediction, target = normalised(prediction), normalised(target)
        if self.denoise:
            prediction, target = self._denoised(prediction, target)
        return Compared(prediction if mask is None else target.lerp(prediction, mask**_MASK_POWER), target)

    def _of_slices(self, pair: Pair, data_range: Range) -> Tensor:
        def value(rows: slice, prediction: Tensor) -> Tensor:
            return self._coarse(*self._compared(pair, data_range, rows, prediction)).mean((1, 2, 3))

        return each_value(value, pair.prediction, self._most(pair.prediction))

    def _volumes(self, pair: Pair, data_range: Range) -> Compared:
        """The compared images as volumes `(V, D, C, H, W)`, which have one slice each if `spatial_dims` is 2."""
        # Noise and phase belong to each slice, so those come first and the other planes are cut afterwards.
        runs = pieces(pair.prediction, self._most(pair.prediction))
        parts = zip(*(self._compared(pair, data_range, *run) for run in runs), strict=True)
        return Compared(*(torch.cat(part).unflatten(0, (math.prod(pair.items), -1)) for part in parts))

    def _axes(self, volumes: Tensor) -> tuple[int, ...]:
        return _PLANE_AXES if volumes.shape[1] > 1 else _PLANE_AXES[:1]

    def _sampled(self, planes: Tensor) -> Tensor:
        """`slice_share` of planes `(V, n, C, H, W)`, evenly spaced, as `(V × sampled, C, H, W)`."""
        if self.slice_share < 1:
            n_planes = planes.shape[1]
            count = math.ceil(self.slice_share * n_planes)
            first = int(self._sampling_phase * n_planes)
            planes = planes[:, (torch.arange(count, device=planes.device) * n_planes + first) // count]
        return planes.flatten(0, 1)

    def _of_planes(self, planes: Tensor, targets: Tensor) -> Tensor:
        def value(rows: slice, piece: Tensor) -> Tensor:
            return self._coarse(piece, targets[rows]).mean((1, 2, 3))

        return each_value(value, planes, self._most(planes))

    def _of_volumes(self, pair: Pair, data_range: Range) -> Tensor:
        volumes, wanted = self._volumes(pair, data_range)
        by_plane = [
            self._of_planes(self._sampled(_across(volumes, axis)), self._sampled(_across(wanted, axis)))
            for axis in self._axes(volumes)
        ]
        if not self._is_metric and self.slice_share < 1:  # training should meet every plane; a metric must repeat
            self._sampling_phase = (self._sampling_phase + _GOLDEN) % 1
        return torch.stack([values.view(len(volumes), -1).mean(1) for values in by_plane]).mean(0)
