"""BART's `.cfl` and `.hdr`: a line of dimensions, and complex64 in column-major order."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from mrifeat._core.errors import require
from mrifeat.scans.formats.arrays import Stored, array_source
from mrifeat.scans.options import Domain, ReadOptions
from mrifeat.scans.source import Array, Source, check_size, check_stored

_DIMENSIONS = {0: "rows", 1: "columns", 2: "partitions", 3: "coils", 5: "echoes", 10: "echoes", 13: "slices"}


def _convention(shape: tuple[int, ...], domain: Domain) -> Sequence[str] | None:
    if domain == "kspace" and len(shape) == 3 and min(shape) > 1:
        return None
    # BART keeps one plane of a 3D scan in any two of its first three dimensions.
    spatial = [axis for axis, size in enumerate(shape[:3]) if size > 1]
    meaning = _DIMENSIONS | dict(zip(spatial, ("rows", "columns", "partitions"), strict=False))
    names = [meaning.get(axis, "?") if size > 1 else "" for axis, size in enumerate(shape)]
    return None if "?" in names or names.count("echoes") > 1 or len(spatial) < 2 else names


def open_source(path: Path, options: ReadOptions) -> Source:
    """Describe a pair of files, given either."""
    upper = path.suffix.isupper()
    data, header = (path.with_suffix(suffix.upper() if upper else suffix) for suffix in (".cfl", ".hdr"))
    require(data.is_file() and header.is_file(), f"needs both {data.name} and {header.name}: copy the pair")
    lines = [line.strip() for line in header.read_text(encoding="utf-8").splitlines()]
    require("# Dimensions" in lines[:-1], f"has no '# Dimensions' in {header.name}: it is not a BART header")
    sizes = [int(word) for word in lines[lines.index("# Dimensions") + 1].split()]
    while len(sizes) > 2 and sizes[-1] == 1:
        sizes.pop()
    shape = tuple(sizes)
    check_size(shape)
    check_stored(8 * math.prod(shape), data.stat().st_size)
    require(8 * math.prod(shape) == data.stat().st_size, f"is larger than {header.name} says: they are not a pair")

    def read(index: tuple[int | slice, ...]) -> Array:
        return np.memmap(data, np.complex64, "r", shape=shape, order="F")[index]

    return array_source(Stored(shape, True, lambda: read), _convention, options)
