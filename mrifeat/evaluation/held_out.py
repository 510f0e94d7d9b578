"""Held-out patches, and every measurement of an encoder on them."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from mrifeat._core.errors import require
from mrifeat._core.intervals import Estimate
from mrifeat._core.storage import digest
from mrifeat.adaptation.artefacts import from_degraded
from mrifeat.encoder.model import Encoder
from mrifeat.evaluation.controls import ARTEFACTS, pixel_features, probe_hits
from mrifeat.evaluation.decoders import conv_decoder, patch_nrmse, pixel_pca, ridge_decoder
from mrifeat.evaluation.energies import energies
from mrifeat.evaluation.landscape import loss_landscape, roughness
from mrifeat.evaluation.outlines import Organs, read_outlines
from mrifeat.evaluation.recall import CHANGES, GALLERY, found_again, perturb
from mrifeat.images.metrics import similarity_map
from mrifeat.patches.neighbours import nearest_of_others, share_kept
from mrifeat.patches.patchset import PatchSet, rank_within
from mrifeat.scans.options import ReadOptions

logger = logging.getLogger(__name__)

_QUERIES = 250
_SHOWN = 8
_LANDSCAPE_PATCHES = 48


@dataclass(frozen=True)
class Measured:
    """One encoder's results.

    Attributes:
        metrics: means with intervals over subjects.
        pictures: `decoded` patches, the `neighbours` and `distances` of a few queries, and the `landscape` if it
            was asked for.
    """

    metrics: dict[str, Estimate]
    pictures: dict[str, Tensor] = field(default_factory=dict)


def _magnitudes(patches: Tensor) -> Tensor:
    magnitudes = patches.abs()
    return magnitudes.div_(magnitudes.amax((1, 2), keepdim=True))


class HeldOut:
    """Patches of unseen subjects. Decoders are fitted on every other subject and scored on the rest.

    At most `n_patches` are kept, evenly from all slices. Every encoder meets the same patches and perturbations.
    `labels` has one for each file, which all its patches take. `outlines` holds a label map for each file.
    """

    def __init__(
        self,
        patches: PatchSet,
        *,
        n_patches: int,
        device: torch.device,
        labels: Mapping[Path, str] | None = None,
        outlines: Path | None = None,
        options: ReadOptions | None = None,
    ) -> None:
        require(len(patches.subjects) >= 2, "evaluation needs at least two subjects that no encoder was adapted on")
        if len(patches) > n_patches:
            patches = patches.select(
                rank_within(patches.positions[:, 0]).argsort(stable=True)[:n_patches].sort().values
            )
        self.patches, self.device, self.subjects = patches, device, patches.subject_ids
        self.fitted, self.scored = ((self.subjects % 2 == parity).nonzero()[:, 0] for parity in (0, 1))
        require(
            min(len(self.fitted), len(self.scored)) >= 2,
            "too few patches to evaluate: use more scans or --patches (patches=)",
        )
        rng = np.random.default_rng(0)
        self.gallery = torch.from_numpy(rng.permutation(len(patches))[:GALLERY])
        self.shown = torch.from_numpy(rng.permutation(len(self.scored))[:_SHOWN])
        self.queries = self.gallery[:_QUERIES]
        self.classes = None if labels is None else self._of_patches([labels[Path(o.file)] for o in patches.origins])
        self.organs = None if outlines is None else Organs.of(patches, read_outlines(outlines, patches, options))

    def _of_patches(self, names: list[str]) -> Tensor:
        """Each patch's number among the distinct `names`, of which its slice has one."""
        return torch.from_numpy(np.unique(names, return_inverse=True)[1])[self.patches.positions[:, 0]]

    def fingerprint(self) -> str:
        """Identifies the patches and their labels."""
        return digest(
            ({} if self.classes is None else {"": self.classes}) | (self.organs._asdict() if self.organs else {}),
            self.patches.fingerprint(),
        )

    @cached_property
    def magnitudes(self) -> tuple[Tensor, Tensor]:
        """Those of the fitted and of the scored patches, each with a peak of 1."""
        fitted, scored = (
            torch.cat([_magnitudes(self.patches[chunk]) for chunk in indices.split(512)]).to(self.device)
            for indices in (self.fitted, self.scored)
        )
        return fitted, scored

    @cached_property
    def perturbed(self) -> dict[str, Tensor]:
        """The gallery under each change alone, and under `all`."""
        sets = {name: [name] for name in CHANGES} | {"all": list(CHANGES)}
        return {
            name: perturb(self.patches, self.gallery, changes, np.random.default_rng(1))
            for name, changes in sets.items()
        }

    @cached_property
    def degraded(self) -> dict[str, Tensor]:
        """The queries under each kind of strong damage."""
        positions = self.patches.positions[self.queries]
        return {
            name: from_degraded(self.patches, positions, artefact, np.random.default_rng(4))
            for name, artefact in ARTEFACTS.items()
        }

    def _over_subjects(self, indices: Tensor, values: Tensor) -> Estimate:
        return Estimate.over(self.subjects[indices].tolist(), values.double().tolist())

    def _error(self, decoded: Tensor) -> Estimate:
        return self._over_subjects(self.scored, patch_nrmse(decoded, self.magnitudes[1]))

    def references(self, *, quick: bool) -> Measured:
        """The mean patch, PCA-128, pixel correlation and, unless `quick`, the decoder's checks."""
        logger.info("Measuring the references.")
        fitted, scored = self.magnitudes
        codes, queries, decoded = pixel_pca(fitted, scored)
        metrics = {"mean_patch": self._error(fitted.mean(0).expand_as(scored)), "pca": self._error(decoded)}
        chunks = torch.arange(len(self.patches)).split(512)
        metrics |= self._retrieval(
            pixel_features, torch.cat([pixel_features(self.patches[chunk]) for chunk in chunks])
        ).metrics
        if not quick:
            shuffled = codes[torch.from_numpy(np.random.default_rng(2).permutation(len(codes)))]
            metrics["decoder_on_pca"] = self._error(conv_decoder(codes, fitted, queries))
            metrics["decoder_on_shuffled"] = self._error(conv_decoder(shuffled, fitted, queries))
        return Measured(metrics, {"patch": scored[self.shown].cpu(), "PCA-128": decoded[self.shown].cpu()})

    def measure(self, encoder: Encoder, *, quick: bool = False, landscape: bool = False) -> Measured:
        """All of an encoder's results. `quick` leaves out the convolutional decoder."""
        embed = encoder.embedder(device=self.device)
        logger.info("  embedding %d patches", len(self.patches))
        features = embed(self.patches)
        metrics = {}
        for name, decoder in {"ridge": ridge_decoder, **({} if quick else {"decoder": conv_decoder})}.items():
            logger.info("  decoding them (%s)", name)
            decoded = decoder(features[self.fitted], self.magnitudes[0], features[self.scored])
            metrics[f"{name}_nrmse"] = self._error(decoded)
        for order, values in enumerate(energies(features, self.subjects).T):
            metrics[f"e{order}"] = self._over_subjects(torch.arange(len(features)), values)
        if self.classes is not None:
            hits = probe_hits(features.double().cpu().numpy(), self.classes.numpy(), self.subjects.numpy())
            metrics["probe_accuracy"] = self._over_subjects(torch.arange(len(features)), torch.from_numpy(hits))
        logger.info("  finding their neighbours")
        alike = self._retrieval(embed, features)
        metrics |= alike.metrics
        pictures = {"decoded": decoded[self.shown].cpu(), **alike.pictures}
        if landscape:
            logger.info("  mapping the loss landscape")
            chosen, mild = self.gallery[:_LANDSCAPE_PATCHES], set(CHANGES) - {"undersampling"}
            views = self.patches[chosen], perturb(self.patches, chosen, mild, np.random.default_rng(1))
            pictures["landscape"] = loss_landscape(encoder, *(view.to(self.device) for view in views))
            metrics["roughness"] = Estimate.of([roughness(pictures["landscape"])])
        return Measured(metrics, pictures)

    def _likeness(self, indices: Tensor) -> dict[str, Estimate]:
        """How like each query its neighbours at `indices` are."""
        queries = self.queries
        similarity = [
            float(
                similarity_map(
                    _magnitudes(self.patches[neighbours]), _magnitudes(self.patches[query.expand(len(neighbours))])
                ).mean()
            )
            for query, neighbours in zip(queries, indices, strict=True)
        ]
        metrics = {"neighbour_ssim": self._over_subjects(queries, torch.tensor(similarity))}
        names = [origin.acquisition or "" for origin in self.patches.origins]
        is_named = torch.tensor([bool(name) for name in names])[self.patches.positions[queries, 0]]
        if len(set(names) - {""}) > 1 and is_named.any():  # two scans with no name need not be of one kind
            metrics["neighbour_acquisition"] = self._agreement(
                self._of_patches(names), queries[is_named], indices[is_named]
            )
        return metrics

    def _agreement(self, classes: Tensor, queries: Tensor, indices: Tensor) -> Estimate:
        return self._over_subjects(queries, (classes[indices] == classes[queries, None]).float().mean(1))

    def _retrieval(self, embed: Callable[[Tensor], Tensor], features: Tensor) -> Measured:
        """Every measure of recall and of neighbours, for unit `features` of all the patches that `embed` made."""
        metrics = {
            f"recall_{name.replace(' ', '_')}": self._over_subjects(
                self.gallery, found_again(embed(changed), features[self.gallery])
            )
            for name, changed in self.perturbed.items()
        }
        search = partial(
            nearest_of_others, asking=self.subjects[self.queries], features=features, subjects=self.subjects
        )
        distances, clean = search(features[self.queries])
        found = {name: search(embed(patches))[1] for name, patches in self.degraded.items()}
        metrics |= self._likeness(clean)
        metrics |= {f"kept_{name}": self._over_subjects(self.queries, share_kept(clean, found[name])) for name in found}
        if self.classes is not None:
            metrics |= {
                f"precision_{n}": self._agreement(self.classes, self.queries, indices)
                for n, indices in {"clean": clean, **found}.items()
            }
        if self.organs:
            queries = torch.cat([embed(self.patches.crop(chunk)) for chunk in self.organs.positions.split(512)])
            metrics["organ_precision"] = self.organs.precision(search(queries, asking=self.organs.subjects)[1])
        return Measured(metrics, {"neighbours": clean[:2], "distances": distances[:2]})
