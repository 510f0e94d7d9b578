"""Means with 95% intervals."""

import math
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import stdtr, stdtrit


@dataclass(frozen=True)
class Estimate:
    """The mean of independent values, one for each subject or seed, with Student's 95% interval.

    One value gives no interval. Subtracting two estimates over the same subjects gives the paired one.

    Attributes:
        mean: of the values.
        low: the interval's lower end, or None for one value.
        high: its upper end.
        values: one for each subject or seed.
    """

    mean: float
    low: float | None
    high: float | None
    values: tuple[float, ...]

    @classmethod
    def of(cls, values: Iterable[float]) -> Self:
        """The estimate from these values.

        Args:
            values: at least one, and independent of each other.

        Returns:
            Their mean and its interval.
        """
        values = tuple(map(float, values))
        count, mean = len(values), sum(values) / len(values)
        if count < 2 or not math.isfinite(mean):
            return cls(mean, None, None, values)
        half = float(stdtrit(count - 1, 0.975) * np.std(values, ddof=1) / math.sqrt(count))
        return cls(mean, mean - half, mean + half, values)

    @classmethod
    def over(cls, groups: Iterable[Hashable], values: Iterable[float]) -> Self:
        """The estimate from each group's mean, since values of one subject are not independent.

        Args:
            groups: each value's subject.
            values: as many as `groups`.

        Returns:
            The mean of the groups' means, and its interval.
        """
        grouped: dict[Hashable, list[float]] = {}
        for group, value in zip(groups, values, strict=True):
            grouped.setdefault(group, []).append(value)
        return cls.of(sum(members) / len(members) for members in grouped.values())

    @property
    def deviation(self) -> float | None:
        """The values' sample standard deviation, where there is an interval."""
        return None if self.high is None else float(np.std(self.values, ddof=1))

    @property
    def p_value(self) -> float | None:
        """The two-sided t-test of a mean of 0, where there is an interval. For a difference it is the paired test."""
        if self.deviation is None:
            return None
        if self.deviation == 0:
            return float(self.mean == 0)
        count = len(self.values)
        return float(2 * stdtr(count - 1, -abs(self.mean) * math.sqrt(count) / self.deviation))

    def with_deviation(self, spec: str) -> str:
        """Format the mean and the standard deviation.

        Args:
            spec: of both numbers, such as `.3f`.

        Returns:
            Text such as `0.912 ± 0.004`.
        """
        return format(self.mean, spec) + ("" if self.deviation is None else f" ± {self.deviation:{spec}}")

    def __sub__(self, other: Self) -> Self:
        return self.of(first - second for first, second in zip(self.values, other.values, strict=True))

    def __format__(self, spec: str) -> str:
        spec = spec or ".3f"
        half = "" if self.high is None else f" ± {self.high - self.mean:{spec.lstrip('+')}}"
        return f"{self.mean:{spec}}{half}"


def holm[Key](p_values: Mapping[Key, float]) -> dict[Key, float]:
    """Holm's correction for several comparisons: the k-th smallest of n is multiplied by n − k + 1, and none falls."""
    corrected, highest = {}, 0.0
    for rank, key in enumerate(sorted(p_values, key=p_values.__getitem__)):
        highest = max(highest, (len(p_values) - rank) * p_values[key])
        corrected[key] = min(highest, 1.0)
    return corrected
