"""One step of adaptation: a batch's views, and the loss of any of the paper's methods on them."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from mrifeat.augment import draw_blends, flip, move, scale_and_turn
from mrifeat.encoder import Encoder, seeded
from mrifeat.errors import require
from mrifeat.filters import magnitude
from mrifeat.folding import frozen
from mrifeat.hardware import autocast
from mrifeat.heads import GridHead
from mrifeat.objective import contrastive_loss, fit_readout, layout_loss, max_task_loss
from mrifeat.patches import PatchSet
from mrifeat.ranks import shared_batch, world_size
from mrifeat.recipe import METHODS, Recipe
from mrifeat.training import parallel

_SAMPLES = 4096
_ORDER, _VIEWS, _FITS = range(3)  # separate random streams


def _norms(encoder: Encoder) -> list[nn.BatchNorm2d]:
    return [module for module in encoder.modules() if isinstance(module, nn.BatchNorm2d)]


@contextmanager
def untracked(encoder: Encoder) -> Iterator[None]:
    """Leave BatchNorm's running statistics as they are, whatever passes through inside the block."""
    for norm in _norms(encoder):
        norm.track_running_stats = False
    try:
        yield
    finally:
        for norm in _norms(encoder):
            norm.track_running_stats = True


def _grey(channels: Tensor) -> Tensor:
    """The magnitude on the real channel: the kind of image that ImageNet weights know."""
    return nn.functional.pad(magnitude(channels), (0, 0, 0, 0, 0, 1))


def _prepared(encoder: Encoder, patches: PatchSet, indices: Tensor, recipe: Recipe, rng: np.random.Generator) -> Tensor:
    """Fresh, flipped crops near the patches at `indices`, scaled and turned for `encoder`."""
    positions = move(patches.positions[indices.to(patches.positions.device)], rng, recipe.jitter)
    flips = torch.from_numpy(rng.random((3, len(indices))) < 0.5 * recipe.flip)
    return encoder.prepare(flip(patches.crop(positions), flips))


def _coarse(magnitudes: Tensor) -> Tensor:
    return nn.functional.avg_pool2d(magnitudes, 3).flatten(1)


@torch.no_grad()
def fit_start(encoder: Encoder, patches: PatchSet, recipe: Recipe, dtype: torch.dtype, *, head: bool) -> Tensor | None:
    """The closed-form fits, to magnitude crops: a grid head in place if `head`, and the layout term's read-out."""
    grid = encoder.head if head and isinstance(encoder.head, GridHead) else None
    has_layout = recipe.layout_weight and recipe.steps != 0
    if grid is None and not has_layout:
        return None
    network, rng = frozen(encoder, dtype), np.random.default_rng([recipe.seed, _FITS])
    batches = torch.from_numpy(rng.integers(len(patches), size=min(_SAMPLES, 4 * len(patches)))).split(64)
    crops = (_grey(_prepared(network, patches, indices, recipe, rng)) for indices in batches)
    pairs = ((network.pooled(grey.to(dtype)), grey[:, 0]) for grey in crops)
    pooled, magnitudes = map(torch.cat, zip(*pairs, strict=True))
    if grid is not None:
        with seeded(recipe.seed):
            grid.start_from(pooled, magnitudes if recipe.head_start == "layout" else None)
    return fit_readout(encoder.features(pooled), _coarse(magnitudes)) if has_layout else None


class Step:
    """The loss of each step. All randomness comes from the recipe's seed and the step's number.

    The anchor is `student` as it is when this is made. A `readout` from `fit_start` adds the layout term.
    """

    def __init__(
        self, student: Encoder, patches: PatchSet, recipe: Recipe, dtype: torch.dtype, readout: Tensor | None = None
    ) -> None:
        method = METHODS[recipe.method]
        self.student, self.patches, self.recipe, self.dtype, self.readout = student, patches, recipe, dtype, readout
        self.anchor = frozen(student, dtype) if method.anchored else None
        # Random weights have no statistics worth keeping.
        student.train(not (recipe.freeze_norm and method.pretrained))
        self.trained = parallel(student)
        self.batch_size = min(recipe.batch_size, len(patches)) // world_size() * world_size()
        require(self.batch_size >= 2, f"{len(patches)} patch(es) are too few to contrast: use more or larger scans")
        self.per_epoch = len(patches) // self.batch_size

    def __call__(self, step: int) -> Tensor:
        # Autocast keeps its bfloat16 copies of the weights until its outermost block ends, so all passes share them.
        with autocast(self.student.device, torch.float32):
            return self._loss(step)

    def _loss(self, step: int) -> Tensor:
        recipe = self.recipe
        rng = np.random.default_rng([recipe.seed, _VIEWS, step])
        epoch, batch = divmod(step, self.per_epoch)
        order = np.random.default_rng([recipe.seed, _ORDER, epoch]).permutation(len(self.patches))
        indices = torch.from_numpy(order[batch * self.batch_size : (batch + 1) * self.batch_size])
        clean = _prepared(self.student, self.patches, indices, recipe, rng)

        # Gain and phase come after the scaling and turning, which would undo them.
        augmented = partial(scale_and_turn, clean, rng, gain=recipe.gain, phase=recipe.phase)
        student = partial(self._features, self.trained)
        view = augmented()
        features = student(view)
        if recipe.n_blends:
            blends = draw_blends(rng, recipe.n_blends, view, recipe.alpha)
            loss = max_task_loss(student, self._score, view, features, blends, recipe.temperature)
        else:
            other = student(augmented())
            loss = contrastive_loss(features, other, recipe.temperature)
            loss = (loss + contrastive_loss(other, features, recipe.temperature)) / 2
        if self.anchor:
            seen = _grey(clean) if self.student.architecture.stem == "aligned" else view
            loss = loss + contrastive_loss(features, self._features(self.anchor, seen), recipe.temperature)
        if self.readout is not None:
            loss = loss + recipe.layout_weight * layout_loss(features, _coarse(magnitude(clean)), self.readout)
        return loss.mean()

    def _features(self, network: nn.Module, view: Tensor) -> Tensor:
        with autocast(view.device, self.dtype):
            return shared_batch(network, view.to(self.dtype))

    def _score(self, view: Tensor) -> Tensor:
        with untracked(self.student):
            return self._features(self.student, view)
