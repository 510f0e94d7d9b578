"""Stand-in data and arguments for the examples. Each takes an encoder file, or uses none."""

import sys

import torch
from skimage.data import shepp_logan_phantom

from mrifeat import to_image, to_kspace

ENCODER = sys.argv[1] if len(sys.argv) > 1 else None


def toy_slices() -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Two complex 80×80 targets at fastMRI's scale, their zero-filled images, and the column mask."""
    phantom = torch.from_numpy(shepp_logan_phantom()[::5, ::5]).float()
    target = 3e-4 * torch.stack([phantom, phantom.T]) * torch.exp(1j * torch.linspace(0, 2, 80))
    columns = torch.arange(80)
    mask = (columns % 3 == 0) | ((columns - 40).abs() < 8)
    return target, to_image(mask * to_kspace(target)), mask
