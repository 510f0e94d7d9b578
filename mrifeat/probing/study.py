"""Accuracy against the number of target labels, for Pro² and its baselines."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self, get_args

import numpy as np
from sklearn.base import clone
from threadpoolctl import threadpool_limits

from mrifeat._core.errors import InputError, require
from mrifeat._core.intervals import Estimate
from mrifeat._core.tables import Table
from mrifeat.probing.estimator import ProjectAndProbe
from mrifeat.probing.projections import METHOD_NAMES, ProbeMethod
from mrifeat.scans.source import Array

SIZES = (2, 8, 32, 128)


class Labelled(NamedTuple):
    """Features `(N, D)`, with each sample's label and subject."""

    features: Array
    labels: Array
    subjects: Array

    def take(self, chosen: Array) -> Self:
        """The samples at these indices, or where this mask holds."""
        return type(self)(*(part[chosen] for part in self))

    def draw(self, count: int, rng: np.random.Generator) -> Self:
        """At most `count` random samples of each class."""
        members = (np.flatnonzero(self.labels == label) for label in np.unique(self.labels))
        return self.take(np.concatenate([rng.permutation(group)[:count] for group in members]))


@dataclass(frozen=True)
class Study:
    """Balanced accuracy on unseen target subjects, by labels per class, with intervals over seeds.

    Attributes:
        sizes: the numbers of labels per class.
        by_method: each method's accuracy at each size. `pro2` is the paper's, and `pro2-shrink` our default.
        by_dimension: Pro²'s, with each fixed number of directions.
    """

    sizes: list[int]
    by_method: dict[str, dict[int, Estimate]]
    by_dimension: dict[int, dict[int, Estimate]]

    def table(self) -> Table:
        """A row for each method, and the saved probe's paired gain over the plain probe.

        Returns:
            The table. `str` of it is aligned text.
        """
        gain = {size: self.by_method["pro2-shrink"][size] - self.by_method["dfr"][size] for size in self.sizes}
        named = {METHOD_NAMES[method]: row for method, row in self.by_method.items()}
        rows = [
            [name, *(f"{Estimate.of(100 * value for value in cell.values):.1f}" for cell in row.values())]
            for name, row in {**named, "Pro² + shrink − plain probe": gain}.items()
        ]
        title = "Balanced accuracy (%) on unseen target subjects, by labelled patches per class"
        return Table(title, ["method", *map(str, self.sizes)], rows)


def split_by_subject(target: Labelled, rng: np.random.Generator) -> tuple[Labelled, Labelled]:
    """Random halves of the subjects, with every class in both."""
    subjects, labels = np.unique(target.subjects), np.unique(target.labels)
    for label in labels:
        count = len(np.unique(target.subjects[target.labels == label]))
        require(count >= 2, f"the target has one subject labelled {str(label)!r}: splits by subject need two of each")
    for _ in range(1000):
        pool = np.isin(target.subjects, rng.permutation(subjects)[: (len(subjects) + 1) // 2])
        if all(len(np.unique(target.labels[side])) == len(labels) for side in (pool, ~pool)):
            return target.take(pool), target.take(~pool)
    raise InputError("no split by subject has every class on both sides: label more target subjects")


def _accuracy(probe: ProjectAndProbe, few: Labelled, test: Labelled) -> float:
    right = probe.fit(few.features, few.labels).predict(test.features) == test.labels
    return float(np.mean([right[test.labels == label].mean() for label in probe.classes_]))


def run_study(source: Labelled, target: Labelled, *, seeds: int = 10, sizes: Sequence[int] = SIZES) -> Study:
    """Project once on `source`; for each seed, split `target` by subject and draw the labels from one half.

    Every method sees the same labels and tunes on them alone. Sizes that some split cannot fill are left out.
    """
    require(seeds >= 1, f"got seeds = {seeds}: it must be at least 1")
    splits = [split_by_subject(target, np.random.default_rng(seed)) for seed in range(seeds)]
    most = min(int(np.unique(pool.labels, return_counts=True)[1].min()) for pool, _ in splits)
    sizes = [size for size in sizes if size <= most]
    require(sizes, f"a split leaves only {most} labelled patch(es) of some class: label more target scans")
    probes: dict[str | int, ProjectAndProbe] = {
        method: ProjectAndProbe(method=method, random_state=0).project(source.features, source.labels)
        for method in get_args(ProbeMethod)
    }
    probes = {"pro2-shrink": probes["pro2"], **probes, "pro2": clone(probes["pro2"]).set_params(shrink=0)}
    probes |= {size: clone(probes["pro2"]).set_params(n_components=size) for size in probes["pro2"].dimensions()}
    accuracies = defaultdict(list)
    with threadpool_limits(1, "blas"):  # the matrices are too small to share
        for seed, (pool, test) in enumerate(splits):
            for size in sizes:
                few = pool.draw(size, np.random.default_rng([seed, size]))
                for name, probe in probes.items():
                    accuracies[name, size].append(_accuracy(probe, few, test))
    rows = {name: {size: Estimate.of(accuracies[name, size]) for size in sizes} for name in probes}
    by_method = {name: row for name, row in rows.items() if isinstance(name, str)}
    return Study(sizes, by_method, {name: row for name, row in rows.items() if isinstance(name, int)})
