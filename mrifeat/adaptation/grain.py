"""Learning the grain of a few scans, with no clean data.

1. The filter that adaptation starts from cleans each slice, and the slice's flattest tissue gives its grain's spectrum.
2. Crops of the cleaned slices stand in for noise-free anatomy. Each gets fresh grain of its own scan's kind.
3. As in Few-Max, a frozen anchor sees the clean crop, and the student, which is the filter followed by that anchor,
   must give the same features for the grainy view.
"""

import statistics
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from mrifeat._core.devices import sent
from mrifeat._core.loop import Progress, train
from mrifeat.adaptation.augment import Stream, fresh_crops, random_stream
from mrifeat.adaptation.grainy import Views, add_grain, any_grain, log_uniform
from mrifeat.encoder.dense import DenseFeatures
from mrifeat.encoder.grain import BLOCK, N_BANDS, Grain, GrainFilter
from mrifeat.encoder.shipped import shipped_features, shipped_filter
from mrifeat.images.filters import to_channels
from mrifeat.images.frame import frame_of
from mrifeat.patches.patchset import PatchSet
from mrifeat.patches.tissue import PATCH_SIZE

_BATCH, _FOREIGN = 8, 2  # views in a step, and those among them whose grain is not the scans'
_RATE, _WARMUP = 2e-3, 0.05
_MAX_SLICES = 100
_VIEW_SIZES = (56, 64, 72)  # of a 90×90 crop
_STRENGTHS = (0.6, 1.8)  # of a view's grain, over that of the flattest tissue
_LOW_BANDS = 2.0
_UNDER_REMOVAL = 4.0  # the most that a grain's power may exceed what the start removes in its strongest band
_QUADRATURE_SHARE = 0.2
_FLOOR = 1e-3  # of the scale: errors below this, and features as close, are not worth lowering


def grain_loss(student: GrainFilter, anchor: DenseFeatures, views: Views) -> Tensor:
    """For each view, log(feature distance) + log(squared error). Logs give faint grain as much say as strong."""
    frame = frame_of(views.grainy)
    cleaned, clean = student(frame(views.grainy), frame.body)[0], frame(views.clean)
    features = (anchor.distances(cleaned, clean) * (frame.body + 0.02)).mean((1, 2, 3))
    pixels = (cleaned - clean).square().mean((1, 2, 3))
    return torch.log(features + 10 * _FLOOR**2) + torch.log(pixels + _FLOOR**2)


def train_filter(
    student: GrainFilter,
    anchor: DenseFeatures,
    views_at: Callable[[int], Views],
    *,
    steps: int,
    learning_rate: float,
    progress: Progress | None = None,
) -> None:
    """Train `student` in place on the views of each step."""
    device = student.analysis.device

    def loss_at(step: int) -> Tensor:
        grainy, clean = views_at(step)
        return grain_loss(student, anchor, Views(sent(grainy, device), sent(clean, device))).mean()

    optimizer = torch.optim.Adam(student.parameters(), learning_rate, fused=True)
    train(student, optimizer, loss_at, steps=steps, warmup=_WARMUP, progress=progress, max_gradient_norm=1.0)


@torch.no_grad()
def read_grain(start: GrainFilter, images: Tensor, body: Tensor) -> tuple[Tensor, Tensor]:
    """Framed `images` without their grain, and its power `(N, 8, 8)`, as far as the filter `start` can tell."""
    cleaned, reading = start(images, body)
    real, imaginary, _ = reading.spectrum.view(-1, 3, BLOCK, BLOCK).unbind(1)
    bands = torch.arange(BLOCK).to(real)
    radius = torch.hypot(bands[:, None], bands)

    # 1. The flattest tissue still holds anatomy, above all in the lowest bands, so grain is taken to be level there.
    ring = (radius >= _LOW_BANDS) & (radius < _LOW_BANDS + 1)
    power = torch.where(radius < _LOW_BANDS, real.minimum(real[:, ring].mean(1)[:, None, None]), real)

    # 2. Where no tissue is flat, that is texture. The filter knows texture, and removes a fair part of any grain.
    removed = start.analyse(images - cleaned)[:, :N_BANDS, 1:, 1:].square()
    in_body = (removed * body).sum((2, 3)) / body.sum((2, 3)).clamp(min=1)
    power = power.minimum(_UNDER_REMOVAL * in_body.amax(1)[:, None, None])

    # 3. Where the quadrature has its share of the finest noise, it shows the noise with the least anatomy.
    fine = radius > BLOCK / 2
    in_quadrature = imaginary[:, fine].sum(1) > _QUADRATURE_SHARE * power[:, fine].sum(1)
    power = torch.where(in_quadrature[:, None, None], power.minimum(imaginary), power)
    return cleaned, power.clamp(min=_FLOOR**4)


