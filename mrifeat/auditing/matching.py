"""Each scan's nearest in a reference, by thumbnails, whatever its shift, slight rotation, mirroring or units.

1. A shortlist, by the magnitude of the thumbnails' spectra, which no shift changes.
2. For those, the correlation of the thumbnails' detail at the best shift.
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
_ANGLES = np.radians([0, -4, 4, -8, 8, -12, 12])
_DETAIL = (0.7, 2.5)  # the Gaussians between which detail lies, in a thumbnail's pixels
_RADIUS = 14  # of the spectrum that the shortlist compares
_N_CANDIDATES, _N_ASKED = 6, 3
_COPY = 0.93  # the least correlation
_STRANGERS = 4.0  # deviations beyond the nearest strangers' correlation, from which it is likely the same person
_LEAST_DEVIATION = 0.04  # a few strangers may agree by chance


class Match(NamedTuple):
    """A scan's nearest: its number, the correlation, and the places of their likest slices among the thumbnails."""

    scan: int
    correlation: float
    slices: tuple[int, int]


def thumbnails(images: Tensor) -> Tensor:
    """Magnitudes `(N, H, W)`, padded to a square, as bytes `(N, 64, 64)`. The root keeps fat from deciding all."""
    margins = [(max(images.shape[1:]) - size) / 2 for size in images.shape[:0:-1]]
    square = nn.functional.pad(images, [side(margin) for margin in margins for side in (math.floor, math.ceil)])
    small = nn.functional.interpolate(square[:, None], SIZE, mode="bilinear", antialias=True)[:, 0]
    small = small - small.amin((1, 2), keepdim=True)
    return (255 * (small / small.amax((1, 2), keepdim=True)).nan_to_num().sqrt()).round().byte()


def _poses(images: Tensor) -> Tensor:
    """`(N, poses, 64, 64)`: each at every angle, as it is and mirrored."""
    rows = [
        [[side * math.cos(a), -side * math.sin(a), 0], [math.sin(a), math.cos(a), 0]]
        for side in (1, -1)
        for a in _ANGLES
    ]
    grid = nn.functional.affine_grid(torch.tensor(rows).float(), [len(rows), 1, SIZE, SIZE], align_corners=False)
    stacked = images.float().expand(len(rows), -1, -1, -1)
    return nn.functional.grid_sample(stacked, grid, "bicubic", "border", align_corners=False).transpose(0, 1)


def _spectra(images: Tensor) -> Tensor:
    """Of the detail, at unit length. It fades towards the border, where shifted copies differ."""
    taper = torch.linspace(0, SIZE / 8, SIZE).clamp(max=1)
    taper = taper.minimum(taper.flip(0))
    detail = (blur(images.float(), _DETAIL[0]) - blur(images.float(), _DETAIL[1])) * taper * taper[:, None]
    unit = nn.functional.normalize(detail.flatten(-2), dim=-1, eps=1e-2).view_as(detail)
    return torch.fft.rfft2(unit)  # type: ignore[no-any-return]


def _outline(spectra: Tensor) -> Tensor:
    """The low frequencies' magnitudes."""
    rows, columns = torch.fft.fftfreq(SIZE, 1 / SIZE)[:, None], torch.arange(SIZE // 2 + 1)
    return spectra[..., rows.square() + columns.square() <= _RADIUS**2].abs().sqrt()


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
        spectra = _spectra(_poses(scan[asked]))
        exclude = torch.isin(self._owners, torch.tensor(without, dtype=torch.long))
        count = min(_N_CANDIDATES, int((~exclude).sum()))
        queries = nn.functional.normalize(_outline(spectra).flatten(0, 1) - self._centre)
        distances, found = (own.view(len(asked), -1) for own in self._bank.search(queries, count, exclude=exclude))

        best = Match(-1, -1.0, (0, 0))
        for place, poses, order, indices in zip(asked, spectra, distances.argsort(1), found, strict=True):
            candidates = list(dict.fromkeys(indices[order].tolist()))[: 2 * _N_CANDIDATES]
            owners, places = self._owners[candidates].tolist(), self._places[candidates].tolist()
            theirs = _spectra(torch.stack([self._scans[n][i] for n, i in zip(owners, places, strict=True)]))
            correlations = torch.fft.irfft2(poses * theirs[:, None].conj()).amax((1, 2, 3))
            index = int(correlations.argmax())
            if correlations[index] > best.correlation:
                best = Match(owners[index], float(correlations[index]), (place, places[index]))
        return best


def same_subject_limit(strangers: Sequence[float]) -> float:
    """The correlation that a stranger seldom reaches, from that of some scans with their nearest stranger."""
    values = np.arctanh(np.minimum(strangers, _COPY))
    deviation = max(float(np.median(np.abs(values - np.median(values)))) / 0.6745, _LEAST_DEVIATION)
    return math.tanh(np.median(values) + _STRANGERS * deviation)


def kind_of(match: Match, limit: float) -> Kind | None:
    """What a match is. Where strangers are as alike as copies usually are, a copy must be more so."""
    if match.correlation > max(_COPY, min(limit, 0.995)):
        return "copy"
    return "same subject" if match.correlation > limit else None
