"""Means with 95% intervals."""

import math
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import stdtrit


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

    def __sub__(self, other: Self) -> Self:
        return self.of(first - second for first, second in zip(self.values, other.values, strict=True))

    def __format__(self, spec: str) -> str:
        spec = spec or ".3f"
        half = "" if self.high is None else f" ± {self.high - self.mean:{spec.lstrip('+')}}"
        return f"{self.mean:{spec}}{half}"
