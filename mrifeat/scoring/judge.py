"""Judging every set's reconstruction of one volume."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from mrifeat._core.errors import InputError
from mrifeat.images.filters import blur
from mrifeat.images.metrics import slice_sums
from mrifeat.loss.metric import FeatureDistance
from mrifeat.scans.options import ReadOptions
from mrifeat.scans.scan import ScanError
from mrifeat.scoring.mismatch import check_scale, fitted_factor, on_targets_grid
from mrifeat.scoring.reading import Origin, read_mask, read_prediction, read_target

logger = logging.getLogger(__name__)

_COIL_PHASE_SIGMA = 12.0  # pixels. Coil sensitivities are smoother than this, and anatomy's phase is not.
_N_SPOTS = 3


class Spot(NamedTuple):
    """Where a slice's structure differs most from its target's.

    Attributes:
        slice: its index in the volume.
        row: in the target's pixels.
        column: in the target's pixels.
        score: `FeatureDistance.spots` there: how many times the error that is usual for such a place.
    """

    slice: int
    row: int
    column: int
    score: float


@dataclass(frozen=True)
class VolumeScore:
    """One reconstructed volume's results.

    Attributes:
        prediction: its file, or a name for an array.
        target: the same for what it is judged by.
        subject: the target's.
        metrics: of the whole volume, by name.
        slices: the same for each slice.
        peaks: each slice's worst spot.
        factor: the magnitude of what it was multiplied by, if its scale was matched.
    """

    prediction: Path
    target: Path
    subject: str
    metrics: dict[str, float]
    slices: list[dict[str, float]]
    peaks: list[Spot]
    factor: float | None = None

    @property
    def spots(self) -> list[Spot]:
        """The three worst spots, each in another slice."""
        return sorted((spot for spot in self.peaks if spot.score > 0), key=lambda spot: -spot.score)[:_N_SPOTS]


@dataclass(frozen=True)
class Volume:
    """Where one volume's target, reconstructions and mask are."""

    name: Path
    target: Origin
    predictions: dict[str, Origin]
    mask: Origin | Literal["body"] | None = None
    subject: str | None = None


class Images(NamedTuple):
    """A volume's images `(slices, H, W)` as they are compared: on one grid and scale, and all complex or all real."""

    target: Tensor
    predictions: dict[str, Tensor]
    factors: dict[str, float]
    mask: Tensor | None
    subject: str


@contextmanager
def _naming(origin: Origin, label: str) -> Iterator[None]:
    try:
        yield
    except ScanError:
        raise
    except InputError as error:
        raise ScanError(origin if isinstance(origin, Path) else Path(label), str(error)) from error


def _in_phase_with(target: Tensor, prediction: Tensor) -> Tensor:
    """The prediction without the smooth part of its difference in phase."""
    difference = prediction.sgn() * target.conj() * (prediction.abs() > 0)
    smooth = torch.complex(blur(difference.real, _COIL_PHASE_SIGMA), blur(difference.imag, _COIL_PHASE_SIGMA))
    return prediction * torch.where(smooth == 0, 1, smooth.sgn().conj())


@dataclass(frozen=True)
class Judge:
    """How volumes are read and measured. Each of its `notes` is logged once."""

    distance: FeatureDistance
    options: ReadOptions
    prediction_options: ReadOptions | None
    match_scale: bool
    device: torch.device
    notes: list[str] = field(default_factory=list)

    def _note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)
            logger.info(text)

    def _options_for(self, prediction: Origin, target: Origin) -> ReadOptions:
        """What the user says of the targets holds for predictions of their format too."""
        same_format = isinstance(prediction, Path) and isinstance(target, Path) and prediction.suffix == target.suffix
        return self.prediction_options or (self.options if same_format else ReadOptions())

    def read(self, volume: Volume) -> Images:
        """Read a volume, and refuse any reconstruction that cannot be compared with it."""
        given = {}
        for name, origin in volume.predictions.items():
            with _naming(origin, f"{name}'s {volume.name}"):
                given[name] = read_prediction(origin, self._options_for(origin, volume.target))
        all_complex = all(images.is_complex() for images in given.values())
        target, subject, own_phase = read_target(volume.target, self.options, with_phase=all_complex)
        as_complex = all_complex and target.is_complex()
        if not as_complex:
            lacking = "a target" if all_complex else "a prediction"
            self._note(f"Only magnitudes are compared where {lacking} has no phase.")
            target = target.abs() if target.is_complex() else target

        predictions, factors = {}, {}
        for name, images in given.items():
            with _naming(volume.predictions[name], f"{name}'s {volume.name}"):
                prediction = on_targets_grid(images.abs() if images.is_complex() and not as_complex else images, target)
                if prediction.shape != images.shape:
                    self._note("Predictions with a larger field of view are cropped to their target's centre.")
                if as_complex and not own_phase:
                    self._note("A multi-coil scan's smooth phase is arbitrary, so only local errors of phase count.")
                    prediction = _in_phase_with(target, prediction)
                if self.match_scale:
                    self._note("Each prediction is multiplied by the one factor that fits its target best.")
                    factor = fitted_factor(prediction, target)
                    prediction, factors[name] = factor * prediction, float(factor.abs())
                else:
                    check_scale(prediction, target)
            predictions[name] = prediction
        mask = None if volume.mask is None else read_mask(None if isinstance(volume.mask, str) else volume.mask, target)
        own_name = str(volume.name.resolve() if isinstance(volume.target, Path) else volume.name)
        return Images(target, predictions, factors, mask, volume.subject or subject or own_name)

    def spots(self, prediction: Tensor, images: Images) -> Tensor:
        """`FeatureDistance.spots` of one of `images`' predictions, within their mask."""
        return self._measured(prediction, images)[1]

    def _measured(self, prediction: Tensor, images: Images) -> tuple[Tensor, Tensor]:
        first, second = (volume[None].to(self.device) for volume in (prediction, images.target))
        distances, spots = self.distance.with_spots(first, second, mask=images.mask)
        return distances[0].cpu(), spots[0].cpu()

    def score(self, volume: Volume) -> dict[str, VolumeScore]:
        """Each set's results on a volume."""
        images, results = self.read(volume), {}
        # A slice that the mask leaves out has no distance, and does not dilute the volume's.
        counted = torch.ones(len(images.target), dtype=torch.bool) if images.mask is None else images.mask.any((1, 2))
        for name, prediction in images.predictions.items():
            sums = slice_sums(prediction, images.target, images.mask)
            distances, spots = self._measured(prediction, images)
            distances = distances.where(counted, torch.nan)
            metrics = {"distance": float(distances.nanmean()), **sums.metrics()}
            slices = [{"distance": own, **sums.metrics(slice(n, n + 1))} for n, own in enumerate(distances.tolist())]
            heights, places = spots.flatten(1).max(1)
            peaks = [
                Spot(index, place // spots.shape[2], place % spots.shape[2], height)
                for index, (place, height) in enumerate(zip(places.tolist(), heights.tolist(), strict=True))
            ]
            origin = volume.predictions[name]
            file = origin if isinstance(origin, Path) else volume.name
            results[name] = VolumeScore(
                file, volume.name, images.subject, metrics, slices, peaks, images.factors.get(name)
            )
        return results
