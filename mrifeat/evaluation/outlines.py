"""Outlines as labels: whether a patch that is centred on an organ finds patches centred on that organ."""

from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from mrifeat._core.errors import require
from mrifeat._core.intervals import Estimate
from mrifeat.patches.corners import PATCH_SIZE
from mrifeat.patches.patchset import PatchSet
from mrifeat.scans.geometry import Reorientation
from mrifeat.scans.options import ReadOptions
from mrifeat.scans.scan import open_scan
from mrifeat.scoring.pairing import Targets, pair_masks
from mrifeat.scoring.reading import Stack, read_map

_HALF = PATCH_SIZE // 2
_N_QUERIES = 1000
_MOST_ORGANS = 200


def read_outlines(root: Path, patches: PatchSet, options: ReadOptions | None = None) -> list[Tensor]:
    """The label map `(H, W)` of each slice of `patches`, from files under `root` that are named after their scans."""
    scans = list(dict.fromkeys(Path(origin.file) for origin in patches.origins))
    volumes = {}
    for path, outlines in pair_masks(root, Targets(scans), scans).items():
        file = open_scan(path, options)
        labels = read_map(outlines, Stack(torch.empty(()).expand(file.n_slices, *file.image_shape), file=file))
        require((labels == labels.round()).all(), f"{outlines} is no label map: it needs whole numbers")
        volumes[path] = Reorientation.upright(file.source.affine)(labels).short()
    return [volumes[Path(origin.file)][origin.slice].long() for origin in patches.origins]


class Organs(NamedTuple):
    """Queries that are centred on organs, as many for each organ of each subject.

    Attributes:
        positions: of the queries, `(Q, 3)`.
        asked: each query's organ.
        subjects: each query's subject.
        found: the organ at the centre of each of the set's own patches, or 0.
    """

    positions: Tensor
    asked: Tensor
    subjects: Tensor
    found: Tensor

    @classmethod
    def of(cls, patches: PatchSet, maps: list[Tensor]) -> Self:
        """From a label map for each slice, in which 0 is no organ."""
        # A corner's label is that of its patch's centre.
        by_corner = [
            labels[_HALF : labels.shape[0] - _HALF + 1, _HALF : labels.shape[1] - _HALF + 1] for labels in maps
        ]
        found = torch.stack([by_corner[number][top, left] for number, top, left in patches.positions.tolist()])
        rows = [
            torch.nn.functional.pad(
                torch.cat([labels.nonzero(), labels[labels != 0][:, None]], 1), (1, 0), value=number
            )
            for number, labels in enumerate(by_corner)
        ]
        candidates = torch.cat(rows)
        n_organs = len(candidates[:, 3].unique())
        require(n_organs, f"the outlines mark nothing at least {_HALF} pixels inside the slices")
        require(n_organs <= _MOST_ORGANS, f"the outlines have {n_organs} values: pass label maps, one number an organ")
        subjects = torch.tensor([patches.subjects.index(origin.subject) for origin in patches.origins])[
            candidates[:, 0]
        ]
        groups = (subjects * (candidates[:, 3].max() + 1) + candidates[:, 3]).unique(return_inverse=True)[1]
        members, rng = groups.argsort(stable=True).split(groups.bincount().tolist()), np.random.default_rng(0)
        each = max(_N_QUERIES // len(members), 1)
        chosen = torch.cat([group[rng.integers(len(group), size=each)] for group in members])
        return cls(candidates[chosen, :3], candidates[chosen, 3], subjects[chosen], found)

    def precision(self, neighbours: Tensor) -> Estimate:
        """The share of each query's `neighbours` `(Q, k)` that are centred on its organ, over subjects."""
        hits = (self.found[neighbours] == self.asked[:, None]).double().mean(1)
        return Estimate.over(self.subjects.tolist(), hits.tolist())
