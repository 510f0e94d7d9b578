"""What `PerceptualLoss` and `FeatureDistance` share: nearly everything."""

import math
import random
from dataclasses import dataclass
from typing import ClassVar, Literal

import torch
from torch import Tensor, nn

from mrifeat._core.devices import full_precision
from mrifeat._core.errors import require
from mrifeat._core.paths import PathLike
from mrifeat._core.storage import digest
from mrifeat.encoder.folding import frozen
from mrifeat.encoder.grain import GrainFilter
from mrifeat.encoder.model import Encoder, as_encoder, filter_of
from mrifeat.loss.alignment import PROBE, Aligned, Slices, align, counted_area, with_scale
from mrifeat.loss.chunks import each_value, images_within, pieces
from mrifeat.loss.distances import DenseDistance, PatchDistance
from mrifeat.loss.layout import DataRange, Image, Layout, Pair, as_pair, as_ranges

Reduction = Literal["mean", "sum", "none"]
Mode = Literal["dense", "patch"]

_PLANE_AXES = (1, 3, 4)  # of volumes (V, D, C, H, W)
_GOLDEN = (math.sqrt(5) - 1) / 2  # successive multiples of it spread most evenly over 0 to 1


@dataclass(frozen=True)
class _Networks:
    """Not a module, so that nothing that a parent does to its children reaches them."""

    grain: GrainFilter
    distance: DenseDistance | PatchDistance


def _across(volumes: Tensor, axis: int) -> Tensor:
    """The planes across `axis` of volumes `(V, D, C, H, W)`, as `(V, planes, C, rows, columns)`."""
    return volumes if axis == 1 else volumes.transpose(1, 2).movedim(axis, 1)


