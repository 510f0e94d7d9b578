"""Judging every set's reconstruction of one volume."""

import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, NamedTuple

import torch
from scipy import ndimage
from torch import Tensor

from mrifeat._core.errors import require
from mrifeat._core.kinds import suffix_of
from mrifeat.images.filters import blur
from mrifeat.images.metrics import Span, slice_sums, span_of
from mrifeat.images.tissue import body_mask
from mrifeat.loss.metric import FeatureDistance
from mrifeat.scans.formats.fastmri import dataset_names
from mrifeat.scans.formats.readers import known_as
from mrifeat.scans.geometry import Reorientation
from mrifeat.scans.options import ReadOptions
from mrifeat.scans.scan import ScanError, ScanFile, reading
from mrifeat.scoring.fidelity import fidelity
from mrifeat.scoring.mismatch import Fit, check_plausible, check_scale, cropped, fitted, likeliest_order
from mrifeat.scoring.reading import (
    Given,
    Stack,
    aligned,
    is_crosswise,
    open_target,
    read_map,
    read_prediction,
    read_target,
)
from mrifeat.scoring.spots import Spot, peaks_of

logger = logging.getLogger(__name__)

_COIL_PHASE_SIGMA = 12.0  # pixels. Coil sensitivities are smoother than this, and anatomy's phase is not.
_N_LISTED = 3


@dataclass(frozen=True)
class VolumeScore:
    """One reconstructed volume's results.

    Attributes:
        prediction: its file, its folder if it is a series, or a name for an array.
        target: the same for what it is judged by.
        subject: the target's.
        metrics: of the whole volume, by name.
        slices: the same for each slice.
        candidates: the peaks of each slice's map of spots, the highest first.
        data_range: the values that were taken for black and for white.
        factor: the magnitude of what it was multiplied by, if its scale was matched.
        offset: what was then added to it, if that was needed.
    """

    prediction: Path
    target: Path
    subject: str
    metrics: dict[str, float]
    slices: list[dict[str, float]]
    candidates: list[list[Spot]]
    data_range: tuple[float, float]
    factor: float | None = None
    offset: float | None = None

    @property
    def peaks(self) -> list[Spot]:
        """Each slice's worst spot."""
        return [peaks[0] if peaks else Spot(index, 0, 0, 0.0) for index, peaks in enumerate(self.candidates)]

    @property
    def spots(self) -> list[Spot]:
        """Every flagged spot, and at least the three worst, the worst first."""
        ordered = sorted((spot for peaks in self.candidates for spot in peaks), key=lambda spot: -spot.score)
        return [spot for rank, spot in enumerate(ordered) if spot.flagged or rank < _N_LISTED]


@dataclass(frozen=True)
class Volume:
    """Where one volume's target, reconstructions and mask are."""

    name: Path
    target: Given
    predictions: dict[str, Given]
    mask: Given | Literal["body"] | None = None
    subject: str | None = None
    has_titles: bool = True  # the sets' names are the user's own, and no paths


class Images(NamedTuple):
    """A volume's images `(slices, H, W)` as they are compared: on one grid and scale, and all complex or all real.

    Outside the mask each pixel repeats the nearest inside it, so that no window sees what was there.
    """

    target: Tensor
    predictions: dict[str, Tensor]
    fits: dict[str, Fit]
    mask: Tensor | None
    span: Span
    subject: str
    upright: Reorientation


@contextmanager
def _naming(given: Given, label: str) -> Iterator[None]:
    with reading(known_as(given) if isinstance(given, Path) else Path(label)):
        yield


def _in_phase_with(target: Tensor, prediction: Tensor) -> Tensor:
    """The prediction without the smooth part of its difference in phase."""
    difference = prediction.sgn() * target.conj()
    smooth = torch.complex(blur(difference.real, _COIL_PHASE_SIGMA), blur(difference.imag, _COIL_PHASE_SIGMA))
    return prediction * torch.where(smooth == 0, 1, smooth.sgn().conj())


def _nearest_inside(mask: Tensor) -> Tensor:
    """For each pixel, the flat index of the nearest in its slice's mask."""
    indices = torch.arange(mask.numel()).view(mask.shape)
    for nearest, inside in zip(indices, mask.numpy(), strict=True):
        if inside.any():
            rows, columns = ndimage.distance_transform_edt(~inside, return_distances=False, return_indices=True)
            nearest.copy_(torch.from_numpy(nearest.numpy()[rows, columns]))
    return indices


