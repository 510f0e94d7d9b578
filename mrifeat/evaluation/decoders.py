"""Decoders from features to a patch's magnitude, and the references that put their error in scale.

Each is fitted on some subjects' features `(N, D)` and magnitudes `(N, 90, 90)`, and returns its guess for others.
"""

import torch
from torch import Tensor, nn

from mrifeat._core.devices import seeded
from mrifeat._core.loop import rate_factor
from mrifeat.encoder.heads import N_FEATURES
from mrifeat.images.fourier import center_crop

DECODER_STEPS = 800
_BATCH = 64
_RIDGE = 1e-2  # of the features' mean variance


def patch_nrmse(decoded: Tensor, magnitudes: Tensor) -> Tensor:
    """‖decoded − magnitude‖ / ‖magnitude‖ for each patch."""
    errors: Tensor = (decoded - magnitudes).flatten(1).norm(dim=1) / magnitudes.flatten(1).norm(dim=1)
    return errors


def _whiten(fit: Tensor, other: Tensor) -> tuple[Tensor, Tensor]:
    """Decorrelate both sets, so that no encoder gains or loses by the scale of its directions."""
    mean = fit.mean(0)
    variances, vectors = torch.linalg.eigh((fit - mean).double().T.cov(correction=0))
    matrix = (vectors / (variances.clamp(min=0) + _RIDGE * variances.mean() + 1e-12).sqrt()).float()
    return (fit - mean) @ matrix, (other - mean) @ matrix


def ridge_decoder(features: Tensor, magnitudes: Tensor, queries: Tensor) -> Tensor:
    """Ridge regression. After regularised whitening it is one matrix product."""
    features, queries = _whiten(features, queries)
    mean = magnitudes.mean(0)
    coefficients = features.T @ (magnitudes - mean).flatten(1) / len(features)
    return (queries @ coefficients).view(-1, *mean.shape) + mean


def pixel_pca(magnitudes: Tensor, others: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The best linear code of 128 numbers: the codes of both sets, and the second set decoded."""
    mean = magnitudes.mean(0)
    centred = (magnitudes - mean).flatten(1)
    with seeded(0):
        basis = torch.svd_lowrank(centred, q=min(N_FEATURES + 32, len(centred)), niter=3)[2][:, :N_FEATURES]
    codes = (others - mean).flatten(1) @ basis
    return centred @ basis, codes, (codes @ basis.T).view_as(others) + mean


class _Decoder(nn.Module):
    """A linear layer to a 12×12 grid, then convolutions that raise it to 96×96."""

    def __init__(self, n_features: int) -> None:
        super().__init__()
        self.grid = nn.Linear(n_features, 12 * 12 * 16)
        self.convolutions = nn.Sequential(
            nn.Conv2d(16, 48, 3, padding=1),
            nn.LeakyReLU(0.2),
            nn.Conv2d(48, 64, 3, padding=1),
            nn.LeakyReLU(0.2),
            nn.PixelShuffle(2),
            nn.Conv2d(16, 16, 3, padding=1),
            nn.PixelShuffle(4),
        )

    def forward(self, features: Tensor) -> Tensor:
        images: Tensor = self.convolutions(self.grid(features).view(-1, 12, 12, 16).permute(0, 3, 1, 2))[:, 0]
        return images


def conv_decoder(features: Tensor, magnitudes: Tensor, queries: Tensor, *, steps: int = DECODER_STEPS) -> Tensor:
    """The paper's instrument: a convolutional decoder, with the same budget and seed for any features."""
    features, queries = _whiten(features, queries)
    mean = magnitudes.mean(0)
    shape = mean.shape[0], mean.shape[1]
    with seeded(0):
        decoder = _Decoder(features.shape[1]).to(features.device)
        batches = torch.randint(len(features), (steps, _BATCH)).to(features.device)
    optimizer = torch.optim.AdamW(decoder.parameters(), weight_decay=0.5, fused=True)
    with torch.enable_grad():
        for step, batch in enumerate(batches):
            optimizer.param_groups[0]["lr"] = 5e-3 * rate_factor(step, steps, 0.05)
            optimizer.zero_grad()
            patch_nrmse(center_crop(decoder(features[batch]), shape) + mean, magnitudes[batch]).mean().backward()
            optimizer.step()
    with torch.no_grad():
        return torch.cat([center_crop(decoder(chunk), shape) + mean for chunk in queries.split(256)])
