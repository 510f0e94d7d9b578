"""The closed-form start: a grid head, and the layout term's read-out, fitted before any training.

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

from mrifeat._core.devices import seeded
from mrifeat.adaptation.augment import Stream, as_grey, fresh_crops, random_stream
from mrifeat.adaptation.objective import coarse_pixels, fit_readout
from mrifeat.adaptation.recipe import Recipe
from mrifeat.encoder.folding import frozen
from mrifeat.encoder.heads import N_FEATURES, GridHead
from mrifeat.encoder.model import Encoder
from mrifeat.patches.patchset import PatchSet

_MAX_CROPS, _CROPS_PER_PATCH, _BATCH = 4096, 4, 64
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


def _stage_scales(centred: Tensor, sizes: list[int]) -> Tensor:
    """The factors `(D,)` that bring each stage's columns to its root-mean-square length in `_STAGE_LENGTHS`."""
    scales = []
    for stage, wanted_length in zip(centred.split(sizes, 1), _STAGE_LENGTHS, strict=True):
        length = float(stage.square().sum(1).mean().sqrt()) or 1.0
        scales.append(torch.full((stage.shape[1],), wanted_length / length))
    return torch.cat(scales)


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
    head.centre.copy_(pooled.mean(0))
    centred = pooled - head.centre
    head.scale.copy_(_stage_scales(centred, head.sizes))
    inputs = centred * head.scale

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


def _sample(encoder: Encoder, patches: PatchSet, recipe: Recipe, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """The head's input `(N, D)` for random magnitude crops, and those crops `(N, H, W)`."""
    network = frozen(encoder, dtype)
    rng = random_stream(recipe.seed, Stream.START)
    chosen = torch.from_numpy(rng.integers(len(patches), size=min(_MAX_CROPS, _CROPS_PER_PATCH * len(patches))))
    pooled, magnitudes = [], []
    for indices in chosen.split(_BATCH):
        grey = as_grey(network.prepare(fresh_crops(patches, indices, rng, jitter=recipe.jitter, flip=recipe.flip)))
        pooled.append(network.pooled(grey.to(dtype)))
        magnitudes.append(grey[:, 0])
    return torch.cat(pooled), torch.cat(magnitudes)


@torch.no_grad()
def fit_start(encoder: Encoder, patches: PatchSet, recipe: Recipe, dtype: torch.dtype, *, head: bool) -> Tensor | None:
    """Fit a grid head in place if `head`, and return the layout term's read-out if the recipe trains with one."""
    grid_head = encoder.head if head and isinstance(encoder.head, GridHead) else None
    has_layout_term = recipe.layout_weight and recipe.steps != 0
    if grid_head is None and not has_layout_term:
        return None
    pooled, magnitudes = _sample(encoder, patches, recipe, dtype)
    if grid_head is not None:
        with seeded(recipe.seed):
            fit_grid_head(grid_head, pooled, magnitudes if recipe.head_start == "layout" else None)
    return fit_readout(encoder.features(pooled), coarse_pixels(magnitudes)) if has_layout_term else None
