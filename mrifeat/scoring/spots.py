"""The peaks of a map of spots, and which of them stand out from what is usual for a method."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

LEAST_FLAGGED = 8.0  # times the usual error. Noise alone reaches about 6.
_REACH = 8  # pixels: nearer peaks are one spot, or its ringing
_N_KEPT = 8  # peaks of a slice that are kept however low they are
_FALSE_ALARMS = 0.03  # the share of ordinary volumes that Gumbel's law would flag
_GUMBEL_DEVIATION = 0.767  # its median absolute deviation, over its scale


class Spot(NamedTuple):
    """A place where a reconstruction's structure differs from its target's.

    Attributes:
        slice: its index in the volume.
        row: in the target's pixels.
        column: in the target's pixels.
        score: `FeatureDistance.spots` there: how many times the error that is usual for such a place.
        extra: which image has the more signal there.
        flagged: it stands out from what is usual for this method on this set.
    """

    slice: int
    row: int
    column: int
    score: float
    extra: Literal["prediction", "target"] = "prediction"
    flagged: bool = False


def peaks_of(scores: Tensor, index: int) -> list[Spot]:
    """The local peaks of one slice's signed map `(H, W)`, the highest first."""
    heights = nearby = scores.abs()
    for _ in range(2):
        nearby = nn.functional.pad(nearby.T, (_REACH, _REACH)).unfold(1, 2 * _REACH + 1, 1).amax(2)
    places = ((heights == nearby) & (heights > 0)).nonzero()
    values = scores[places[:, 0], places[:, 1]]
    count = max(min(_N_KEPT, len(values)), int((values.abs() > LEAST_FLAGGED).sum()))
    kept = torch.topk(values.abs(), count).indices
    return [
        Spot(index, row, column, abs(value), "prediction" if value > 0 else "target")
        for (row, column), value in zip(places[kept].tolist(), values[kept].tolist(), strict=True)
    ]


def usual_limit(slices: Sequence[Sequence[Spot]], n_slices: int) -> float:
    """The score that an ordinary volume of `n_slices` seldom reaches, given the peaks of every slice of its set.

    The logarithm of a slice's highest peak is taken to follow Gumbel's law, fitted by medians, which a few true spots
    do not move. Where the slices are few, their next peaks serve too.
    """
    depth = math.ceil(_N_KEPT / max(sum(map(bool, slices)), 1))
    heights = np.log([spot.score for peaks in slices for spot in peaks[:depth]] or [1])
    centre = np.median(heights)
    scale = np.median(np.abs(heights - centre)) / _GUMBEL_DEVIATION
    return max(math.exp(centre + scale * math.log(math.log(2) * n_slices / _FALSE_ALARMS)), LEAST_FLAGGED)
