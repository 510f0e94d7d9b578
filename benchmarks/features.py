"""The default recipe and the paper's methods, by their neighbours and by decoding. Run it again to continue.

Needs `brain/`, `knee/`, `brain-contrasts/` and `tumours.npz` under --data.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

import mrifeat
from mrifeat import Estimate, Recipe, load_recipe
from mrifeat.adaptation.recipe import METHODS
from mrifeat.adaptation.workflow import training_selection
from mrifeat.evaluation.neighbours import pixel_features
from mrifeat.evaluation.results import Evaluation

from harness import arguments, halves, record
from tumours import tumours

PATCHES = 5000
SEEDS = (0, 1, 2)
FULL_LENGTH = ["finetune", "few-mix", "few-max"]  # what a CPU has time to train for the paper's 100 epochs
COMPARED = {
    "default": Recipe(),
    "unadapted": Recipe(steps=0),
    "ImageNet with PCA": Recipe(steps=0, head_start="pca"),
    "layout": load_recipe("layout"),
}
ABLATION = {
    **COMPARED,
    "one view": Recipe(blends=1),
    "+ the paper's terms": Recipe(paper_weight=0.1),
    "the paper's terms alone": Recipe(damage=False),
    "+ layout term": Recipe(layout_weight=3.0),
}


def training_patches(data: Path, runs: Path) -> Path:
    path = runs / "brain.patches"
    if not path.exists():
        mrifeat.collect_patches(data / "brain", training_selection(Recipe(), None))[0].save(path)
    return path


def adapted(recipe: Recipe, data: Path, runs: Path, device: torch.device) -> Path:
    """The run's folder. The default recipe's is `brain`, where the other benchmarks look, and it alone has a grain."""
    changes = "".join(f"-{key}={value}" for key, value in vars(recipe).items() if value != getattr(Recipe(), key))
    config = recipe
    out = runs / f"brain{changes}"
    mrifeat.adapt(training_patches(data, runs), out=out, config=config, device=device, resume=True)
    return out


def _summary(evaluation: Evaluation, first: str) -> dict[str, Any]:
    """Each subject's mean over the seeds, the seeds' own precision, and `first`'s paired lead over each other."""
    runs: dict[str, list[dict[str, Estimate]]] = {}
    for name, measured in evaluation.encoders.items():
        runs.setdefault(name.partition("#")[0], []).append(measured.metrics)
    metrics = {
        name: {key: Estimate.of(np.mean([run[key].values for run in own], 0)) for key in own[0]}
        for name, own in runs.items()
    }
    for other in [name for name in metrics if name != first]:
        metrics[f"{first} − {other}"] = {key: own - metrics[other][key] for key, own in metrics[first].items()}
    metrics["references"] = evaluation.references.metrics
    cells: dict[str, Any] = {name: {key: f"{own:.3f}" for key, own in row.items()} for name, row in metrics.items()}
    for name, own in runs.items():
        cells[name]["by_seed"] = [round(run["precision_clean"].mean, 3) for run in own if "precision_clean" in run]
    return cells


def _folders(recipes: Mapping[str, Recipe], seeds: Sequence[int], *where: Any) -> dict[str, Path]:
    return {
        f"{name}#{seed}": adapted(replace(own, seed=seed), *where) for name, own in recipes.items() for seed in seeds
    }


def _on_tumours(folders: Mapping[str, Path], split: str, data: Path, runs: Path, device: torch.device) -> Evaluation:
    patches, labels = tumours(data, runs, split)
    return mrifeat.evaluate(folders, patches, labels=labels, quick=True, device=device)


def ablation(*where: Any) -> dict[str, Any]:
    """One change at a time, on the tuning patients."""
    return _summary(_on_tumours(_folders(ABLATION, SEEDS[:1], *where), "tune", *where), "default")


def neighbours(*where: Any) -> dict[str, Any]:
    """Three seeds, on the other patients."""
    return _summary(_on_tumours(_folders(COMPARED, SEEDS, *where), "report", *where), "default")


