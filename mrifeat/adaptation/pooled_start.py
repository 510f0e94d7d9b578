"""The closed-form fit of a pooled head: the directions in which anatomy varies most and nuisances least.

Let X be the standardised stage means of N crops, and each V those of another view of the same crops. With
C(Y) = YᵀY / N, the nuisances' covariance is

    W = Σ C(V − X) + λ I

The first 96 features are the leading solutions v of C(X) v = μ W v, as in linear discriminant analysis with each crop
as its own class. The other 32 are the principal components of the coarse pixels, which keep the patch's layout.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from mrifeat.encoder.heads import N_FEATURES, PooledHead

_N_LAYOUT = 32
_LAYOUT_LENGTH = 0.2  # beside 1 for the others
_RIDGE = 0.2  # λ, as a share of the mean variance
_EVENING, _LAYOUT_EVENING = 1 / 8, 1 / 4  # a direction of variance μ is divided by this power of μ


def _covariance(rows: Tensor) -> Tensor:
    return rows.T @ rows / len(rows)


def _directions(inputs: Tensor, nuisances: Sequence[Tensor], count: int, evening: float) -> Tensor:
    """At most `count` rows that take `inputs` to features of unit root-mean-square length."""
    signal = _covariance(inputs)
    ridge = _RIDGE * signal.diagonal().mean().clamp(min=1e-12) * torch.eye(len(signal))
    whitening = torch.linalg.cholesky(sum((_covariance(view - inputs) for view in nuisances), ridge)).inverse()
    ratios, vectors = (part.flip(-1) for part in torch.linalg.eigh(whitening @ signal @ whitening.T))
    count = min(count, len(inputs) // 2, int((ratios > 1e-5 * ratios[0]).sum()))
    directions: Tensor = whitening.T @ vectors[:, :count] / ratios[:count] ** evening
    return directions.T / (inputs @ directions).square().sum(1).mean().sqrt()


@torch.no_grad()
def fit_pooled_head(head: PooledHead, pooled: Tensor, nuisances: Sequence[Tensor]) -> None:
    """Fit `head` in place. Features that too few crops leave open keep their random weights.

    Args:
        head: the head to fit.
        pooled: its input for N crops, `(N, D)`.
        nuisances: its inputs for changed views of those crops. With none, the fit is a plain PCA.
    """
    n_means = sum(head.sizes[:-1])
    inputs = head.standardise_to(pooled, [1.0] * len(head.sizes)).cpu()
    changed = [((view - head.centre) * head.scale)[:, :n_means].cpu() for view in nuisances]
    anatomy = _directions(inputs[:, :n_means], changed, N_FEATURES - _N_LAYOUT, _EVENING)
    layout = _LAYOUT_LENGTH * _directions(inputs[:, n_means:], [], _N_LAYOUT, _LAYOUT_EVENING)
    head.linear.weight[: len(anatomy) + len(layout)] = torch.block_diag(anatomy, layout).to(head.centre)
    head.linear.bias.zero_()
