"""Where an ISMRMRD file's readouts lie in k-space, whatever its converter made of the header."""

from typing import NamedTuple

import numpy as np

from mrifeat._core.errors import require
from mrifeat.scans.formats.header import Header
from mrifeat.scans.source import Array

_THINNEST_PARTITION = 0.25  # of a pixel's width. A slab that would have thinner ones is really one slice's thickness.


class Axis(NamedTuple):
    """One axis: the samples that were encoded, those of the grid that they go on, and the pixels to keep."""

    encoded: int
    grid: int
    kept: int

    def positions(self, offsets: Array) -> Array:
        """Places on the grid for samples at these `offsets` from the centre, with −1 for any that resampling drops."""
        positions = offsets + self.grid // 2
        if self.grid == self.encoded:  # k-space is periodic, so wrapping is exact and shifting would be a phase ramp
            return np.asarray(positions % self.grid)
        return np.where((positions >= 0) & (positions < self.grid), positions, -1)


def _is_ge(header: Header) -> bool:
    return header.vendor().startswith("ge") or any(header.parameter(name) is not None for name in ("ChopY", "ChopZ"))


def axes_of(header: Header) -> list[Axis]:
    """Readout, phase and partition. The grid has the reconstruction's pixel size, and the encoded field of view."""
    encoded = header.matrix("encodedSpace")
    require(encoded, "has no encodedSpace matrix in its header: convert it again")
    assert encoded
    axes = []
    for name, stored, kept in zip("xyz", encoded, header.matrix("reconSpace") or encoded, strict=True):
        wide, narrow = (header.number(f"encoding/{space}Space/fieldOfView_mm/{name}") for space in ("encoded", "recon"))
        pixel = (header.pixel_size() or (0,))[0]
        if name == "z" and wide and (_is_ge(header) or wide / stored < _THINNEST_PARTITION * pixel):
            # mridata.org's GE headers give a slice's thickness and spacing here.
            axes.append(Axis(stored, stored, stored))
            continue
        grid = max(round(kept * wide / narrow), 1) if wide and narrow and stored > 1 else stored
        axes.append(Axis(stored, grid, min(grid, kept)))
    return axes


def _limit(header: Header, axis: int, name: str) -> float | None:
    return header.number(f"encoding/encodingLimits/kspace_encoding_step_{axis}/{name}")


def within_limits(header: Header, counters: Array, axes: list[Axis]) -> Array:
    """Which readouts encode the image. GE's calibration lines follow the last one, with no flag."""
    inside = np.ones(len(counters), bool)
    for axis in (1, 2):
        steps, maximum = counters[f"kspace_encode_step_{axis}"], _limit(header, axis, "maximum")
        if maximum is not None:
            inside &= steps <= (maximum if _is_ge(header) else max(maximum, axes[axis].encoded - 1))
    return inside


def lines_of(header: Header, counters: Array, axis: int, encoding: Axis) -> Array:
    """Each readout's place along the phase (1) or partition (2) axis."""
    steps = counters[f"kspace_encode_step_{axis}"].astype(np.int64)
    require(
        np.ptp(steps) < max(encoding.encoded, encoding.grid),
        f"has encoding step {steps.max()}, outside its matrix of {encoding.encoded}: convert it again",
    )
    # Siemens' header always puts the centre half way, which is wrong under partial Fourier. Its readouts know better.
    stated = np.unique(counters["user"][:, 4 + axis])
    by_siemens = (
        header.vendor() in ("", "siemens") and len(stated) == 1 and max(steps.min(), 1) <= stated[0] <= steps.max()
    )
    centre = stated[0] if by_siemens else _limit(header, axis, "center")
    if centre is None or (centre == 0 and encoding.encoded > 1):  # unset
        centre = encoding.encoded // 2
    return encoding.positions(steps - int(centre))


def signs_of(header: Header, counters: Array) -> Array:
    """GE alternates the sign of the lines that it has not chopped, which would shift the image by half."""
    flips = np.zeros(len(counters), np.int64)
    for axis, name in ((1, "ChopY"), (2, "ChopZ")):
        if header.parameter(name) == 0:
            flips += counters[f"kspace_encode_step_{axis}"]
    return 1 - 2 * (flips % 2)
