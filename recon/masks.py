"""fastMRI's column masks."""

import numpy as np
import torch
from fastmri.data.subsample import EquispacedMaskFractionFunc, RandomMaskFunc
from torch import Tensor

from recon.choices import MaskKind

_CENTRE = 0.32  # over the acceleration: fastMRI's 8% at 4× and 4% at 8×


def centre_lines(n_columns: int, acceleration: int) -> int:
    """The width of the window about the centre that every mask keeps."""
    count = round(n_columns * _CENTRE / acceleration)
    # fastMRI puts an even count one column off the centre of an odd width.
    return count - (n_columns % 2 == 1 and count % 2 == 0)


def draw_mask(n_columns: int, kind: MaskKind, acceleration: int, rng: np.random.Generator) -> Tensor:
    """A boolean mask `(n_columns,)`."""
    function = (RandomMaskFunc if kind == "random" else EquispacedMaskFractionFunc)(
        [_CENTRE / acceleration], [acceleration]
    )
    mask: Tensor = function((1, n_columns, 2), seed=int(rng.integers(2**32)))[0].flatten().bool()
    return mask


def sampled_centre(mask: Tensor) -> int:
    """The width of the widest fully sampled window about the centre."""
    middle = len(mask) // 2
    whole = [bool(mask[middle - width // 2 :][:width].all()) for width in range(1, len(mask) + 1)]
    return int(torch.tensor(whole).cumprod(0).sum())
