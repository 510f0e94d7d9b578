"""The closed-form fit of a grid head.

Let X `(N, D)` be the head's standardised input for N crops, and P their centred magnitudes, one crop a row.

1. The *layout* directions predict P's leading principal components V by ridge regression:

       L = Xᵀ (X Xᵀ + λ I)⁻¹ P V

2. The features X L account for part of X itself. By least squares, X ≈ X L Bᵀ with the loadings

       B = Xᵀ (X L)⁺ᵀ

3. The other directions are the principal components U of what is left, X − X L Bᵀ. As directions in X they are

       R = U − L Bᵀ U,    since (X − X L Bᵀ) U = X R

4. The head's weight is [L, R]ᵀ, with each direction rescaled so that no few features dominate.
"""

import torch
from torch import Tensor

from mrifeat.encoder.heads import N_FEATURES, GridHead

_N_LAYOUT = 96  # of the 128 features
_STAGE_LENGTHS = (1.0, 0.5, 0.5, 0.5)  # of each stage's part of X. The stem's finest grid holds most of the layout.
_RIDGE = 0.2  # λ, as a share of the mean squared length of X's rows
_OVERSAMPLING = 32  # extra directions that make the randomised SVD accurate
_RANK_TOLERANCE = 1e-3  # of the largest singular value
_FEATURE_DEVIATION = 0.1  # 128 features of this size make a vector of about unit length


def _principal_directions(centred: Tensor, count: int) -> Tensor:
    """The first `count` principal directions of the rows, as columns; fewer if the rank is lower."""
    _, singular_values, directions = torch.svd_lowrank(centred, q=min(count + _OVERSAMPLING, len(centred)), niter=2)
    rank = int((singular_values > _RANK_TOLERANCE * singular_values[0]).sum())
    return directions[:, : min(count, rank)]


def _layout_directions(inputs: Tensor, magnitudes: Tensor, count: int) -> Tensor:
    """L of step 1. There are fewer crops than inputs, so the regression is solved in its dual form."""
    pixels = (magnitudes - magnitudes.mean(0)).flatten(1)
    components = pixels @ _principal_directions(pixels, count)
    gram = inputs @ inputs.T
    gram.diagonal().add_(_RIDGE * sum(length**2 for length in _STAGE_LENGTHS))
    return inputs.T @ torch.cholesky_solve(components, torch.linalg.cholesky(gram))


def _residual_directions(inputs: Tensor, layout: Tensor, count: int) -> Tensor:
    """R of steps 2 and 3."""
    features = inputs @ layout
    loadings: Tensor = inputs.T @ torch.linalg.pinv(features).T
    directions = _principal_directions(inputs - features @ loadings.T, count)
    return directions - layout @ (loadings.T @ directions)


def _evened(directions: Tensor, inputs: Tensor) -> Tensor:
    """Step 4: a feature of deviation s gets one proportional to √s. Full whitening would amplify the weakest."""
    root_deviations: Tensor = (inputs @ directions).square().mean(0) ** 0.25
    return _FEATURE_DEVIATION * directions / root_deviations / root_deviations.mean()


@torch.no_grad()
def fit_grid_head(head: GridHead, pooled: Tensor, magnitudes: Tensor | None) -> None:
    """Fit `head` in place. Features that too few crops leave open keep their random weights.

    Args:
        head: the head to fit.
        pooled: its input for N crops, `(N, D)`.
        magnitudes: those crops, `(N, H, W)`. None leaves out the layout directions, so that the head is a plain PCA.
    """
    inputs = head.standardise_to(pooled, _STAGE_LENGTHS)

    # Few crops get fewer directions, or the last ones would be fitted to rounding error.
    n_crops, n_inputs = inputs.shape
    if magnitudes is None:
        layout = inputs.new_zeros((n_inputs, 0))
    else:
        layout = _layout_directions(inputs, magnitudes, min(_N_LAYOUT, n_crops // 2))
    residual = _residual_directions(inputs, layout, min(N_FEATURES - layout.shape[1], n_crops // 4))

    weight = torch.cat([_evened(layout, inputs), _evened(residual, inputs)], 1).T
    head.linear.weight[: len(weight)] = weight
    head.linear.bias.zero_()
