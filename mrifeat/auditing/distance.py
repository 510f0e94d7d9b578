"""One distance between two sets of scans: the energy distance of their whitened textures.

With x and y from the two sets, and X and Y from other subjects of the same sets, it is

    (2 E‖x − y‖ − E‖x − X‖ − E‖y − Y‖) / E‖y − Y‖

The numerator is 0 on average for two samples of one population, at any size, where FID is not.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy.special import stdtrit
from torch import Tensor

from mrifeat._core.errors import require
from mrifeat.auditing.texture import Texture, whitening

LEAST_SUBJECTS = 5
_N_SPLITS = 200
_K = 3  # neighbours, as in Kynkäänniemi et al. 2019


@dataclass(frozen=True)
class Separation:
    """How far a set of scans is from a reference set.

    Attributes:
        distance: 0 on average for samples of one population, so it may be a little negative.
        interval: its 95% interval, by the jackknife over subjects.
        floor: what 95% of real-against-real comparisons of this size stay under.
        precision: the share of the set's scans that lie among the reference's.
        recall: the share of the reference's scans that lie among the set's.
    """

    distance: float
    interval: tuple[float, float]
    floor: float
    precision: float
    recall: float


def _energies(apart: Tensor, first: Tensor, second: Tensor) -> Tensor:
    """The distance for each row of two indicators `(R, subjects)`, from the subjects' mean distances `apart`."""

    def mean(rows: Tensor, columns: Tensor) -> Tensor:
        n_pairs = rows.sum(1) * columns.sum(1) - (rows * columns).sum(1)
        return ((rows @ apart) * columns).sum(1) / n_pairs

    within = mean(second, second)
    return (2 * mean(first, second) - mean(first, first) - within) / within.clamp(min=1e-12)


def _covered(distances: Tensor, among: Tensor) -> float:
    """The share of the rows that lie within some column's distance to its own k-th neighbour."""
    radii = among.topk(_K, largest=False).values[:, -1]
    return float((distances <= radii).any(1).double().mean())


def separation(
    textures: Sequence[Texture], subjects: Sequence[object], reference: Sequence[Texture], theirs: Sequence[object]
) -> Separation:
    """Compare scans of these `subjects` with a `reference`, whose subjects are `theirs`."""
    counts = [len(set(names)) for names in (subjects, theirs)]
    require(
        min(counts) >= LEAST_SUBJECTS,
        f"a distance between sets needs {LEAST_SUBJECTS} subjects in each, and these have {counts[0]} and {counts[1]}",
    )
    # Both sets give the whitening alike, so that it favours neither.
    every = [*textures, *reference]
    matrix = whitening(sum((texture.covariance for texture in every), torch.zeros(())) / len(every))
    points = torch.stack([texture.mean for texture in every]).double() @ matrix
    distances = torch.cdist(points - points.mean(0), points - points.mean(0))

    names = [(0, name) for name in subjects] + [(1, name) for name in theirs]
    numbers = {name: number for number, name in enumerate(dict.fromkeys(names))}
    owner = torch.tensor([numbers[name] for name in names])
    shares = torch.nn.functional.one_hot(owner).double()
    shares = shares / shares.sum(0)
    apart = (shares.T @ distances @ shares).fill_diagonal_(0)
    require(apart[counts[0] :, counts[0] :].max() > 1e-6, "the reference's scans are all the same: pass different ones")

    is_ours = (torch.arange(len(apart)) < counts[0]).double()[None]
    distance = float(_energies(apart, is_ours, 1 - is_ours))
    without_one = 1 - torch.eye(len(apart))
    jackknife = _energies(apart, is_ours * without_one, (1 - is_ours) * without_one).split(counts)
    error = sum(float(values.var(correction=0)) * (len(values) - 1) for values in jackknife) ** 0.5
    half = float(stdtrit(min(counts) - 1, 0.975)) * error

    # Halves of the reference, scaled to these sizes: the spread goes as 1/n + 1/m.
    rng, size = np.random.default_rng(0), counts[1] // 2
    halves = torch.from_numpy(np.array([rng.permutation(counts[1]) < size for _ in range(_N_SPLITS)], float))
    floors = _energies(apart[counts[0] :, counts[0] :], halves, 1 - halves)
    floor = float(floors.quantile(0.95)) * (1 / counts[0] + 1 / counts[1]) / (1 / size + 1 / (counts[1] - size))

    n, others = len(textures), distances.masked_fill(owner[:, None] == owner, torch.inf)
    precision, recall = _covered(distances[:n, n:], others[n:, n:]), _covered(distances[n:, :n], others[:n, :n])
    return Separation(distance, (distance - half, distance + half), floor, precision, recall)