def decoding(data: Path, runs: Path, device: torch.device) -> dict[str, Any]:
    """On the second half of `brain`'s val subjects."""
    folders = _folders({name: COMPARED[name] for name in ("default", "layout")}, SEEDS[:1], data, runs, device)
    return _summary(mrifeat.evaluate(folders, halves(data / "brain")[1], patches=PATCHES, device=device), "default")


def _place_errors(embed: Any, images: torch.Tensor, others: torch.Tensor) -> list[float]:
    """How far from a patch's own place, in pixels, the nearest patch of the other image lies."""
    steps = torch.arange(8, images.shape[-1] - 97, 10)
    corners = torch.cartesian_prod(steps, steps)
    first, second = (
        embed(torch.stack([image[top : top + 90, left : left + 90] for top, left in corners.tolist()])).cpu()
        for image in (images, others)
    )
    return (corners[(first @ second.T).argmax(1)] - corners).float().norm(dim=1).tolist()


def places(data: Path, runs: Path, device: torch.device) -> dict[str, Any]:
    """Nothing was tuned on this: the share of patches that find their own place, to 15 pixels, in another subject."""
    files = mrifeat.find_scans(sorted((data / "brain-contrasts").iterdir())).files
    scans = [(file.subject, file.acquisition, file.read(file.central(1)).images[0]) for file in files]
    pairs: dict[str, list[Any]] = {"another subject": [], "another contrast": []}
    for number, (subject, contrast, image) in enumerate(scans):
        later = scans[number + 1 :] + scans[:number]
        pairs["another subject"] += [(image, o[2]) for o in later if o[0] != subject and o[1] == contrast][:1]
        pairs["another contrast"] += [(image, o[2]) for o in later if o[0] == subject and o[1] != contrast][:1]
    folders = _folders(COMPARED, SEEDS[:1], data, runs, device)
    embedders = {name[:-2]: mrifeat.Encoder.load(own).embedder(device=device) for name, own in folders.items()}
    return {
        name: {
            task: f"{Estimate.of(np.mean(np.less_equal(_place_errors(embed, *pair), 15)) for pair in own):.3f}"
            for task, own in pairs.items()
        }
        for name, embed in (embedders | {"pixel correlation": pixel_features}).items()
    }


def methods(data: Path, runs: Path, device: torch.device) -> dict[str, Any]:
    """The paper's six methods on the reporting patients: 100 epochs and three seeds on a GPU, and else 10 and one."""
    epochs, seeds = (100, SEEDS) if device.type == "cuda" else (10, SEEDS[:1])
    folders = {}
    for method in METHODS:
        for seed in seeds:
            recipe = load_recipe("paper", method=method, epochs=epochs, seed=seed)
            folders[f"{method}#{seed}"] = out = runs / f"paper-{method}-{epochs}-{seed}"
            mrifeat.adapt(training_patches(data, runs), out=out, config=recipe, device=device, resume=True)
    return _summary(_on_tumours(folders, "report", data, runs, device), "few-max")


def paper(name: str, methods: Any, cpu_epochs: int, data: Path, runs: Path, device: torch.device) -> dict[str, Any]:
    """The paper's Table 3: 100 epochs and three seeds on a GPU, and else `cpu_epochs` and one."""
    epochs, seeds = (100, SEEDS) if device.type == "cuda" else (cpu_epochs, SEEDS[:1])
    evaluation = mrifeat.compare(
        data / name,
        name,
        runs / f"paper-{name}-{epochs}",
        val=halves(data / name)[1] if name == "brain" else None,
        config=load_recipe("paper", epochs=epochs),
        methods=methods,
        seeds=seeds,
        landscape=methods is None,
        patches=PATCHES,
        device=device,
    )
    return _summary(evaluation, "few-max")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (ablation, neighbours, decoding, places, methods)}
    parts |= {
        "paper-brain": partial(paper, "brain", None, 30),
        "paper-brain-100": partial(paper, "brain", FULL_LENGTH, 100),
        "paper-knee": partial(paper, "knee", ["baseline", *FULL_LENGTH], 30),
    }
    args = arguments(__doc__, parts=list(parts))
    for name in args.parts:
        record("features", {name: parts[name](args.data, args.runs, args.device)}, args.device)
