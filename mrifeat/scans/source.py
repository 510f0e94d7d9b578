"""What every format's reader returns: a description of the file, and a way to read slices of it."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from numpy.typing import NDArray

from mrifeat.errors import require

Domain = Literal["kspace", "image"]
Array = NDArray[Any]

# A 3D 32-coil knee of 512×512×256 has 2.1e9 samples.
MAX_SAMPLES = 2**34
MAX_SLICE_SAMPLES = 2**28


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """What the user says of files that do not describe themselves.

    Attributes:
        domain: whether the array is k-space or images.
        key: the variable to read, in a file that holds several.
        axes: the array's axes in order, such as `"rows,columns,coils"`.
    """

    domain: Domain | None = None
    key: str | None = None
    axes: str | None = None

    def __post_init__(self) -> None:
        require(self.domain in (None, "kspace", "image"), f"got domain {self.domain!r}: use 'kspace' or 'image'")


@dataclass(frozen=True, kw_only=True)
class Source:
    """A file as its header describes it.

    Attributes:
        read: gives one slice, `(coils, rows, columns)`.
        shape: `(slices, coils, rows, columns)`, as stored.
        crop: the image's shape, where that is not `(rows, columns)`.
        read_target: gives the magnitude reference of one slice, where the file stores one.
        pixel_size: in millimetres, along rows and columns.
        masked: the file declares itself undersampled.
    """

    read: Callable[[int], Array]
    shape: tuple[int, int, int, int]
    domain: Domain
    crop: tuple[int, int] | None = None
    read_target: Callable[[int], Array] | None = None
    subject: str | None = None
    acquisition: str | None = None
    pixel_size: tuple[float, float] | None = None
    masked: bool = False

    def __post_init__(self) -> None:
        check_size(self.shape)
        check_size(self.shape[1:], MAX_SLICE_SAMPLES)


def check_size(shape: tuple[int, ...], limit: int = MAX_SAMPLES) -> None:
    """Refuse an empty array, or one larger than any real scan, before anything is allocated."""
    require(all(size > 0 for size in shape), f"holds an empty array of shape {shape}")
    require(math.prod(shape) <= limit, f"claims shape {shape}, over the limit of {limit:,} samples: check its header")


def check_stored(claimed: int, stored: int) -> None:
    """Refuse a file with fewer bytes of data than its header claims."""
    require(stored >= claimed, f"is truncated: its header claims {claimed:,} bytes and it holds {stored:,}")
