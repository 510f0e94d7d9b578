"""PNG and TIFF. Numbered pictures of one size are the slices of a volume, and so are the pages of a TIFF."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import tifffile
from PIL import Image

from mrifeat._core.errors import require
from mrifeat._core.kinds import PICTURE_SUFFIXES, suffix_of
from mrifeat.scans import anatomy
from mrifeat.scans.formats.companions import folder_state
from mrifeat.scans.options import ReadOptions
from mrifeat.scans.source import Array, Source, check_size


class _Header(NamedTuple):
    shape: tuple[int, int, int]
    has_channels: bool
    is_figure: bool = False


def _header(path: Path) -> _Header:
    if suffix_of(path) == ".png":
        with Image.open(path) as picture:
            is_figure = "matplotlib" in str(picture.info.get("Software")).lower()
            return _Header((1, picture.height, picture.width), picture.mode in ("P", "LA", "RGB", "RGBA"), is_figure)
    with tifffile.TiffFile(path) as file:
        series = file.series[0]
        has_channels = series.axes.endswith("S")
        *pages, height, width = series.shape[: -1 if has_channels else None]
        return _Header((int(np.prod(pages)), height, width), has_channels)


def _pixels(path: Path, header: _Header) -> Array:
    """`(pages, H, W, channels)`."""
    if suffix_of(path) == ".png":
        with Image.open(path) as picture:
            values = np.asarray(picture.convert("RGB") if header.has_channels else picture)
    else:
        values = tifffile.imread(path)
    return values.reshape(*header.shape, -1)[..., :3]


def _natural(path: Path) -> list[str | int]:
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", path.name))]


@lru_cache(maxsize=8)
def _stacks(folder: Path, state: object) -> list[list[Path]]:
    by_size: dict[object, dict[str, list[Path]]] = {}
    for path in sorted(folder.iterdir(), key=_natural):
        if suffix_of(path) in PICTURE_SUFFIXES and not path.name.startswith(".") and path.is_file():
            size: object = path  # what is a volume, a figure or damaged stands alone
            with suppress(OSError, ValueError, Image.DecompressionBombError):
                header = _header(path)
                size = header if header.shape[0] == 1 and not header.is_figure else path
            by_size.setdefault(size, {}).setdefault(re.sub(r"\d+(?=\D*$)", "#", path.name), []).append(path)
    stacks = []
    for by_name in by_size.values():
        named = list(by_name.values())
        is_numbered = any(len(stack) > 1 for stack in named)
        stacks += named if is_numbered else [[path for (path,) in named]]
    return stacks


def stacks_in(folder: Path) -> list[list[Path]]:
    """The files of each volume in a folder: those whose names differ only in their last number, in its order."""
    return _stacks(folder, folder_state(folder))


def open_source(files: Sequence[Path], options: ReadOptions) -> Source:
    """Describe the volume that these files make."""
    header = _header(files[0])
    n_pages, height, width = header.shape
    check_size(header.shape)
    require(options.axes is None, "is a picture, whose axes are known: drop --axes (axes=)")
    kind = "a figure" if header.is_figure else anatomy.by_name(re.sub(r"[\W_]*\d+$", "", files[0].stem))
    if header.has_channels and not kind and np.ptp(_pixels(files[len(files) // 2], header), axis=3).any():
        kind = anatomy.COLOUR_PICTURE

    def read(indices: Sequence[int]) -> Iterator[Array]:
        pixels = lru_cache(maxsize=1)(_pixels)
        for index in indices:
            values = pixels(files[index // n_pages], header)[None, index % n_pages]
            yield values.mean(3) if kind and header.has_channels else values[..., 0]

    return Source(read=read, shape=(len(files) * n_pages, 1, height, width), domain="image", not_anatomy=kind)
