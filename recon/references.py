"""Reconstructions that need no training."""

from dataclasses import replace

import torch
from torch import Tensor

from mrifeat import to_kspace
from recon.problem import Problem

WAVELET_WEIGHT = 1e-3
_WAVELET_ITERATIONS = 100


def zero_filled(problem: Problem) -> Tensor:
    """fastMRI's baseline, the root-sum-of-squares of the undersampled coil images, with the phase of their adjoint."""
    level = replace(problem, data=problem.measured).truth(rss=True)
    return torch.polar(level, problem.crop(problem.sense.adjoint(problem.measured)).angle())


def l1_wavelet(problem: Problem, weight: float = WAVELET_WEIGHT) -> Tensor:
    """sigpy's compressed sensing, on the CPU."""
    from sigpy.mri.app import L1WaveletRecon

    kspace, maps = to_kspace(problem.measured, (-2,)).cpu().numpy(), problem.maps.cpu().numpy()
    mask = problem.mask.float().cpu().numpy()
    # Maps of unit length make the operator's norm at most 1, which spares sigpy its random power iteration.
    app = L1WaveletRecon(kspace, maps, weight, weights=mask, alpha=1.0, max_iter=_WAVELET_ITERATIONS, show_pbar=False)
    return problem.crop(torch.from_numpy(app.run()))


REFERENCES = {"zero-filled": zero_filled, "l1-wavelet": l1_wavelet}
