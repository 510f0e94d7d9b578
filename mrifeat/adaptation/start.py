"""What is fitted in closed form before any training: a linear head, and the layout term's read-out."""

import numpy as np
import torch
from torch import Tensor

from mrifeat._core.devices import seeded, sent
from mrifeat.adaptation.artefacts import with_artefacts
from mrifeat.adaptation.augment import Purpose, as_grey, fresh_crops, random_stream, shifted
from mrifeat.adaptation.grid_start import fit_grid_head
from mrifeat.adaptation.objective import coarse_pixels, fit_readout
from mrifeat.adaptation.pooled_start import fit_pooled_head
from mrifeat.adaptation.recipe import Recipe
from mrifeat.adaptation.views import Views
from mrifeat.encoder.folding import frozen
from mrifeat.encoder.heads import GridHead, PooledHead
from mrifeat.encoder.model import Encoder
from mrifeat.patches.patchset import PatchSet

_MAX_CROPS, _CROPS_PER_PATCH, _BATCH = 4096, 4, 64
_NUISANCE_SHIFT = 16  # pixels


def _batches(patches: PatchSet, rng: np.random.Generator, views: int = 1) -> tuple[Tensor, ...]:
    """Random indices of patches. The more `views` each is seen in, the fewer."""
    count = min(_MAX_CROPS, _CROPS_PER_PATCH * len(patches)) // min(views, 2)
    return tuple(torch.from_numpy(rng.integers(len(patches), size=count)).split(_BATCH))


def _sample(network: Encoder, patches: PatchSet, recipe: Recipe, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """The head's input `(N, D)` for random magnitude crops, and those crops `(N, H, W)`."""
    rng, pooled, magnitudes = random_stream(recipe.seed, Purpose.START), [], []
    for indices in _batches(patches, rng):
        grey = as_grey(network.prepare(fresh_crops(patches, indices, rng, jitter=recipe.jitter, flip=recipe.flip)))
        pooled.append(network.pooled(grey.to(dtype)))
        magnitudes.append(grey[:, 0])
    return torch.cat(pooled), torch.cat(magnitudes)


def _with_nuisances(network: Encoder, patches: PatchSet, recipe: Recipe, dtype: torch.dtype) -> list[Tensor]:
    """The head's input for random crops and, unless the start is a PCA, for other views of them."""
    rng, rows = random_stream(recipe.seed, Purpose.START), []
    draw = Views(patches) if recipe.views == "anatomy" else None
    for indices in _batches(patches, rng, views=3):
        positions = shifted(patches.positions[sent(indices, patches.positions.device)], rng, recipe.jitter)
        if recipe.head_start == "pca":
            views = [patches.crop(positions)]
        elif draw:
            views = [draw(positions, rng), draw(positions, rng, degrade=True)]
        else:
            crops, moved = patches.crop(positions), patches.crop(shifted(positions, rng, _NUISANCE_SHIFT))
            views = [crops, with_artefacts(crops, rng), moved.flip(2) if recipe.flip else moved]
        rows.append([network.pooled(network.prepare(view).to(dtype)) for view in views])
    return [torch.cat(column) for column in zip(*rows, strict=True)]


@torch.no_grad()
def fit_start(encoder: Encoder, patches: PatchSet, recipe: Recipe, dtype: torch.dtype, *, head: bool) -> Tensor | None:
    """Fit a linear head in place if `head`, and return the layout term's read-out if the recipe trains with one."""
    if head and isinstance(encoder.head, PooledHead):
        plain, *changed = _with_nuisances(frozen(encoder, dtype), patches, recipe, dtype)
        fit_pooled_head(encoder.head, plain, changed)
    grid_head = encoder.head if head and isinstance(encoder.head, GridHead) else None
    has_layout_term = recipe.layout_weight and recipe.steps != 0
    if grid_head is None and not has_layout_term:
        return None
    pooled, magnitudes = _sample(frozen(encoder, dtype), patches, recipe, dtype)
    if grid_head is not None:
        with seeded(recipe.seed):
            fit_grid_head(grid_head, pooled, magnitudes if recipe.head_start == "layout" else None)
    return fit_readout(encoder.features(pooled), coarse_pixels(magnitudes)) if has_layout_term else None
