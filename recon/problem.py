"""One slice as a reconstruction problem."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from mrifeat import (
    CALIBRATION,
    ScanError,
    ScanFile,
    center_crop,
    compress_coils,
    estimate_maps,
    mend_maps,
    restore_lost_signal,
    sampled_points,
    sent,
    to_image,
)
from recon.choices import MaskKind
from recon.masks import centre_lines, draw_mask, sampled_centre
from recon.physics import Sense

_MIN_CENTRE = 4  # columns


@dataclass(frozen=True)
class Problem:
    """A slice, scaled so that its low-resolution image peaks at 1. All but `data` comes from the sampled centre.

    Attributes:
        data: hybrid `(coils, H, W)`, with every column that the file has. Networks see it through `measured`.
        maps: `(coils, H, W)`.
        mask: the columns that a reconstruction may use.
        centre: how many central columns are fully sampled.
        scale: multiplies a result back to the file's scale.
        width: the columns of the file's image, which may be fewer than `W`.
        n_lines: the central columns that masks are drawn on. Any others only interpolate.
    """

    data: Tensor
    maps: Tensor
    mask: Tensor
    centre: int
    scale: float
    width: int
    n_lines: int

    @property
    def sense(self) -> Sense:
        """The forward model."""
        return Sense(self.maps, self.mask)

    @property
    def measured(self) -> Tensor:
        """The undersampled data."""
        return self.data * self.mask

    def crop(self, image: Tensor) -> Tensor:
        """An image `(H, W)` at the file's width."""
        return center_crop(image, (image.shape[-2], self.width))

    def truth(self, *, rss: bool) -> Tensor:
        """The fully sampled image: complex and combined with `maps`, or the root-sum-of-squares."""
        coils = to_image(self.data, (-1,))
        if rss:
            return self.crop(coils.abs().square().sum(0).sqrt())
        return self.crop(restore_lost_signal((self.maps.conj() * coils).sum(0), coils))

    def undersampled(self, kind: MaskKind, acceleration: int, rng: np.random.Generator) -> Self:
        """The same slice under a fresh mask."""
        n_columns = len(self.mask)
        first, drawn = n_columns // 2 - self.n_lines // 2, torch.zeros_like(self.mask)
        drawn[first : first + self.n_lines] = draw_mask(self.n_lines, kind, acceleration, rng)
        return replace(self, mask=self.mask & drawn)

    def band(self, rows: int | None, rng: np.random.Generator) -> Self:
        """A random band of `rows` rows, or the whole slice."""
        if rows is None or rows >= self.data.shape[1]:
            return self
        top = int(rng.integers(self.data.shape[1] - rows + 1))
        return replace(self, data=self.data[:, top : top + rows].clone(), maps=self.maps[:, top : top + rows].clone())

    def pin_memory(self) -> Self:
        """The same problem in page-locked memory, from which a GPU copies without making the host wait."""
        return replace(self, data=self.data.pin_memory(), maps=self.maps.pin_memory(), mask=self.mask.pin_memory())

    def to(self, device: torch.device) -> Self:
        """The same problem on `device`."""
        return replace(self, data=sent(self.data, device), maps=sent(self.maps, device), mask=sent(self.mask, device))


def acquired_columns(kspace: Tensor) -> Tensor:
    """Which columns of `(coils, rows, columns)` hold any data."""
    return sampled_points(kspace).any(0)


def make_problem(file: ScanFile, kspace: Tensor, acceleration: int | None, max_coils: int) -> Problem:
    """Prepare one slice of `file` for masks of `acceleration` or, with None, as it was sampled."""
    acquired, (height, width) = acquired_columns(kspace), file.image_shape
    n_columns = len(acquired)
    n_lines = file.source.n_lines or n_columns
    if not acquired.any():
        acquired = ~acquired  # an empty slice reconstructs as zeros
    centre = min(sampled_centre(acquired), centre_lines(n_lines, acceleration) if acceleration else n_columns)
    if centre < _MIN_CENTRE and len(kspace) > 1:
        raise ScanError(
            file.path, f"has {centre} fully sampled central columns, too few for coil maps: it needs {_MIN_CENTRE}"
        )
    if len(kspace) > 1:  # the maps take their phase from the first coil, so that must be the strongest virtual one
        kspace = compress_coils(kspace, max_coils, width=min(centre, CALIBRATION))
    maps = estimate_maps(kspace, width=max(centre, 1), crop=(height, n_columns))
    data = center_crop(to_image(kspace, (-2,)), (height, n_columns))
    if len(kspace) > 1:
        maps = mend_maps(maps, data, centre)
    window = (torch.arange(n_columns) - n_columns // 2 + centre // 2).remainder(n_columns) < max(centre, 1)
    scale = float(Sense(maps, window).adjoint(data).abs().max()) or 1.0
    return Problem(data / scale, maps, acquired, centre, scale, width, n_lines)
