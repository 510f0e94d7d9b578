"""Does `FeatureDistance` rank artefacts as other metrics do, tell noise from anatomy, and agree with people?

Needs `reconstruction.py`'s sets, `rankings.py`'s, `repeats.npz` and `ct-brain.npz` under --data.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy import stats
from torch import Tensor

import mrifeat
from mrifeat import FeatureDistance
from mrifeat.images.filters import blur

from harness import arguments, halves, record
from judges import in_phase_with
from peers import Lpips
from rankings import REPORTING, TUNING, Distance, agreement, peers

BLURS = (1.0, 2.0)


def _blurred(images: Tensor, sigma: float) -> Tensor:
    return torch.complex(blur(images.real, sigma), blur(images.imag, sigma))


def _share(holds: Tensor) -> float:
    return round(float(holds.float().mean()), 3)


def ordering(distance: Distance, noisy: Tensor, twin: Tensor, *, magnitude: bool) -> dict[str, float]:
    """The shares of slices on which the truth beats every blur with noise, and on which adding noise never helps."""
    truth = in_phase_with(noisy, twin)
    noise = (noisy - truth).roll(1, 0)  # the same kind, from another subject

    def of(images: Tensor) -> Tensor:
        return distance(images.abs(), noisy.abs()) if magnitude else distance(images, noisy)

    candidates = [truth, *(_blurred(truth, sigma) for sigma in BLURS)]
    plain = torch.stack([of(images) for images in candidates])
    noisier = torch.stack(
        [torch.stack([of(images + strength * noise) for images in candidates]) for strength in (0.5, 1)]
    )
    return {
        "truth_wins": _share((plain[0] < noisier[:, 1:]).flatten(0, 1).all(0)),
        "noise_never_helps": _share((plain < noisier).flatten(0, 1).all(0)),
        "full_noise_never_helps": _share((plain < noisier[1]).all(0)),
    }


def noise(data: Path, runs: Path) -> dict[str, Any]:
    def slices(name: str) -> Tensor:
        return torch.cat([mrifeat.read_scan(file, 5).images for file in halves(data / name)[1]])

    twin, results = slices("brain-twin"), {}
    for name in ("brain", "brain-2"):
        noisy = slices(name)
        for kind in ("complex", "magnitude"):
            results[f"{name}, {kind}"] = ordering(FeatureDistance(), noisy, twin, magnitude=kind == "magnitude")
    return results


def repeats(data: Path, runs: Path) -> dict[str, Any]:
    """The share of slices on which a second scan is nearer to the first than the first's own blurred copy is."""
    images = torch.from_numpy(np.load(data / "repeats.npz")["image"].astype(np.float32))
    reference, repeat = images[:, 0], images[:, 1]
    distances: dict[str, Distance] = {"ours": FeatureDistance()}
    distances["lpips"] = partial(Lpips().each, data_range=float(reference.max()))
    return {
        name: {
            f"blur {sigma}": _share(of(repeat, reference) < of(blur(reference, sigma), reference))
            for sigma in (0.7, *BLURS)
        }
        for name, of in distances.items()
    }


def pairs(data: Path, runs: Path) -> dict[str, Any]:
    """The share of the pairs on which four other metrics agree that each metric puts in their order."""
    distances = {"ours": FeatureDistance(), "ssim": peers()["ssim"]}
    return {
        label: {name: agreement(distance, data, runs, name) for name in TUNING + REPORTING}
        for label, distance in distances.items()
    }


@torch.no_grad()
def people(make: Callable[[], dict[str, Distance]], data: Path, runs: Path) -> dict[str, Any]:
    """The mean, over slices, of the rank correlation with three radiologists' scores of twelve denoisers."""
    rated = np.load(data / "ct-brain.npz")
    references, images = (torch.from_numpy(rated[key]) / 255 for key in ("reference", "image"))
    scores, level = rated["score"], rated["level_background"]
    results = {}
    for name, distance in make().items():
        values = np.stack(
            [
                distance(denoised[:, None], wanted.expand_as(denoised)[:, None]).flatten()
                for denoised, wanted in zip(images, references, strict=True)
            ]
        )
        results[name] = {
            label: round(
                float(np.mean([stats.spearmanr(-v[kept], s[kept])[0] for v, s in zip(values, scores, strict=True)])), 3
            )
            for label, kept in {"all": slice(None), "level_background": level}.items()
        }
    return results


if __name__ == "__main__":
    parts = {part.__name__: part for part in (pairs, noise, repeats)}
    parts |= {"people": partial(people, lambda: {"ours": FeatureDistance()}), "people-peers": partial(people, peers)}
    args = arguments(__doc__, parts=list(parts))
    for name in args.parts:
        record("metric", {name: parts[name](args.data, args.runs)})
