"""Telling a scan that is unlike any that a probe was fitted on. A linear classifier is surest far from its data."""

from typing import NamedTuple, Self

import numpy as np
from sklearn.cluster import KMeans

from mrifeat.scans.source import Array

_PROTOTYPES, _PER_PROTOTYPE = 128, 8  # the most means, and the fewest patches for each
_FOLDS = 3
_MARGIN = 1.05


def _prototypes(features: Array) -> Array:
    count = min(_PROTOTYPES, max(len(np.unique(features, axis=0)) // _PER_PROTOTYPE, 1))
    return np.ascontiguousarray(KMeans(count, n_init=1, max_iter=20, random_state=0).fit(features).cluster_centers_)


def _remoteness(features: Array, prototypes: Array) -> float:
    """The median distance of some patches from their nearest prototypes."""
    squared = np.square(features).sum(1)[:, None] - 2 * features @ prototypes.T + np.square(prototypes).sum(1)
    return float(np.sqrt(max(np.median(squared.min(1)), 0)))


class Region(NamedTuple):
    """Means of clusters of patches' features, and how far from them a scan of a new subject is expected to lie."""

    prototypes: Array
    radius: float

    @classmethod
    def of(cls, features: Array, subjects: Array) -> Self:
        """The radius is a little more than any of these `subjects` lies from the prototypes of the others."""
        numbers = np.unique(subjects, return_inverse=True)[1]
        distances = []
        for fold in np.unique(numbers % _FOLDS):
            prototypes = _prototypes(features[numbers % _FOLDS != fold])
            held_out = np.unique(numbers[numbers % _FOLDS == fold])
            distances += [_remoteness(features[numbers == number], prototypes) for number in held_out]
        return cls(_prototypes(features), _MARGIN * float(np.quantile(distances, 0.95)))

    def is_outside(self, features: Array) -> bool:
        """Whether the scan with these patches is unlike the data."""
        return _remoteness(features, self.prototypes) > self.radius