@dataclass(frozen=True, kw_only=True)
class Judge:
    """How volumes are read and measured. `score` describes the settings. Each of the `notes` is logged once."""

    distance: FeatureDistance
    options: ReadOptions
    prediction_options: ReadOptions | None
    match_scale: bool
    data_range: Span | None
    as_is: bool
    device: torch.device
    notes: list[str] = field(default_factory=list)

    def note(self, text: str) -> None:
        """Tell the user, once."""
        if text not in self.notes:
            self.notes.append(text)
            logger.info(text)

    def _options_for(self, prediction: Given, target: Given) -> ReadOptions:
        """What the user says of the targets holds for predictions of their format too, but for `reconstruction`."""
        if self.prediction_options or not (isinstance(prediction, Path) and isinstance(target, Path)):
            return self.prediction_options or ReadOptions()
        is_alike = suffix_of(prediction) == suffix_of(target) and "reconstruction" not in dataset_names(prediction)
        return self.options if is_alike else ReadOptions()

    def _mask(self, volume: Volume, target: Stack) -> Tensor | None:
        """Where the target is NaN, as masked volumes are saved, nothing can be judged."""
        is_known = ~target.images.isnan()
        if volume.mask is None:
            return None if is_known.all() else is_known
        if isinstance(volume.mask, str):
            return body_mask(target.images.where(is_known, 0)) & is_known
        return (read_map(volume.mask, target, as_is=self.as_is) != 0) & is_known

    def _on_grid(self, stack: Stack, target: Stack, mask: Tensor | None) -> Tensor:
        """A prediction in its target's shape, and 0 outside the mask."""
        placed = None if self.as_is else aligned(stack, target)
        if placed is None and is_crosswise(stack, target) and not self.as_is:
            self.note("A NIfTI prediction with no geometry is taken in the voxel order that fits its target best.")
            placed = likeliest_order(stack.images, target.images)
        images = stack.images if placed is None else placed
        images = images.abs() if images.is_complex() and not target.images.is_complex() else images
        if not self.as_is:
            check_plausible(images, target.images, mask)
        prediction = cropped(images, target.images)
        if prediction.shape != images.shape:
            self.note("Predictions with a larger field of view are cropped to their target's centre.")
        prediction = prediction if mask is None else prediction.where(mask, 0)
        require(prediction.isfinite().all(), "has NaN or infinite values: make it again")
        return prediction

    def read(self, volume: Volume) -> Images:
        """Read a volume, and refuse any reconstruction that cannot be compared with it."""
        opened, stacks = open_target(volume.target, self.options), {}
        scan = opened if isinstance(opened, ScanFile) else None
        for name, given in volume.predictions.items():
            with _naming(given, f"{name}'s {volume.name}"):
                stacks[name] = read_prediction(given, self._options_for(given, volume.target), scan)
        all_complex = all(stack.images.is_complex() for stack in stacks.values())
        target = read_target(opened, with_phase=all_complex)
        if not (all_complex and target.images.is_complex()):
            self.note(
                f"Only magnitudes are compared where {'a target' if all_complex else 'a prediction'} has no phase."
            )
            target = target._replace(images=target.images.abs()) if target.images.is_complex() else target

        mask = self._mask(volume, target)
        with _naming(volume.target, f"the target's {volume.name}"):
            require(mask is None or mask.any(), "has an empty mask: check --mask (mask=), which marks all but zeros")
            wanted = target.images if mask is None else target.images.where(mask, 0)
            require(wanted.isfinite().all() and wanted.any(), "is all zeros, or has infinite values")

        def inside(images: Tensor) -> Tensor:
            return images if mask is None else images[mask][None]

        predictions = {}
        for name, stack in stacks.items():
            with _naming(volume.predictions[name], f"{name}'s {volume.name}"):
                predictions[name] = self._on_grid(stack, target._replace(images=wanted), mask)
                if wanted.is_complex() and scan and scan.n_coils > 1:
                    self.note("A multi-coil scan's smooth phase is arbitrary, so only local errors of phase count.")
                    predictions[name] = _in_phase_with(wanted, predictions[name])
                if not (self.match_scale or self.as_is):
                    check_scale(inside(predictions[name]), inside(wanted))
        fits = (
            fitted({name: inside(prediction) for name, prediction in predictions.items()}, inside(wanted))
            if self.match_scale
            else {}
        )
        for name, fit in fits.items():
            self.note("Each prediction is multiplied by the one factor that fits its target best.")
            predictions[name] = fit.factor * predictions[name] + (fit.offset or 0)

        span = self.data_range or span_of(inside(wanted))
        if mask is not None:
            nearest, has_mask = _nearest_inside(mask), mask.any((1, 2), keepdim=True)
            wanted, *filled = (
                images.take(nearest).where(has_mask, span.low) for images in (wanted, *predictions.values())
            )
            predictions = dict(zip(predictions, filled, strict=True))
        own_name = str(volume.name.resolve() if isinstance(volume.target, Path) else volume.name)
        subject = volume.subject or target.subject or own_name
        return Images(wanted, predictions, fits, mask, span, subject, Reorientation.upright(target.affine))

    def measured(self, name: str, images: Images) -> tuple[Tensor, Tensor]:
        """A set's distance for each slice, and its signed map of spots."""
        prediction, target = (volume.to(self.device) for volume in (images.predictions[name], images.target))
        distances, spots = self.distance.of_volume(prediction, target, images.mask, self.data_range)
        return distances.cpu(), spots.cpu()

    def score(self, volume: Volume) -> dict[str, VolumeScore]:
        """Each set's results on a volume."""
        images, results = self.read(volume), {}
        for name, prediction in images.predictions.items():
            sums = slice_sums(prediction, images.target, images.mask, images.span)
            distances, spots = self.measured(name, images)
            if images.mask is not None:  # a mean over the mask alone, which empty slices do not dilute
                distances = distances / images.mask.float().mean((1, 2))
            by_slice = fidelity(prediction, images.target, images.mask, images.span)
            metrics = {"distance": float((distances * sums.n_pixels).nansum() / sums.n_pixels.sum()), **sums.metrics()}
            metrics |= {metric: float(values.nanmean()) for metric, values in by_slice.items()}
            slices = [
                {"distance": distance, **sums.metrics(slice(n, n + 1))} | {k: float(v[n]) for k, v in by_slice.items()}
                for n, distance in enumerate(distances.tolist())
            ]
            given, fit = volume.predictions[name], images.fits.get(name)
            file = known_as(given) if isinstance(given, Path) else volume.name
            if undefined := [metric for metric, value in metrics.items() if math.isnan(value)]:
                raise ScanError(file, f"has no {undefined[0]}, as its target or mask holds too little")
            peaks = [peaks_of(scores, index) for index, scores in enumerate(spots)]
            result = VolumeScore(file, volume.name, images.subject, metrics, slices, peaks, images.span)
            results[name] = replace(result, factor=abs(fit.factor), offset=fit.offset) if fit else result
        return results
