"""Reconstructions that need no training."""

import torch
from torch import Tensor

from mrifeat import to_kspace
from recon.examples import Example

WAVELET_WEIGHT = 1e-3
_WAVELET_ITERATIONS = 100


def zero_filled(example: Example) -> Tensor:
    """The adjoint of the undersampled data."""
    return example.crop(example.sense.adjoint(example.measured))


def l1_wavelet(example: Example, weight: float = WAVELET_WEIGHT) -> Tensor:
    """sigpy's compressed sensing, on the CPU."""
    from sigpy.mri.app import L1WaveletRecon

    kspace, maps = to_kspace(example.measured, (-2,)).cpu().numpy(), example.maps.cpu().numpy()
    mask = example.mask.float().cpu().numpy()
    # Maps of unit length make the operator's norm at most 1, which spares sigpy its random power iteration.
    app = L1WaveletRecon(kspace, maps, weight, weights=mask, alpha=1.0, max_iter=_WAVELET_ITERATIONS, show_pbar=False)
    return example.crop(torch.from_numpy(app.run()))


REFERENCES = {"zero-filled": zero_filled, "l1-wavelet": l1_wavelet}