@torch.no_grad()
def _survey(patches: PatchSet, start: GrainFilter) -> tuple[PatchSet, Tensor, float]:
    """The patches without grain and in their frames, each slice's grain `(slices, 8, 8)`, and the noise level."""
    cleaned, spectra, deviations = [], [], []
    peaks: dict[str, float] = {}
    for index, origin in enumerate(patches.origins):
        image = patches.image(index)
        channels = to_channels(image[None])[:, : 2 if image.imag.any() else 1]
        frame = frame_of(channels)
        without_grain, spectrum = read_grain(start, frame(channels), frame.body)
        parts = nn.functional.pad(without_grain, (0, 0, 0, 0, 0, 2 - channels.shape[1]))[0]
        cleaned.append(torch.complex(*parts).flatten())
        spectra.append(spectrum[0])
        deviations.append(float(spectra[-1].mean().sqrt() * frame.scale))
        peaks[origin.file] = max(peaks.get(origin.file, 0), float(image.abs().max()))
    shares = [deviation / peaks[origin.file] for deviation, origin in zip(deviations, patches.origins, strict=True)]
    return replace(patches, pixels=torch.cat(cleaned)), torch.stack(spectra), statistics.median(shares)


def _views(cleaned: PatchSet, spectra: Tensor, rng: np.random.Generator, *, as_magnitude: bool) -> Views:
    indices = torch.from_numpy(rng.integers(len(cleaned), size=_BATCH))
    crops = to_channels(fresh_crops(cleaned, indices, rng, jitter=PATCH_SIZE // 2, flip=False))
    # Shrinking a crop gives back the sharpness that cleaning took, and thins out the grain that it left.
    crops = nn.functional.interpolate(crops, int(rng.choice(_VIEW_SIZES)), mode="bicubic", antialias=True)
    # Some views get any grain at all, so that the filter stays safe on noisier and on cleaner scans.
    own = spectra[cleaned.positions[indices, 0]] * log_uniform(rng, *_STRENGTHS, _BATCH).square()
    grain = torch.cat([own[_FOREIGN:], any_grain(rng, _FOREIGN)])
    return add_grain(torch.complex(*crops.unbind(1)), grain, rng, as_magnitude=as_magnitude)


def learn_grain(
    patches: PatchSet, *, steps: int, seed: int, device: torch.device, progress: Progress | None = None
) -> Grain:
    """Adapt the shipped filter to the grain and the anatomy of `patches`."""
    every = -(-len(patches.origins) // _MAX_SLICES)
    patches = patches.select(patches.positions[:, 0] % every == 0)
    student = shipped_filter()
    cleaned, spectra, level = _survey(patches, student)
    # Complex scans may be trained on as magnitudes, and the reverse, so every third batch is of the other kind.
    are_magnitudes = not patches.pixels.imag.any()

    def views_at(step: int) -> Views:
        as_magnitude = are_magnitudes != (step % 3 == 2)
        return _views(cleaned, spectra, random_stream(seed, Stream.GRAIN, step), as_magnitude=as_magnitude)

    train_filter(student.to(device), shipped_features(), views_at, steps=steps, learning_rate=_RATE, progress=progress)
    student.zero_grad()
    return Grain(student.cpu(), level)
