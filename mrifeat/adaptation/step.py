"""One step of adaptation: a batch's views, and the loss of any of the paper's methods on them."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor, nn

from mrifeat._core.devices import autocast, full_precision, sent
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
    Blends,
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


class _Objective:
    """The method's loss on what `Step` drew. The anchor is `student` as it is when this is made."""

    def __init__(self, student: Encoder, recipe: Recipe, dtype: torch.dtype, readout: Tensor | None) -> None:
        method = METHODS[recipe.method]
        self.student, self.recipe, self.dtype, self.readout = student, recipe, dtype, readout
        self.anchor = frozen(student, dtype) if method.anchored else None
        # Random weights have no statistics worth keeping.
        student.train(not (recipe.freeze_norm and method.pretrained))
        self.trained = parallel(student)
        self.paper_weight = recipe.paper_weight if recipe.has_damage else 1

    def __call__(self, drawn: dict[str, Tensor]) -> Tensor:
        # Autocast keeps its bfloat16 copies of the weights until its outermost block ends, so all passes share them.
        torch.clear_autocast_cache()  # a caller's own block would keep those of an earlier step
        with full_precision(self.student.device):
            terms = []
            anchored = self._features(self.anchor, drawn["for_anchor"]) if self.anchor else None
            if self.recipe.has_damage:
                assert anchored is not None
                terms.append(max_degradation_loss(self._trained, self._score, list(drawn["degraded"]), anchored))
            if self.paper_weight or self.readout is not None:
                features = self._trained(drawn["view"])
                if self.paper_weight:
                    terms.append(self.paper_weight * self._paper_terms(drawn, features, anchored))
                if self.readout is not None:
                    terms.append(self.recipe.layout_weight * layout_loss(features, drawn["pixels"], self.readout))
            return torch.stack(terms).sum(0).mean()

    def _paper_terms(self, drawn: dict[str, Tensor], features: Tensor, anchored: Tensor | None) -> Tensor:
        """The method's task term and, if it has an anchor, equation 1. `features` are the student's, of the view."""
        temperature = self.recipe.temperature
        if self.recipe.n_blends:
            blends = Blends(*(drawn[name] for name in Blends._fields))
            loss = max_task_loss(self._trained, self._score, drawn["other"], features, blends, temperature)
        else:
            other = self._trained(drawn["other"])
            loss = (contrastive_loss(features, other, temperature) + contrastive_loss(other, features, temperature)) / 2
        return loss if anchored is None else loss + contrastive_loss(features, anchored, temperature)

    def _features(self, network: nn.Module, view: Tensor) -> Tensor:
        with autocast(view.device, self.dtype):
            return shared_batch(network, view.to(self.dtype))

    def _trained(self, view: Tensor) -> Tensor:
        return self._features(self.trained, view)

    def _score(self, view: Tensor) -> Tensor:
        with untracked(self.student):
            return self._features(self.student, view)


class Step:
    """The loss of each step. All randomness comes from the recipe's seed and the step's number.

    A `readout` from `fit_start` adds the layout term.
    """

    def __init__(
        self, student: Encoder, patches: PatchSet, recipe: Recipe, dtype: torch.dtype, readout: Tensor | None = None
    ) -> None:
        self.student, self.patches, self.recipe = student, patches, recipe
        self.objective = _Objective(student, recipe, dtype, readout)
        self.views = Views(patches) if recipe.views == "anatomy" else None
        self.batch_size = min(recipe.batch_size, len(patches)) // world_size() * world_size()
        require(self.batch_size >= 2, f"{len(patches)} patch(es) are too few to contrast: use more or larger scans")
        self.per_epoch = len(patches) // self.batch_size

    def __call__(self, step: int) -> Tensor:
        with full_precision(self.student.device):
            drawn = self._draw(step)
        return self.objective(drawn)

    def _draw(self, step: int) -> dict[str, Tensor]:
        """All that is random in a step: the images that the networks see, and the blends."""
        recipe = self.recipe
        rng = random_stream(recipe.seed, Purpose.VIEWS, step)
        crops, partners = self._crops(step, rng)
        clean = self.student.prepare(crops)
        partner = clean if partners is crops else self.student.prepare(partners)
        # Gain and phase come after the scaling and the phase correction, which would undo them.
        view = self._augmented(clean, rng)
        drawn = {"view": view}
        if self.objective.anchor:
            is_aligned = self.student.architecture.stem == "aligned"
            drawn["for_anchor"] = as_grey(partner) if is_aligned else view if partner is clean else partner
        if recipe.has_damage:
            drawn["degraded"] = self._degraded(crops, view, rng)
        if self.objective.paper_weight:
            drawn["other"] = view if recipe.n_blends and self.views is None else self._augmented(partner, rng)
            if recipe.n_blends:
                drawn |= draw_blends(rng, recipe.n_blends, view, recipe.alpha)._asdict()
        if self.objective.readout is not None:
            drawn["pixels"] = coarse_pixels(magnitude(clean))
        return drawn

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

    def _degraded(self, crops: Tensor, view: Tensor, rng: np.random.Generator) -> Tensor:
        """M degraded batches. A few samples stay whole, since the worst view never is, and a gallery's patches are."""
        n_whole = round(_WHOLE_SHARE * len(crops))
        batches = (self.student.prepare(with_artefacts(crops[n_whole:], rng)) for _ in range(self.recipe.blends))
        return torch.stack([torch.cat([view[:n_whole], degraded]) for degraded in batches])

    def _batch(self, step: int) -> Tensor:
        """The indices of the step's patches. Each epoch has its own order."""
        epoch, batch = divmod(step, self.per_epoch)
        order = random_stream(self.recipe.seed, Purpose.ORDER, epoch).permutation(len(self.patches))
        return torch.from_numpy(order[batch * self.batch_size : (batch + 1) * self.batch_size])
