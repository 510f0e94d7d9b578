"""What adapting adds: neighbours that stay the same when the query is undersampled."""

import numpy as np
import torch
from matplotlib.figure import Figure
from torch import Tensor

from mrifeat._core.canvas import box, label_row, panels, show
from mrifeat._core.errors import require
from mrifeat.adaptation.artefacts import from_degraded, undersampled
from mrifeat.encoder.folding import frozen
from mrifeat.encoder.model import Encoder
from mrifeat.patches.corners import PATCH_SIZE
from mrifeat.patches.neighbours import N_NEIGHBOURS, nearest_of_others, share_kept
from mrifeat.patches.patchset import PatchSet

_QUERIES = 60


@torch.no_grad()
def _imagenet_features(encoder: Encoder, patches: Tensor) -> Tensor:
    """The means of the two middle stages, which is how ImageNet's features serve best with no fitting."""
    network = frozen(encoder)
    batches = (network.trunk(network.prepare(batch))[2:4] for batch in patches.split(64))
    return torch.cat([torch.cat([stage.mean((2, 3)) for stage in stages], 1) for stages in batches])


def adapting_figure(patches: PatchSet, before: Encoder, after: Encoder, seed: int = 0) -> Figure:
    """A query's neighbours from other subjects, whole and undersampled, `before` adapting and `after`.

    Of some random queries it shows the one whose change is nearest to the mean, which each row gives.
    """
    rng, subjects = np.random.default_rng(seed), patches.subject_ids
    require(len(patches) - subjects.bincount().max() >= N_NEIGHBOURS, "too few patches of other subjects to draw")
    chosen = torch.from_numpy(rng.permutation(len(patches))[:_QUERIES])
    images = torch.cat([patches[:], from_degraded(patches, patches.positions[chosen], undersampled, rng)])
    queries = torch.stack([chosen, len(patches) + torch.arange(len(chosen))])

    found, kept = {}, {}
    for name, features in {"ImageNet": _imagenet_features(before, images), "adapted": after.embed(images)}.items():
        unit = torch.nn.functional.normalize(features - features[: len(patches)].mean(0))
        found[name] = [
            nearest_of_others(unit[rows], subjects[chosen], unit[: len(patches)], subjects)[1] for rows in queries
        ]
        kept[name] = share_kept(*found[name])
    typical = int(torch.stack([(shares - shares.mean()).abs() for shares in kept.values()]).sum(0).argmin())

    figure, grid = panels(2, 2 * (N_NEIGHBOURS + 1) + 1, size=0.95, left=0.22)
    for row, name in zip(grid, found, strict=True):
        label_row(row[0], name)
        for half, title in enumerate(("query", "undersampled 4×")):
            axes = row[half * (N_NEIGHBOURS + 1) :]
            for place, index in enumerate([queries[half, typical], *found[name][half][typical]]):
                magnitude = images[index].abs()
                show(axes[place], magnitude, str(place or title), peak=float(magnitude.max()))
                if half and place and index in found[name][0][typical]:
                    box(axes[place], 1, 1, PATCH_SIZE - 2, width=2.5)
        row[-1].text(0.5, 0.5, f"{kept[name].mean():.0%} of\nneighbours\nstay", ha="center", va="center", fontsize=9)
    return figure
