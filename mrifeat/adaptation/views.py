"""Views of one place that differ as it would between two people: in depth, pose, size, shape and contrast.

There is no mirroring, since the sides of a body differ. The strengths were tuned on abdomens and brain tumours.
"""

import numpy as np
import torch
from torch import Tensor, nn

from mrifeat._core.devices import sent
from mrifeat.adaptation.artefacts import with_artefacts
from mrifeat.patches.corners import PATCH_SIZE
from mrifeat.patches.patchset import PatchSet

# Deviations: in radians, of the log of the size, in pixels, in pixels, of the log of the gain and of the gamma.
_ROTATION, _ZOOM, _WARP, _SHIFT, _BIAS, _GAMMA = 0.2, 0.15, 4.0, 2.0, 0.2, 0.2
_N_KNOTS = 5  # of the warp, along each side. It is odd, so that one knot can pin the centre.
_MARGIN = 24  # pixels round a patch that its view may reach into
_DEGRADED_SHARE = 0.9


def _adjacent_slices(patches: PatchSet) -> Tensor:
    """`(slices, 3)`: each slice and those before and after it in its file, or itself again where there is none."""
    numbers = {(origin.file, origin.slice): number for number, origin in enumerate(patches.origins)}
    rows = [
        # The slices of a bare tensor may be of any scans.
        [
            number if origin.file == "tensor" else numbers.get((origin.file, origin.slice + step), number)
            for step in (0, -1, 1)
        ]
        for number, origin in enumerate(patches.origins)
    ]
    return torch.tensor(rows, device=patches.positions.device)


def _surroundings(patches: PatchSet, positions: Tensor) -> Tensor:
    """Complex patches with `_MARGIN` more on each side, black beyond the slice."""
    slices, offsets = positions[:, 0], torch.arange(-_MARGIN, PATCH_SIZE + _MARGIN, device=positions.device)
    height, width = patches.shapes[slices, :, None].unbind(1)
    rows, columns = positions[:, 1:2] + offsets, positions[:, 2:] + offsets
    inside_rows, inside_columns = rows.clamp(min=0).minimum(height - 1), columns.clamp(min=0).minimum(width - 1)
    pixels = patches.pixels.take(
        (patches.starts[slices, None] + inside_rows * width)[:, :, None] + inside_columns[:, None]
    )
    return pixels * ((rows == inside_rows)[:, :, None] & (columns == inside_columns)[:, None])


def _smooth(knots: np.ndarray, device: torch.device) -> Tensor:
    """Knots `(N, C, k, k)` as fields over a patch."""
    field: Tensor = nn.functional.interpolate(
        sent(knots, device, torch.float32), PATCH_SIZE, mode="bicubic", align_corners=True
    )
    return field


class Views:
    """Draws views of places in `patches`. The few random numbers come from the host, and the work is on the device."""

    def __init__(self, patches: PatchSet) -> None:
        self.patches, self._adjacent = patches, _adjacent_slices(patches)

    def __call__(self, positions: Tensor, rng: np.random.Generator, *, degrade: bool = False) -> Tensor:
        """A complex view `(N, 90, 90)` of each place. With `degrade`, most have a reconstruction's artefacts too."""
        count, device = len(positions), positions.device
        slices = self._adjacent[positions[:, 0], sent(rng.integers(3, size=count), device)]
        around = _surroundings(self.patches, torch.cat([slices[:, None], positions[:, 1:]], 1))

        # 1. Where each knot is taken from, as x + iy about the centre.
        line = np.linspace(-0.5, 0.5, _N_KNOTS) * (PATCH_SIZE - 1)
        pose = np.exp(rng.normal(0, _ZOOM, (count, 1, 1)) + 1j * rng.normal(0, _ROTATION, (count, 1, 1)))
        warp = rng.normal(0, _WARP, (count, 2, _N_KNOTS, _N_KNOTS))
        warp[:, :, _N_KNOTS // 2, _N_KNOTS // 2] = 0
        moved = (pose - 1) * (line + 1j * line[:, None])
        knots = np.stack([moved.real, moved.imag], 1) + warp + rng.normal(0, _SHIFT, (count, 2, 1, 1))
        pixels = torch.arange(PATCH_SIZE, device=device) - (PATCH_SIZE - 1) / 2
        grid = _smooth(knots, device).permute(0, 2, 3, 1) + torch.stack(
            torch.meshgrid(pixels, pixels, indexing="xy"), 2
        )
        channels = torch.view_as_real(around).permute(0, 3, 1, 2)
        sampled = nn.functional.grid_sample(channels, grid / (around.shape[-1] / 2), "bicubic", align_corners=False)
        view = torch.complex(*sampled.unbind(1))

        # 2. A coil's shading, and another contrast.
        level = view.abs()
        level = (level / level.amax((1, 2), keepdim=True).clamp(min=1e-30)).clamp(min=1e-6)
        gamma = sent(np.exp(rng.normal(0, _GAMMA, (count, 1, 1))), device, torch.float32)
        view = view.sgn() * (gamma * level.log() + _smooth(rng.normal(0, _BIAS, (count, 1, 2, 2)), device)[:, 0]).exp()
        n_whole = count - round(_DEGRADED_SHARE * count) if degrade else count
        return view if n_whole == count else torch.cat([view[:n_whole], with_artefacts(view[n_whole:], rng)])
