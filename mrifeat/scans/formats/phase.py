"""The units of a stored phase."""

import math

import numpy as np

from mrifeat._core.errors import InputError
from mrifeat.scans.anatomy import Tags
from mrifeat.scans.source import Array

# One cycle in radians, degrees, Siemens' two integer scales, milliradians and 16 bits.
_CYCLES = (2 * math.pi, 360, 4096, 8192, 2000 * math.pi, 65536)


def radians_per_unit(sample: Array, intercept: float, tags: Tags) -> float:
    """From some planes `(N, H, W)` of a phase, the intercept that its file has added to them, and its attributes."""
    return 2 * math.pi / _cycle(np.nan_to_num(sample.astype(np.float64)), intercept, tags)


def _cycle(sample: Array, intercept: float, tags: Tags) -> float:
    span, largest = float(np.ptp(sample)), float(np.abs(sample).max())
    # 1. The scaling of stored integers centres a cycle on 0, however little of it a masked image shows.
    for cycle in _CYCLES:
        if math.isclose(-2 * intercept, cycle, rel_tol=2e-3) and largest <= 0.501 * cycle:
            return cycle
    # 2. Sidecars say radians over Siemens' integers too.
    are_integers = largest > 7 and bool((sample == sample.round()).all())
    if tags.get("Units") == "rad" and not are_integers:
        return 2 * math.pi
    # 3. GE's integers are milliradians.
    maker = str(tags.get("Manufacturer", "")).lower()
    if are_integers and maker.startswith("ge") and largest <= 1001 * math.pi:
        return 2000 * math.pi
    # 4. A phase that wraps spans one cycle. A masked background is zero, and its edge is no wrap.
    wraps = span > 0 and (np.abs(np.diff(np.where(sample == 0, np.nan, sample), axis=1)) > 0.9 * span).any()
    if largest <= 2.001 * math.pi and (span > 0.1 or not wraps):
        return 2 * math.pi
    if wraps:
        return next((cycle for cycle in _CYCLES if 0.95 * cycle < span < 1.001 * cycle), span)
    # 5. Siemens' integers run from −4096 once rescaled, and else from 0 to 4095.
    by_siemens = "siemens" in maker or "P" in (tags.get("ImageType") or ())
    if are_integers and largest <= 4096 and (by_siemens or span > 0.9 * 8192):
        return 8192 if sample.min() < 0 else 4096
    raise InputError(
        f"has a phase from {sample.min():g} to {sample.max():g} in unknown units: save it as NIfTI in radians, "
        'with {"Units": "rad"} in its JSON sidecar if it is unwrapped'
    )
