"""Images whose header gives their voxels' size and place: which axis holds the slices, and the scan's affine."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from mrifeat.scans.formats.arrays import Stored, array_source
from mrifeat.scans.formats.axes import parse_axes
from mrifeat.scans.options import ReadOptions
from mrifeat.scans.source import MIN_MATRIX, Array, Source

_THICKER = 1.2  # an axis must be this much coarser than the usual one to take its place as the slices'


def slice_axis(shape: Sequence[int], sizes: Sequence[float], usual: int) -> int:
    """The coarsest of three axes, or one too short for an image, and otherwise the `usual` one."""
    shortest, coarsest = int(np.argmin(shape[:3])), int(np.argmax(sizes[:3]))
    across = coarsest if sizes[coarsest] > _THICKER * sizes[usual] else usual
    return shortest if shape[shortest] < MIN_MATRIX <= shape[across] else across


def voxel_source(
    stored: Stored, sizes: Sequence[float], affine: Array | None, usual: int, options: ReadOptions, **described: Any
) -> Source:
    """Describe an array of two or three spatial axes, and perhaps a fourth of echoes or frames.

    Args:
        sizes: of a voxel along each spatial axis, in millimetres.
        affine: from the array's own indices to RAS+, if the header has one.
        usual: the axis that the format keeps slices along.
    """
    names = ["rows", "columns"]
    if len(stored.shape) > 2:
        names.insert(slice_axis(stored.shape, sizes, usual), "slices")
    names += ["echoes"] * (len(stored.shape) > 3) + ["" if size == 1 else "?" for size in stored.shape[4:]]
    names = parse_axes(options.axes, stored.shape) if options.axes else names
    spatial = [*names, "slices"][:3]
    if sorted(spatial) == ["columns", "rows", "slices"]:
        order = [spatial.index(name) for name in ("slices", "rows", "columns")]
        described["pixel_size"] = float(sizes[order[1]]), float(sizes[order[2]])
        described["affine"] = None if affine is None else affine[:, [*order, 3]]
    return array_source(
        stored,
        lambda shape, domain: None if "?" in names else names,
        replace(options, domain="image"),
        has_own_axes=True,
        **described,
    )
