"""Whether a patch is found again after changes that leave its anatomy as it was."""

from collections.abc import Collection

import numpy as np
import torch
from torch import Tensor

from mrifeat.adaptation.artefacts import from_degraded, undersampled
from mrifeat.patches.corners import PATCH_SIZE
from mrifeat.patches.patchset import PatchSet

CHANGES = ("phase", "gain", "smooth phase", "shift", "noise", "undersampling")
GALLERY = 500
_TOP = 5
_SHIFT, _NOISE = 2, 0.03


def perturb(patches: PatchSet, indices: Tensor, changes: Collection[str], rng: np.random.Generator) -> Tensor:
    """The patches at `indices`, after the named `CHANGES`."""
    positions, count = patches.positions[indices].clone(), len(indices)
    if "shift" in changes:
        room = positions[:, 1:] + PATCH_SIZE + _SHIFT <= patches.shapes[positions[:, 0]]
        positions[:, 1:] += torch.where(room, _SHIFT, -_SHIFT)
    images = (
        from_degraded(patches, positions, undersampled, rng) if "undersampling" in changes else patches.crop(positions)
    )
    if "phase" in changes:
        images = images * torch.from_numpy(np.exp(2j * np.pi * rng.random((count, 1, 1)))).to(images)
    if "gain" in changes:
        images = images * torch.from_numpy(2 ** rng.uniform(-1, 1, (count, 1, 1))).to(images)
    if "smooth phase" in changes:
        knots = torch.from_numpy(rng.standard_normal((count, 1, 3, 3), np.float32))
        field = torch.nn.functional.interpolate(knots, PATCH_SIZE, mode="bicubic", align_corners=True)
        images = images * torch.exp(1j * field[:, 0])
    if "noise" in changes:
        noise = torch.view_as_complex(torch.from_numpy(rng.standard_normal((*images.shape, 2), np.float32)))
        images = images + noise * images.abs().amax((1, 2), keepdim=True) * (_NOISE / 2**0.5)
    return images


def found_again(queries: Tensor, gallery: Tensor) -> Tensor:
    """Whether gallery item i is among query i's five nearest. A tie counts against it, so collapse scores zero."""
    similarity = queries @ gallery.T
    return (similarity >= similarity.diagonal()[:, None]).sum(1) <= _TOP
