"""The default recipe and the paper's methods, by their neighbours and by decoding. Run it again to continue.

Needs `brain/`, `knee/`, `abdomen.npz`, `heart.npz` and `tumours.npz` under --data.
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
from mrifeat.evaluation.results import Evaluation

from harness import arguments, halves, record
from organs import organs
from tumours import tumours

PATCHES = 5000
SEEDS = (0, 1, 2)
FULL_LENGTH = ["finetune", "few-mix", "few-max"]  # what a CPU has time to train for the paper's 100 epochs
COMPARED = {
    "few-max": Recipe(),
    "finetune": Recipe(method="finetune"),
    "closed-form": Recipe(steps=0),
    "ImageNet with PCA": Recipe(steps=0, head_start="pca"),
}


def training_patches(data: Path, runs: Path, recipe: Recipe) -> Path:
    """Those of `brain`, which are slow to read."""
    path = runs / f"brain-{recipe.slices}.patches"
    if not path.exists():
        mrifeat.collect_patches(data / "brain", training_selection(replace(recipe, seed=0), None))[0].save(path)
    return path


def adapted(name: str, recipe: Recipe, data: Path, runs: Path, device: torch.device) -> Path:
    """The folder of a run on the set `name`. The other benchmarks look for the default recipe's in `brain`."""
    changes = "".join(f"-{key}={value}" for key, value in vars(recipe).items() if value != getattr(Recipe(), key))
    scans = training_patches(data, runs, recipe) if name == "brain" else organs(data, runs, name)[0]
    mrifeat.adapt(scans, name, out=runs / f"{name}{changes}", config=recipe, device=device, resume=True)
    return runs / f"{name}{changes}"


def _summary(evaluation: Evaluation, first: str) -> dict[str, Any]:
    """Each subject's mean over the seeds, the seeds' own precision, and `first`'s paired lead over each other."""
    runs: dict[str, list[dict[str, Estimate]]] = {}
    for name, measured in evaluation.encoders.items():
        runs.setdefault(name.partition("#")[0], []).append(measured.metrics)
    metrics = {
        name: {key: Estimate.of(np.mean([run[key].values for run in seeds], 0)) for key in seeds[0]}
        for name, seeds in runs.items()
    }
    for other in [name for name in metrics if name != first]:
        metrics[f"{first} − {other}"] = {
            key: estimate - metrics[other][key] for key, estimate in metrics[first].items()
        }
    metrics["references"] = evaluation.references.metrics
    cells: dict[str, Any] = {
        name: {key: f"{estimate:.3f}" for key, estimate in row.items()} for name, row in metrics.items()
    }
    for name, seeds in runs.items():
        for key in seeds[0].keys() & {"precision_clean", "organ_precision"}:
            cells[name]["by_seed"] = [round(run[key].mean, 3) for run in seeds]
    return cells


def _folders(name: str, recipes: Mapping[str, Recipe], seeds: Sequence[int], *where: Any) -> dict[str, Path]:
    return {
        f"{label}#{seed}": adapted(name, replace(recipe, seed=seed), *where)
        for label, recipe in recipes.items()
        for seed in seeds
    }


def _on_tumours(folders: Mapping[str, Path], split: str, data: Path, runs: Path, device: torch.device) -> Evaluation:
    patches, labels = tumours(data, runs, split)
    return mrifeat.evaluate(folders, patches, labels=labels, quick=True, device=device)


def tumour_types(split: str, seeds: Sequence[int], *where: Any) -> dict[str, Any]:
    """Adapted on `brain`."""
    recipes = {label: recipe for label, recipe in COMPARED.items() if label != "finetune"}
    return _summary(_on_tumours(_folders("brain", recipes, seeds, *where), split, *where), "few-max")


def organ_precision(
    name: str, n_subjects: int, seeds: Sequence[int], data: Path, runs: Path, device: torch.device
) -> dict[str, Any]:
    """Adapted on a set's train subjects, and judged on its val subjects."""
    recipes = {label: replace(recipe, subjects=n_subjects) for label, recipe in COMPARED.items()}
    recipes = {label: recipe for label, recipe in recipes.items() if n_subjects == 10 or recipe.steps != 0}
    folders, (scans, outlines) = _folders(name, recipes, seeds, data, runs, device), organs(data, runs, name)
    evaluation = mrifeat.evaluate(folders, scans, labels=outlines, patches=4000, quick=True, device=device)
    return _summary(evaluation, "few-max")


def decoding(data: Path, runs: Path, device: torch.device) -> dict[str, Any]:
    """On the second half of `brain`'s val subjects, as `paper-brain` is."""
    folders = _folders("brain", {"few-max": Recipe()}, SEEDS[:1], data, runs, device)
    return _summary(mrifeat.evaluate(folders, halves(data / "brain")[1], patches=PATCHES, device=device), "few-max")


def methods(data: Path, runs: Path, device: torch.device) -> dict[str, Any]:
    """The paper's six methods on the reporting patients: 100 epochs and three seeds on a GPU, and else 10 and one."""
    epochs, seeds = (100, SEEDS) if device.type == "cuda" else (10, SEEDS[:1])
    folders = {}
    for method in METHODS:
        for seed in seeds:
            recipe = load_recipe("paper", method=method, epochs=epochs, seed=seed)
            folders[f"{method}#{seed}"] = out = runs / f"paper-{method}-{epochs}-{seed}"
            mrifeat.adapt(training_patches(data, runs, recipe), out=out, config=recipe, device=device, resume=True)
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
    parts = {
        "tumours-tune": partial(tumour_types, "tune", SEEDS[:1]),
        "abdomen": partial(organ_precision, "abdomen", 10, SEEDS[:1]),
        "tumours": partial(tumour_types, "report", SEEDS),
        "heart": partial(organ_precision, "heart", 10, SEEDS),
        "heart-3": partial(organ_precision, "heart", 3, SEEDS),
        "decoding": decoding,
        "methods": methods,
        "paper-brain": partial(paper, "brain", None, 30),
        "paper-brain-100": partial(paper, "brain", FULL_LENGTH, 100),
        "paper-knee": partial(paper, "knee", ["baseline", *FULL_LENGTH], 30),
    }
    args = arguments(__doc__, parts=list(parts))
    for name in args.parts:
        record("features", {name: parts[name](args.data, args.runs, args.device)}, args.device)