class Comparison(nn.Module):
    """A feature distance between a prediction and its target. Its subclasses document the arguments."""

    _judging: ClassVar[bool]

    def __init__(
        self,
        encoder: Encoder | PathLike | None = None,
        layout: Layout = None,
        reduction: Reduction = "mean",
        *,
        spatial_dims: Literal[2, 3] = 2,
        slice_share: float = 1.0,
        seed: int = 0,
        mode: Mode = "dense",
        chunk_size: int | None = None,
        weights: PathLike | None = None,
    ) -> None:
        super().__init__()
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

        encoder = None if encoder is None else as_encoder(encoder)
        grain = filter_of(encoder)
        settings: list[object] = [mode, layout, reduction, spatial_dims, slice_share, self._judging]
        if mode == "patch":
            encoder = encoder or Encoder.pretrained(weights=weights)
            self._networks = _Networks(frozen(grain), PatchDistance(encoder))
            settings.append(encoder.fingerprint())
        else:
            self._networks = _Networks(frozen(grain), dense := DenseDistance())
            settings.append(digest(dense.features.weights))
        self.fingerprint = digest(grain.state_dict(), settings)
        self._sampling_phase = random.Random(seed).random()
        self._has_checked_ranges = False

    def extra_repr(self) -> str:
        """The settings, and a fingerprint of them and the weights."""
        names = ("mode", "layout", "reduction", "spatial_dims", "slice_share")
        return ", ".join([*(f"{name}={getattr(self, name)!r}" for name in names), f"fingerprint={self.fingerprint}"])

    def forward(
        self, prediction: Image, target: Image, data_range: DataRange = None, mask: Image | None = None
    ) -> Tensor:
        """Compare the images.

        Args:
            prediction: complex `(..., H, W)`, real `(..., H, W, 2)` or real `(..., H, W)`, in any units. Only it gets
                a gradient.
            target: the same shape, kind and units.
            data_range: the volume's peak magnitude, one number or `(B,)`. It matters only for slices that show little
                or no tissue.
            mask: the region that counts: booleans, or weights from 0 to 1, that broadcast to the images.

        Returns:
            A float32 scalar or, with `reduction="none"`, a value for each image or volume.
        """
        return self._value(*self._read(prediction, target, data_range, mask))

    def _value(self, pair: Pair, slices: Slices) -> Tensor:
        with full_precision(pair.target.device):
            if self.spatial_dims == 3:
                values = self._of_volumes(slices, pair.n_slices).reshape(pair.leading[:-1])
            else:
                values = self._of_slices(slices).reshape(pair.leading)
        if self.reduction == "none":
            return values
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
        pair, slices = self._read(prediction, target, data_range, mask)
        n_slices = pair.n_slices if self.spatial_dims == 3 else 1
        with full_precision(pair.target.device):
            volumes, wanted, area = self._volumes(slices, n_slices)
            heat, axes = torch.zeros_like(volumes[:, :, :1]), self._axes(n_slices)
            for axis in axes:
                planes, targets = _across(volumes, axis).flatten(0, 1), _across(wanted, axis).flatten(0, 1)
                maps = [self._heat(piece, targets[rows]) for rows, piece in pieces(planes, self._most(planes))]
                _across(heat, axis).add_(torch.cat(maps).unflatten(0, (len(volumes), -1)))
        return pair.as_given((heat / (len(axes) * area.view(-1, 1, 1, 1, 1))).flatten(0, 1))

    def _read(self, prediction: Image, target: Image, data_range: DataRange, mask: Image | None) -> tuple[Pair, Slices]:
        pair = as_pair(prediction, target, mask, self.layout, self.spatial_dims)
        # Reading a value back stalls an accelerator, so there only the first ranges are checked.
        check = data_range is not None and not torch.compiler.is_compiling()
        check = check and (pair.target.is_cpu or not self._has_checked_ranges)
        with full_precision(pair.target.device):
            slices = with_scale(pair, as_ranges(data_range, pair), check=check)
        if check:
            self._has_checked_ranges = True
        return pair, slices

    def _most(self, images: Tensor) -> int:
        return self.chunk_size or images_within(self._networks.distance.chunk_pixels, images)

    def _align(self, slices: Slices) -> Aligned:
        return align(slices, self._networks.grain, judging=self._judging)

    def _coarse(self, prediction: Tensor, target: Tensor) -> Tensor:
        coarse = self._networks.distance(prediction, target)
        return coarse / PROBE**2 if self._judging else coarse

    def _mean(self, prediction: Tensor, target: Tensor) -> Tensor:
        return self._coarse(prediction, target).mean((1, 2, 3))

    def _heat(self, prediction: Tensor, target: Tensor) -> Tensor:
        return self._networks.distance.spread(self._coarse(prediction, target), target)

    def _of_slices(self, slices: Slices) -> Tensor:
        def value(rows: slice, prediction: Tensor) -> Tensor:
            aligned = self._align(slices.narrowed(rows, prediction))
            return self._mean(aligned.prediction, aligned.target) / counted_area(aligned.body_share, aligned.mask_share)

        return each_value(value, slices.prediction, self._most(slices.prediction))

    def _volumes(self, slices: Slices, n_slices: int) -> tuple[Tensor, Tensor, Tensor]:
        """Aligned predictions and targets `(V, D, C, H, W)`, and each volume's counted area."""
        # Grain and phase belong to each slice, so those are aligned first and the other planes are cut afterwards.
        runs = pieces(slices.prediction, self._most(slices.prediction))
        parts = zip(*(self._align(slices.narrowed(*run)) for run in runs), strict=True)
        prediction, target, body_share, mask_share = (torch.cat(part).unflatten(0, (-1, n_slices)) for part in parts)
        return prediction, target, counted_area(body_share.mean(1), mask_share.mean(1))

    def _axes(self, n_slices: int) -> tuple[int, ...]:
        return _PLANE_AXES if n_slices > 1 else _PLANE_AXES[:1]

    def _sampled(self, planes: Tensor) -> Tensor:
        """`slice_share` of planes `(V, n, C, H, W)`, evenly spaced, as `(V × sampled, C, H, W)`."""
        if self.slice_share < 1:
            n_planes = planes.shape[1]
            count = math.ceil(self.slice_share * n_planes)
            first = int(self._sampling_phase * n_planes)
            planes = planes[:, (torch.arange(count, device=planes.device) * n_planes + first) // count]
        return planes.flatten(0, 1)

    def _of_planes(self, planes: Tensor, targets: Tensor) -> Tensor:
        return each_value(lambda rows, piece: self._mean(piece, targets[rows]), planes, self._most(planes))

    def _of_volumes(self, slices: Slices, n_slices: int) -> Tensor:
        volumes, wanted, area = self._volumes(slices, n_slices)
        by_plane = [
            self._of_planes(self._sampled(_across(volumes, axis)), self._sampled(_across(wanted, axis)))
            for axis in self._axes(n_slices)
        ]
        if not self._judging and self.slice_share < 1:  # training should meet every plane; a metric must repeat
            self._sampling_phase = (self._sampling_phase + _GOLDEN) % 1
        return torch.stack([values.view(len(volumes), -1).mean(1) for values in by_plane]).mean(0) / area
