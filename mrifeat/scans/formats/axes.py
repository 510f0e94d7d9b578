"""Naming the axes of a bare array."""

import re
from collections.abc import Sequence

from mrifeat._core.errors import require
from mrifeat.scans.source import MIN_MATRIX

AXES = ("slices", "coils", "rows", "columns", "partitions", "echoes", "complex")
_MAX_COILS = 128
_ALIASES = {name: name for name in AXES} | {name.removesuffix("s"): name for name in AXES}
_ALIASES |= {"h": "rows", "height": "rows", "w": "columns", "width": "columns", "cols": "columns", "echo": "echoes"}


def parse_axes(text: str, shape: Sequence[int]) -> list[str]:
    """The user's names for the axes of `shape`. Axes of length 1 may go unnamed, and come back as `""`."""
    words = re.findall(r"[^\s,()\[\]]+", text.lower())
    names = [_ALIASES.get(word, "") for word in words]
    require(all(names), f"got axes {text!r}: name each axis from {', '.join(AXES)}")
    require(len(set(names)) == len(names), f"got axes {text!r}: use each name once")
    require({"rows", "columns"} <= set(names), f"got axes {text!r}: two of them must be rows and columns")
    if len(names) == len(shape):
        return names
    long = [size for size in shape if size > 1]
    require(len(names) == len(long), f"has shape {tuple(shape)}, but axes {text!r} names {len(names)} axes")
    remaining = iter(names)
    return [next(remaining) if size > 1 else "" for size in shape]


def suggest_axes(shape: Sequence[int], *, is_complex: bool, third: str) -> list[str]:
    """Plausible names for the axes of `shape`. The two longest are the image's, and the next is the `third`."""
    names = [""] * len(shape)
    by_size = sorted((axis for axis, size in enumerate(shape) if size > 1), key=lambda axis: -shape[axis])
    if not is_complex and len(by_size) > 2 and shape[by_size[-1]] == 2:
        names[by_size.pop()] = "complex"
    others = sorted(
        by_size[2:], key=lambda axis: min(abs(axis - longest) for longest in by_size[:2])
    )  # coils lie nearest
    meanings = [
        "rows",
        "columns",
        *(["coils", "slices", "echoes"] if third == "coils" or len(others) > 1 else ["slices"]),
    ]
    for axis, name in zip(sorted(by_size[:2]) + others, meanings, strict=False):
        names[axis] = name
    return names


def implausible(names: Sequence[str], shape: Sequence[int]) -> str | None:
    """What is wrong with a reading of the axes that no scan has."""
    sizes = dict(zip(names, shape, strict=True))
    reading = ", ".join(f"{size} {name}" for name, size in sizes.items() if name)
    plausible = min(sizes["rows"], sizes["columns"]) >= MIN_MATRIX and sizes.get("coils", 1) <= _MAX_COILS
    return None if plausible and sizes.get("complex", 2) == 2 else f"would have {reading}, which no scan has"
