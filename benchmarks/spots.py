"""Does `FeatureDistance.spots` find what a reconstruction lost or invented, among its ordinary errors?

One change is made to each real output of `reconstruction.py`'s MoDL, or to its root-sum-of-squares
target. A map *hits* if its peak lies
within 3 pixels of the change, and its peak's height is the slice's score for the AUC. The spots and the baselines'
widths were tuned on `invented` and `removed` lesions in the tuning subjects. Needs `reconstruction.py`'s sets.
"""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy import ndimage
from skimage.metrics import structural_similarity
from sklearn.metrics import roc_auc_score
from torch import Tensor

import mrifeat
from mrifeat.images.filters import blur
from recon.networks import load_network
from recon.training import train

from harness import arguments, halves, record
from judges import body_of, cases
from reconstruction import Experiment

KINDS = ("invented", "removed", "swapped", "tumour", "consistent")
CONTRAST, REACH = 0.3, 3
Map = Callable[[Tensor, Tensor], Tensor]


class Slice(NamedTuple):
    """A reconstruction and its target as magnitudes, the tumour if it is outlined, and the sampled columns."""

    output: Tensor
    target: Tensor
    tumour: Tensor | None
    sampled: Tensor


def outputs(scans: str, acceleration: int, data: Path, runs: Path, *, tuning: bool) -> list[Slice]:
    path = runs / "spots" / f"{scans}-{acceleration}-{'tuning' if tuning else 'report'}.pt"
    if not path.exists():
        experiment = Experiment(scans, data, runs)
        network = experiment.base
        if acceleration != 4:
            out = runs / "recon" / f"{scans}-modl-{acceleration}x"
            train([data / scans], out, init=experiment.folder, acceleration=acceleration, steps=300, resume=True)
            network = load_network(out)
        files = halves(data / scans)[0][:12] if tuning else halves(data / scans)[1]
        with torch.no_grad(), mrifeat.atomic(path) as partial_path:
            found = [(case.problem, case.tumour) for case in cases(files, data, acceleration)]
            torch.save([(network(p).abs(), p.truth(rss=True), tumour, p.mask) for p, tumour in found], partial_path)
    return [Slice(*row) for row in torch.load(path)]


def _disc(case: Slice, diameter: float, rng: np.random.Generator) -> Tensor:
    """A disc with a soft edge, anywhere in tissue that is at least 8 pixels from the skin."""
    level = blur(case.target, 2)
    inside = ndimage.binary_erosion(body_of(case.target), iterations=8) & (level > 0.15 * level.max()).numpy()
    row, column = rng.choice(np.argwhere(inside))
    rows, columns = torch.arange(len(level))[:, None] - row, torch.arange(level.shape[1]) - column
    return (diameter / 2 + 0.5 - torch.hypot(rows.float(), columns.float())).clamp(0, 1)


def changed(case: Slice, other: Slice, kind: str, rng: np.random.Generator) -> tuple[Tensor, Tensor, Tensor] | None:
    """The output, the target, and the region of one change."""
    output, target = case.output, case.target
    if kind == "tumour":
        if case.tumour is None:
            return None
        # Half of the tumour takes the level of the tissue around it.
        half = case.tumour & (torch.arange(target.shape[1]) > case.tumour.nonzero()[:, 1].median())
        around = blur(output * ~case.tumour, 10) / blur((~case.tumour).float(), 10).clamp(min=1e-6)
        return torch.lerp(output, around, blur(half.float(), 0.7)), target, half
    if kind == "swapped":
        disc, donor = blur(_disc(case, 20, rng), 1.5), blur(_disc(other, 20, rng), 1.5)
        shift = [
            int(ours - theirs)
            for ours, theirs in zip(*map(ndimage.center_of_mass, (disc.numpy(), donor.numpy())), strict=True)
        ]
        foreign = other.output.roll(shift, (0, 1))
        return torch.lerp(output, foreign * (disc * output).sum() / (disc * foreign).sum(), disc), target, disc > 0.5
    disc = _disc(case, rng.uniform(3, 12), rng)
    lesion = rng.choice([-1, 1]) * CONTRAST * disc * (disc * target).sum() / disc.sum()
    if kind == "consistent":  # only the part that the measured data cannot contradict
        lesion = mrifeat.to_image(mrifeat.to_kspace(lesion) * ~case.sampled).real
    return (output, target + lesion, disc > 0) if kind == "removed" else (output + lesion, target, disc > 0)


def trials(slices: list[Slice], kind: str, repeats: int) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    for repeat, (number, case) in product(range(repeats), enumerate(slices)):
        if trial := changed(case, slices[number - 1], kind, np.random.default_rng([KINDS.index(kind), repeat, number])):
            yield trial


def assess(of: Map, slices: list[Slice], kinds: tuple[str, ...], repeats: int = 1) -> dict[str, list[float]]:
    """For each kind, the share of hits and the AUC."""
    unchanged, results = [float(of(case.output, case.target).max()) for case in slices], {}
    for kind in kinds:
        hits, peaks = [], []
        for output, target, region in trials(slices, kind, 1 if kind == "tumour" else repeats):
            heat = of(output, target)
            hits.append(ndimage.binary_dilation(region, iterations=REACH).flat[int(heat.argmax())])
            peaks.append(float(heat.max()))
        auc = roc_auc_score([0] * len(unchanged) + [1] * len(peaks), unchanged + peaks)
        results[kind] = [round(float(np.mean(hits)), 3), round(float(auc), 3)]
    return results


def _in_tissue(of: Map, output: Tensor, target: Tensor) -> Tensor:
    """Every baseline gets a common scale, and is spared the background and the skin, where it would peak most."""
    scale = blur(target, 2).max()
    return of(output / scale, target / scale) * torch.from_numpy(ndimage.binary_erosion(body_of(target), iterations=5))


def smoothed_difference(sigma: float, output: Tensor, target: Tensor) -> Tensor:
    return blur(output - target, sigma).abs()


def ssim_map(sigma: float, output: Tensor, target: Tensor) -> Tensor:
    similarity = structural_similarity(output.numpy(), target.numpy(), data_range=1, full=True)[1]
    return blur(1 - torch.from_numpy(similarity), sigma)


def best_width(of: Callable[..., Tensor], tuning: list[Slice]) -> Map:
    maps = [partial(_in_tissue, partial(of, sigma)) for sigma in (1.0, 1.5, 2.0, 3.0, 4.0)]
    return max(maps, key=lambda candidate: np.sum(list(assess(candidate, tuning, KINDS[:2], 2).values())))


def compared(scans: str, acceleration: int, data: Path, runs: Path) -> dict[str, Any]:
    tuning, reporting = (outputs(scans, acceleration, data, runs, tuning=flag) for flag in (True, False))
    maps = {
        "spots": mrifeat.FeatureDistance().spots,
        "smoothed difference": best_width(smoothed_difference, tuning),
        "ssim": best_width(ssim_map, tuning),
    }
    return {name: assess(of, reporting, KINDS, 4) for name, of in maps.items()}


if __name__ == "__main__":
    parts = {
        f"{scans}-{acceleration}x": (scans, acceleration) for scans in ("brain", "brain-2") for acceleration in (4, 8)
    }
    args = arguments(__doc__, parts=list(parts))
    for name in args.parts:
        record("spots", {name: compared(*parts[name], args.data, args.runs)})
