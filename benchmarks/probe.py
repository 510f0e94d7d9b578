"""Pro² beside its baselines, on shifted Gaussians and on real MRI with a real shift.

Needs `brain/`, `knee/`, `brain-contrasts/` and `tumours.npz` under --data, and the default encoder under --runs.
"""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from skimage.data import shepp_logan_phantom
from skimage.transform import resize
from torch import Tensor

import mrifeat
from mrifeat import Encoder, PatchSet, Selection
from mrifeat.adaptation.artefacts import Artefact, from_degraded
from mrifeat.evaluation.controls import ARTEFACTS
from mrifeat.probing.region import Region
from mrifeat.probing.study import Labelled, run_study
from recon.masks import draw_mask

from harness import arguments, halves, record
from tumours import tumours


def gaussians(degrees: float) -> tuple[Labelled, Labelled]:
    """Two classes in 128 dimensions, 3 deviations apart along a direction that the target turns by `degrees`."""
    rng = np.random.default_rng(0)

    def draw(angle: float) -> Labelled:
        labels, direction = np.arange(4000) % 2, np.r_[np.cos(angle), np.sin(angle), np.zeros(126)]
        return Labelled(
            rng.standard_normal((4000, 128)) + 3 * labels[:, None] * direction, labels, np.arange(4000) // 200
        )

    return draw(0), draw(np.radians(degrees))


def _labelled(
    encoder: Encoder,
    patches: PatchSet,
    labels: np.ndarray,
    degraded: np.ndarray,
    degrade: Callable[[Tensor, np.random.Generator], Tensor],
) -> Labelled:
    """Labels and spoiling go by slice."""
    rng, slices = np.random.default_rng(0), patches.positions[:, 0].numpy()
    images = [
        degrade(patches.image(index), rng) if flag else patches.image(index) for index, flag in enumerate(degraded)
    ]
    changed = replace(patches, pixels=torch.cat([image.flatten() for image in images]))
    return Labelled(encoder.embed(changed).cpu().numpy(), labels[slices], patches.subject_ids.numpy())


def _aliased(image: Tensor, rng: np.random.Generator) -> Tensor:
    return mrifeat.to_image(mrifeat.to_kspace(image) * draw_mask(image.shape[-1], "random", 4, rng))


def _noisy(image: Tensor, rng: np.random.Generator) -> Tensor:
    return image + 0.05 * image.abs().max() * torch.from_numpy(rng.standard_normal(image.shape, np.float32))


def aliasing(encoder: Encoder, data: Path) -> tuple[Labelled, Labelled]:
    """Zero-filled 4× against clean slices, from brain to knee."""
    sides = []
    for scans in (halves(data / "brain")[1], data / "knee"):
        patches, _ = mrifeat.collect_patches(scans)
        labels = np.arange(len(patches.origins)) % 2
        sides.append(_labelled(encoder, patches, labels, labels, _aliased))
    return sides[0], sides[1]


def contrast(encoder: Encoder, data: Path, *, shortcut: bool) -> tuple[Labelled, Labelled]:
    """T1, T2 or FLAIR, from two subjects to four others.

    The shortcut is noise: on 95% of the source's T1 slices and 5% of its others, and on half of the target's at random.
    """
    rng, sides = np.random.default_rng(1), []
    for split in ("val", "train"):  # only the train subjects have each contrast twice, as a target needs
        selection = Selection(split=split, each_file=True, patches_per_slice=40)
        patches, _ = mrifeat.collect_patches(data / "brain-contrasts", selection)
        labels = np.array([origin.acquisition for origin in patches.origins])
        chance = 0.5 if split == "train" else np.where(labels == "AXT1", 0.95, 0.05)
        sides.append(_labelled(encoder, patches, labels, shortcut & (rng.random(len(labels)) < chance), _noisy))
    return sides[0], sides[1]


def tumour_type(
    encoder: Encoder, data: Path, runs: Path, *, degrade: Artefact, tuning: bool = False
) -> tuple[Labelled, Labelled]:
    """Real labels, from the tuning patients' whole slices to other patients' degraded ones."""
    sides, rng = [], np.random.default_rng(0)
    for split in ("tune", "tune" if tuning else "report"):
        patches, _ = tumours(data, runs, split)
        stored = np.load(data / "tumours.npz")
        labels, subjects = stored["label"][stored["split"] == split], patches.subject_ids.numpy()
        crops = from_degraded(patches, patches.positions, degrade, rng) if sides else patches[:]
        side = Labelled(encoder.embed(crops).cpu().numpy(), labels, subjects)
        sides.append(side.take(subjects % 2 == len(sides)) if tuning else side)
    return sides[0], sides[1]


def unfamiliar(encoder: Encoder, data: Path) -> dict[str, str]:
    """How many scans of each kind a region of `brain-contrasts`' train subjects flags."""
    known, _ = mrifeat.collect_patches(data / "brain-contrasts", Selection(split="train", each_file=True))
    region = Region.of(encoder.embed(known).cpu().numpy(), known.subject_ids.numpy())
    phantom = torch.from_numpy(resize(shepp_logan_phantom(), (256, 256)))
    groups: dict[str, list[Any]] = {
        "the same set's other subjects": sorted((data / "brain-contrasts").glob("*_val/*")),
        "brain": halves(data / "brain")[1][:10],
        "knee": sorted((data / "knee").glob("*_val/*")),
        "phantom": [phantom + level * torch.randn(3, 256, 256) for level in (0.0, 0.01, 0.03)],
    }
    flagged = {
        name: [region.is_outside(encoder.embed(mrifeat.collect_patches(scan)[0]).cpu().numpy()) for scan in scans]
        for name, scans in groups.items()
    }
    return {name: f"{sum(flags)} of {len(flags)}" for name, flags in flagged.items()}


if __name__ == "__main__":
    tasks = {f"gaussians-{degrees}": lambda *_, degrees=degrees: gaussians(degrees) for degrees in (10, 80)}
    tasks |= {
        "aliasing": aliasing,
        "contrast": partial(contrast, shortcut=False),
        "shortcut": partial(contrast, shortcut=True),
    }
    tasks |= {
        f"tumours-{name}": lambda encoder, data, degrade=degrade: tumour_type(encoder, data, args.runs, degrade=degrade)
        for name, degrade in ARTEFACTS.items()
    }
    args = arguments(__doc__, parts=[*tasks, "unfamiliar"])
    encoder = Encoder.load(args.runs / "brain").to(args.device)
    for name in args.parts:
        if name == "unfamiliar":
            torch.manual_seed(0)
            record("probe", {name: unfamiliar(encoder, args.data)})
            continue
        source, target = tasks[name](encoder, args.data)
        started = time.perf_counter()
        study = run_study(source, target)
        by_dimension = {
            size: [round(100 * cell.mean, 1) for cell in row.values()] for size, row in study.by_dimension.items()
        }
        rows = {row[0]: " | ".join(row[1:]) for row in study.table().rows}
        record(
            "probe",
            {
                name: {
                    "seconds": time.perf_counter() - started,
                    "labels": study.sizes,
                    **rows,
                    "by_dimension": by_dimension,
                }
            },
        )
