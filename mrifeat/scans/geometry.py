"""Where a volume lies in the patient.

An affine is a 4×4 matrix from the index (slice, row, column, 1) to millimetres towards the patient's right, anterior
and superior (RAS+, as in NIfTI).
"""

from typing import NamedTuple

import numpy as np
from torch import Tensor, nn

from mrifeat._core.errors import require
from mrifeat.scans.source import Array

LPS_TO_RAS = np.diag([-1.0, -1, 1, 1])  # DICOM's and ITK's axes point left and posterior

_LEFT, _POSTERIOR, _INFERIOR = -np.eye(3)
# Where a radiologist's rows and columns run in sagittal, coronal and axial slices.
_UPRIGHT = np.array([[_INFERIOR, _POSTERIOR], [_INFERIOR, _LEFT], [_POSTERIOR, _LEFT]])
_TOLERANCE = 0.1  # voxels: headers round their numbers


def stated(affine: Array) -> Array | None:
    """`affine`, or None if it is what programs write when they know no geometry."""
    is_usable = np.isfinite(affine).all() and np.linalg.det(affine) != 0
    return affine if is_usable and not np.allclose(affine, np.eye(4)) else None


def has_position(affine: Array) -> bool:
    """Whether a header gave more than the voxels' size."""
    return bool(affine[:3, 3].any() or np.count_nonzero(affine[:3, :3]) > 3 or (affine < 0).any())


class Reorientation(NamedTuple):
    """How to show slices upright: transpose them or not, and then reverse these of their last two axes."""

    transpose: bool = False
    reverse: tuple[int, ...] = ()

    @classmethod
    def upright(cls, affine: Array | None) -> Reorientation:
        """The turn for slices with this affine. Without one they stay as they are."""
        if affine is None or not has_position(affine):
            return cls()
        directions = affine[:3, 1:3] / np.linalg.norm(affine[:3, 1:3], axis=0)
        cosines = _UPRIGHT[np.abs(np.cross(*directions.T)).argmax()] @ directions
        transpose = bool(np.abs(cosines[:, ::-1]).trace() > np.abs(cosines).trace())
        along = (cosines[:, ::-1] if transpose else cosines).diagonal()
        return cls(transpose, tuple(axis for axis, cosine in zip((-2, -1), along, strict=True) if cosine < 0))

    def __call__(self, images: Tensor) -> Tensor:
        images = images.mT if self.transpose else images
        return (images.flip(self.reverse) if self.reverse else images).contiguous()

    def point(self, row: int, column: int, shape: tuple[int, ...]) -> tuple[int, int]:
        """Where a pixel of a slice of `shape` goes."""
        step = -1 if self.transpose else 1
        places = zip((-2, -1), [row, column][::step], shape[-2:][::step], strict=True)
        row, column = (size - 1 - index if axis in self.reverse else index for axis, index, size in places)
        return row, column


def on_grid(volume: Tensor, affine: Array, grid: Array, shape: tuple[int, ...], *, pad: bool = False) -> Tensor:
    """The same voxels in the order and extent of another grid. Nothing is interpolated.

    Args:
        volume: `(slices, H, W, ...)`, whose affine is `affine`.
        grid: the other's affine.
        shape: its slices, height and width.
        pad: fill with zeros where `volume` does not reach, and do not refuse it.
    """
    exact = np.linalg.solve(affine, grid)[:3]  # from the grid's indices to the volume's
    steps, start = exact[:, :3].round().astype(int), exact[:, 3].round().astype(int)
    drift = np.abs(exact[:, :3] - steps) @ (np.array(shape) - 1) + np.abs(exact[:, 3] - start)
    require(np.array_equal(steps @ steps.T, np.eye(3)) and drift.max() < _TOLERANCE, "lies on another grid")
    axes = np.abs(steps).argmax(0)
    volume = volume.permute(*map(int, axes), *range(3, volume.ndim))
    for axis, size in enumerate(shape):
        first, length = int(start[axes[axis]]), volume.shape[axis]
        if steps[axes[axis], axis] < 0:
            volume, first = volume.flip(axis), length - 1 - first
        require(-size < first < length, "lies elsewhere in the patient")
        require(pad or 0 <= first <= length - size, "covers only a part of the field of view")
        volume = nn.functional.pad(volume, [0, 0] * (volume.ndim - 1 - axis) + [-first, first + size - length])
    return volume.contiguous()
