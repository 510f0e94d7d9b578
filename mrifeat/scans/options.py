"""What the user says of files that do not describe themselves. The CLI imports this, so it imports nothing heavy."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from mrifeat._core.errors import require

Domain = Literal["kspace", "image"]


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """How to read scans.

    Attributes:
        domain: Whether BART, MATLAB and NumPy arrays are k-space or images.
        key: The variable or HDF5 dataset to read, in files that hold several.
        axes: The array's axes in order, such as rows,columns,coils.
        subjects: A CSV of file and subject, so that repeat scans of one person stay together.
        all_images: Also take what is no anatomy, such as localisers, maps, label maps and secondary images.
    """

    domain: Domain | None = None
    key: str | None = None
    axes: str | None = None
    subjects: Path | None = None
    all_images: bool = False

    def __post_init__(self) -> None:
        require(self.domain in (None, "kspace", "image"), f"got domain {self.domain!r}: use 'kspace' or 'image'")
