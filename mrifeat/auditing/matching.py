"""Each scan's nearest in a reference, by thumbnails, whatever its shift, slight rotation, mirroring or units.

1. A shortlist, by the magnitude of the thumbnails' spectra, which no shift changes.
2. For those, the correlation of the thumbnails' detail at the best pose and shift.
"""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from mrifeat.bank.memory import MemoryBank
from mrifeat.images.filters import blur

Kind = Literal["copy", "same subject"]

SIZE = 64
# These were tuned on brains and knees, with simulated copies and rescans.
_POSES = [(side, angle) for side in (1, -1) for angle in range(-12, 13, 3)]
_DETAIL = (0.5, 1.5)  # the Gaussians between which detail lies, in a thumbnail's pixels
_FAINT = 0.2  # of the mean power of that detail: fainter detail is not raised
_RADIUS = 14  # of the spectrum that the shortlist compares
_N_CANDIDATES, _N_ASKED = 6, 3
_FINE, _LOCAL = 3, 3.0  # shifts to a pixel, and the deviation of the window in which agreement is found
_COPY = 0.96  # the least agreement
_STRANGERS = 3.5  # deviations beyond the nearest strangers' correlation, from which it is likely the same person
_LEAST_DEVIATION = 0.08  # a few strangers may agree by chance


class Match(NamedTuple):
    """A scan's nearest: its number, their likeness overall and in a typical place, and their likest slices' places."""

    scan: int
    correlation: float
    agreement: float
    slices: tuple[int, int]


def thumbnails(images: Tensor) -> Tensor:
    """Magnitudes `(N, H, W)`, padded to a square, as bytes `(N, 64, 64)`. The root keeps fat from deciding all."""
    margins = [(max(images.shape[1:]) - size) / 2 for size in images.shape[:0:-1]]
    square = nn.functional.pad(images, [side(margin) for margin in margins for side in (math.floor, math.ceil)])
    small = nn.functional.interpolate(square[:, None], SIZE, mode="bilinear", antialias=True)[:, 0]
    small = small - small.amin((1, 2), keepdim=True)
    return (255 * (small / small.amax((1, 2), keepdim=True)).nan_to_num().sqrt()).round().byte()


def _posed(images: Tensor, poses: Sequence[tuple[int, float]]) -> Tensor:
    """`(N, poses, 64, 64)`. A pose is −1 if it is mirrored and else 1, and an angle in degrees."""
    turns = [(side, math.cos(math.radians(angle)), math.sin(math.radians(angle))) for side, angle in poses]
    matrices = torch.tensor([[[side * cosine, -side * sine, 0], [sine, cosine, 0]] for side, cosine, sine in turns])
    grid = nn.functional.affine_grid(matrices, [len(poses), 1, SIZE, SIZE], align_corners=False)
    stacked = images.float().expand(len(poses), -1, -1, -1)
    return nn.functional.grid_sample(stacked, grid, "bicubic", "border", align_corners=False).transpose(0, 1)


def _spectra(images: Tensor) -> Tensor:
    """Of the detail, at unit length. It fades towards the border, where shifted copies differ."""
    taper = torch.linspace(0, SIZE / 8, SIZE).clamp(max=1)
    taper = taper.minimum(taper.flip(0))
    detail = blur(images.float(), _DETAIL[0]) - blur(images.float(), _DETAIL[1])
    # At one local contrast, the skin's outline, which strangers share, counts no more than what lies inside it.
    power = blur(detail.square(), _DETAIL[1])
    detail = detail * (power + _FAINT * power.mean((-2, -1), keepdim=True) + 1e-6).rsqrt() * taper * taper[:, None]
    unit = nn.functional.normalize(detail.flatten(-2), dim=-1, eps=1e-2).view_as(detail)
    return torch.fft.rfft2(unit)  # type: ignore[no-any-return]


