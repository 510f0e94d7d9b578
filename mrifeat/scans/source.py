"""What every format's reader returns: a description of the file, and a way to read slices of it."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from mrifeat._core.errors import require
from mrifeat.scans.options import Domain

Array = NDArray[Any]

# A 3D 32-coil knee of 512×512×256 has 2.1e9 samples.
MAX_SAMPLES = 2**34
MAX_SLICE_SAMPLES = 2**28
MAX_DEFLATE_RATIO = 1032  # the most that zlib can compress
# No image axis is shorter, so such an axis holds coils, or real and imaginary parts.
MIN_MATRIX = 17


@dataclass(frozen=True, kw_only=True)
class Source:
    """A file as its header describes it.

    Attributes:
        read: gives the slices at some indices one by one, each `(coils, rows, columns)`.
        shape: `(slices, coils, rows, columns)`, as stored.
        crop: the image's shape, where that is not `(rows, columns)`.
        n_lines: how many central columns were encoded, where the others only interpolate.
        read_target: gives the magnitude reference `(slices, H, W)`, where the file stores one.
        pixel_size: in millimetres, along rows and columns.
        affine: from (slice, row, column) to RAS+ millimetres, where the file says where it lies.
        n_frames: how many echoes or frames of each slice follow one another. The affine counts them as one.
        axes: the names of the stored array's axes, where it is one array.
        masked: the file declares itself undersampled.
        not_anatomy: what the file is, if it says that it is no anatomy.
        notes: what a user should know of how it is read.
    """

    read: Callable[[Sequence[int]], Iterable[Array]]
    shape: tuple[int, int, int, int]
    domain: Domain
    crop: tuple[int, int] | None = None
    n_lines: int | None = None
    read_target: Callable[[], Array] | None = None
    subject: str | None = None
    acquisition: str | None = None
    pixel_size: tuple[float, float] | None = None
    affine: Array | None = None
    n_frames: int = 1
    axes: tuple[str, ...] = ()
    masked: bool = False
    not_anatomy: str | None = None
    notes: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        check_size(self.shape)
        check_size(self.shape[1:], MAX_SLICE_SAMPLES)


def frames_note(n_frames: int) -> tuple[str, ...]:
    """What a user should know where each slice has several images."""
    return (f"{n_frames} echoes or frames, read as further slices",) if n_frames > 1 else ()


def check_size(shape: tuple[int, ...], limit: int = MAX_SAMPLES) -> None:
    """Refuse an empty array, or one larger than any real scan, before anything is allocated."""
    require(all(size > 0 for size in shape), f"holds an empty array of shape {shape}")
    require(math.prod(shape) <= limit, f"claims shape {shape}, over the limit of {limit:,} samples: check its header")


def check_stored(claimed: int, stored: int) -> None:
    """Refuse a file with fewer bytes of data than its header claims."""
    require(stored >= claimed, f"is truncated: its header claims {claimed:,} bytes and it holds {stored:,}")
