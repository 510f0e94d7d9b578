"""One step of adaptation: a batch's views, and the loss of any of the paper's methods on them."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor, nn

from mrifeat._core.devices import autocast, sent
from mrifeat._core.errors import require
from mrifeat._core.loop import parallel
from mrifeat._core.ranks import shared_batch, world_size
from mrifeat.adaptation.artefacts import with_artefacts
from mrifeat.adaptation.augment import (
    Purpose,
    as_grey,
    draw_blends,
    fresh_crops,
    gain_and_phase,
    random_stream,
    shifted,
)
from mrifeat.adaptation.objective import (
    coarse_pixels,
    contrastive_loss,
    layout_loss,
    max_degradation_loss,
    max_task_loss,
)
from mrifeat.adaptation.recipe import METHODS, Recipe
from mrifeat.adaptation.views import Views
from mrifeat.encoder.folding import frozen
from mrifeat.encoder.model import Encoder
from mrifeat.images.filters import magnitude
from mrifeat.patches.patchset import PatchSet

_WHOLE_SHARE = 0.15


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
        self.views = Views(patches) if recipe.views == "anatomy" else None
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
        rng = random_stream(recipe.seed, Purpose.VIEWS, step)
        crops, partners = self._crops(step, rng)
        clean = self.student.prepare(crops)
        partner = clean if partners is crops else self.student.prepare(partners)
        # Gain and phase come after the scaling and the phase correction, which would undo them.
        view = self._augmented(clean, rng)
        is_aligned = self.student.architecture.stem == "aligned"
        for_anchor = as_grey(partner) if is_aligned else view if partner is clean else partner
        anchored = self._features(self.anchor, for_anchor) if self.anchor else None

        terms, paper_weight = [], recipe.paper_weight if recipe.has_damage else 1
        if recipe.has_damage:
            terms.append(self._degradation_term(crops, view, anchored, rng))
        if paper_weight or self.readout is not None:
            features = self._trained(view)
            if paper_weight:
                terms.append(paper_weight * self._paper_terms(partner, view, features, anchored, rng))
            if self.readout is not None:
                terms.append(
                    recipe.layout_weight * layout_loss(features, coarse_pixels(magnitude(clean)), self.readout)
                )
        return torch.stack(terms).sum(0).mean()

    def _crops(self, step: int, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        """Two complex views of each of the step's places. `plain` ones are the very same tensor."""
        recipe, indices = self.recipe, self._batch(step)
        if self.views is None:
            crops = fresh_crops(self.patches, indices, rng, jitter=recipe.jitter, flip=recipe.flip)
            return crops, crops
        places = shifted(self.patches.positions[sent(indices, self.student.device)], rng, recipe.jitter)
        return self.views(places, rng, degrade=not recipe.has_damage), self.views(places, rng)

    def _augmented(self, clean: Tensor, rng: np.random.Generator) -> Tensor:
        return gain_and_phase(clean, rng, gain=self.recipe.gain, phase=self.recipe.phase)

    def _paper_terms(
        self, partner: Tensor, view: Tensor, features: Tensor, anchored: Tensor | None, rng: np.random.Generator
    ) -> Tensor:
        """The method's task term and, if it has an anchor, equation 1. `features` are the student's, of `view`."""
        recipe, temperature = self.recipe, self.recipe.temperature
        if recipe.n_blends:
            blended = view if self.views is None else self._augmented(partner, rng)
            blends = draw_blends(rng, recipe.n_blends, blended, recipe.alpha)
            loss = max_task_loss(self._trained, self._score, blended, features, blends, temperature)
        else:
            other = self._trained(self._augmented(partner, rng))
            loss = (contrastive_loss(features, other, temperature) + contrastive_loss(other, features, temperature)) / 2
        return loss if anchored is None else loss + contrastive_loss(features, anchored, temperature)

    def _degradation_term(
        self, crops: Tensor, view: Tensor, anchored: Tensor | None, rng: np.random.Generator
    ) -> Tensor:
        """A few samples stay whole, since the worst view never is, and the gallery's patches are."""
        assert anchored is not None
        n_whole = round(_WHOLE_SHARE * len(crops))
        degraded = (self.student.prepare(with_artefacts(crops[n_whole:], rng)) for _ in range(self.recipe.blends))
        return max_degradation_loss(
            self._trained, self._score, [torch.cat([view[:n_whole], degraded]) for degraded in degraded], anchored
        )

    def _trained(self, view: Tensor) -> Tensor:
        return self._features(self.trained, view)

    def _batch(self, step: int) -> Tensor:
        """The indices of the step's patches. Each epoch has its own order."""
        epoch, batch = divmod(step, self.per_epoch)
        order = random_stream(self.recipe.seed, Purpose.ORDER, epoch).permutation(len(self.patches))
        return torch.from_numpy(order[batch * self.batch_size : (batch + 1) * self.batch_size])

    def _features(self, network: nn.Module, view: Tensor) -> Tensor:
        with autocast(view.device, self.dtype):
            return shared_batch(network, view.to(self.dtype))

    def _score(self, view: Tensor) -> Tensor:
        with untracked(self.student):
            return self._features(self.student, view)
