"""How unlike a reference each scan is: the Mahalanobis distance of its texture, by the reference's windows."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from scipy.special import stdtrit
from torch import Tensor

from mrifeat.auditing.texture import Texture, whitening

_GOOD_SHARE = 0.97  # of new good subjects that should stay under the limit, were the scores log-normal
_NORMAL_DEVIATION = 0.6745  # the median absolute deviation of a standard normal variable
_TRIM = 3.0  # deviations beyond which a reference scan is itself an outlier, and does not widen the limit


class Norm(NamedTuple):
    """What is usual: the mean of the reference's windows, and the matrix that whitens them."""

    centre: Tensor
    matrix: Tensor

    @classmethod
    def of(cls, moments: Tensor) -> Norm:
        """From a sum of `_moments`."""
        moments = moments / moments[0, 0]
        centre = moments[0, 1:]
        return cls(centre, whitening(moments[1:, 1:] - centre.outer(centre)))

    def whitened(self, rows: Tensor) -> Tensor:
        """`(..., D)` in deviations from the centre."""
        return (rows.double() - self.centre) @ self.matrix

    def distance(self, texture: Texture) -> float:
        """How far a scan lies from the centre."""
        return float(self.whitened(texture.mean).norm())


def _moments(texture: Texture) -> Tensor:
    """The mean of z zᵀ over a scan's windows, where z is 1 followed by the window. Scans add by these."""
    mean = torch.nn.functional.pad(texture.mean.double(), (1, 0), value=1)
    return mean.outer(mean) + torch.nn.functional.pad(texture.covariance, (1, 0, 1, 0))


class Calibration(NamedTuple):
    """A reference's norm, each of its scans' distance with its subject left out, and what a good scan stays under."""

    norm: Norm
    held_out: list[float]
    limit: float


def calibrate(textures: Sequence[Texture], subjects: Sequence[str]) -> Calibration:
    """Leave each subject out in turn, to learn how far a new good subject lies."""
    total = sum(map(_moments, textures), torch.zeros(()))
    members: dict[str, list[int]] = {}
    for index, subject in enumerate(subjects):
        members.setdefault(subject, []).append(index)
    held_out = [0.0] * len(textures)
    for indices in members.values():
        others = Norm.of(total - sum(_moments(textures[index]) for index in indices))
        for index in indices:
            held_out[index] = others.distance(textures[index])

    logs = np.log(np.maximum(held_out, 1e-6))
    deviations = logs - np.median(logs)
    kept = logs[deviations <= _TRIM * np.median(np.abs(deviations)) / _NORMAL_DEVIATION]
    count = min(len(members), len(kept))
    margin = stdtrit(count - 1, _GOOD_SHARE) * kept.std(ddof=1) * math.sqrt(1 + 1 / count)
    return Calibration(Norm.of(total), held_out, math.exp(kept.mean() + margin + 1e-6))