def _outline(spectra: Tensor) -> Tensor:
    """The low frequencies' magnitudes."""
    rows, columns = torch.fft.fftfreq(SIZE, 1 / SIZE)[:, None], torch.arange(SIZE // 2 + 1)
    return spectra[..., rows.square() + columns.square() <= _RADIUS**2].abs().sqrt()


def _aligned(first: Tensor, second: Tensor, pose: tuple[int, float]) -> tuple[float, float]:
    """Two thumbnails' correlation at the best angle near `pose` and the best shift, and their local agreement there."""
    ours = _spectra(_posed(first[None], [(pose[0], pose[1] + step / 2) for step in range(-3, 4)]))[0]
    theirs = _spectra(second)
    upper, lower = (ours * theirs.conj()).chunk(2, 1)
    padded = torch.cat([upper, upper.new_zeros((len(ours), (_FINE - 1) * SIZE, upper.shape[2])), lower], 1)
    correlations = _FINE**2 * torch.fft.irfft2(padded, (_FINE * SIZE, _FINE * SIZE))
    best, down, across = (int(index) for index in np.unravel_index(int(correlations.argmax()), correlations.shape))
    ramp = torch.fft.fftfreq(SIZE)[:, None] * down + torch.fft.rfftfreq(SIZE) * across
    a, b = torch.fft.irfft2(torch.stack([ours[best] * torch.exp(2j * torch.pi * ramp / _FINE), theirs]))
    product, power_a, power_b = blur(torch.stack([a * b, a * a, b * b]), _LOCAL)
    # The median leaves out the borders, which a shift or a rotation cuts.
    has_detail = power_a.minimum(power_b) >= 0.5 * power_a.minimum(power_b).mean()
    local = (product * (power_a * power_b + 1e-20).rsqrt())[has_detail]
    return min(float(correlations.max()), 1.0), float(local.median())


class Gallery:
    """The thumbnails of a reference's scans, to search."""

    def __init__(self, scans: Sequence[Tensor]) -> None:
        self._scans = scans
        self._owners = torch.cat([torch.full((len(scan),), number) for number, scan in enumerate(scans)])
        self._places = torch.cat([torch.arange(len(scan)) for scan in scans])
        outlines = torch.cat([_outline(_spectra(scan)) for scan in scans])
        self._centre = outlines.mean(0)
        self._bank = MemoryBank(nn.functional.normalize(outlines - self._centre))

    def nearest(self, scan: Tensor, without: Sequence[int] = ()) -> Match:
        """The nearest to a scan's thumbnails, leaving out the scans with these numbers."""
        middle = (len(scan) - 1) // 2
        asked = sorted({min(max(middle + 2 * step, 0), len(scan) - 1) for step in range(-1, _N_ASKED - 1)})
        spectra = _spectra(_posed(scan[asked], _POSES))
        exclude = torch.isin(self._owners, torch.tensor(without, dtype=torch.long))
        count = min(_N_CANDIDATES, int((~exclude).sum()))
        queries = nn.functional.normalize(_outline(spectra).flatten(0, 1) - self._centre)
        distances, nearest = (
            column.view(len(asked), -1) for column in self._bank.search(queries, count, exclude=exclude)
        )

        found = []
        for place, poses, order, indices in zip(asked, spectra, distances.argsort(1), nearest, strict=True):
            candidates = list(dict.fromkeys(indices[order].tolist()))[: 2 * _N_CANDIDATES]
            owners, places = self._owners[candidates].tolist(), self._places[candidates].tolist()
            theirs = _spectra(torch.stack([self._scans[n][i] for n, i in zip(owners, places, strict=True)]))
            correlations = torch.fft.irfft2(poses * theirs[:, None].conj()).amax((2, 3))
            index, pose = divmod(int(correlations.argmax()), len(poses))
            found.append((float(correlations.max()), owners[index], place, places[index], _POSES[pose]))
        _, owner, place, other, best_pose = max(found)
        return Match(owner, *_aligned(scan[place], self._scans[owner][other], best_pose), (place, other))


def same_subject_limit(strangers: Sequence[float]) -> float:
    """The correlation that a stranger seldom reaches, from that of some scans with their nearest stranger."""
    values = np.arctanh(np.minimum(strangers, 0.99))
    deviation = max(float(np.median(np.abs(values - np.median(values)))) / 0.6745, _LEAST_DEVIATION)
    return math.tanh(np.median(values) + _STRANGERS * deviation)


def kind_of(match: Match, limit: float) -> Kind | None:
    """What a match is, given the `same_subject_limit`. Where strangers are all but equal, a copy must be equal."""
    if match.agreement > _COPY and match.correlation > min(limit, 0.99):
        return "copy"
    return "same subject" if match.correlation > limit else None
