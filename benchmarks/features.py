"""The paper's comparison, the default recipe against it, and the ablation. Run it again to continue.

Needs `brain/`, `knee/` and `brain-complex/` under --data. On `brain`, the ablation uses the first half of the val
subjects, on which the default recipe was tuned, and everything else uses the second half.
"""

from pathlib import Path
from typing import Any

import torch

import mrifeat
from mrifeat import Estimate, Recipe, load_recipe
from mrifeat.adaptation.workflow import training_selection
from mrifeat.evaluation.results import Evaluation

from harness import arguments, halves, record

PATCHES = 5000
PAPER_METHODS: dict[str, Any] = {
    "brain": ["baseline", "finetune", "imix", "un-csg", "few-mix", "few-max"],
    "knee": ["baseline", "finetune", "few-mix", "few-max"],
    "brain-complex": ["finetune"],
}
DEFAULTS = {
    "unadapted": Recipe(steps=0),
    "finetune": Recipe(method="finetune", epochs=14),  # as long as the default run takes
    "few-max": Recipe(),
}
ABLATION = {
    "paper's encoder, untrained": load_recipe("paper", steps=0),
    "+ aligned stem": Recipe(steps=0, head="mlp"),
    "+ grid head from PCA": Recipe(steps=0, head_start="pca"),
    "+ layout start": DEFAULTS["unadapted"],
    "+ Few-Max": Recipe(layout_weight=0.0),
    "+ layout term (the default)": DEFAULTS["few-max"],
}


def _training(name: str, data: Path, runs: Path) -> Path:
    path = runs / f"{name}.patches"
    if not path.exists():
        mrifeat.collect_patches(data / name, training_selection(Recipe(), None))[0].save(path)
    return path


def _held_out(name: str, data: Path) -> Any:
    return halves(data / name)[1] if name == "brain" else data / name


def _adapted(name: str, recipe: Recipe, data: Path, runs: Path, device: torch.device) -> Path:
    """The run's folder. The default recipe's is named for the set, where the other benchmarks look for it."""
    changes = "".join(f"-{key}={value}" for key, value in vars(recipe).items() if value != getattr(Recipe(), key))
    out = runs / (name + changes)
    mrifeat.adapt(_training(name, data, runs), name.split("-")[0], out=out, config=recipe, device=device, resume=True)
    return out


def _cells(metrics: dict[str, Estimate]) -> dict[str, str]:
    return {key: f"{estimate:.4f}" for key, estimate in metrics.items()}


def _summary(evaluation: Evaluation, *pairs: tuple[str, str]) -> dict[str, Any]:
    metrics = {name: measured.metrics for name, measured in evaluation.encoders.items()}
    for a, b in pairs:
        metrics[f"{a} − {b}"] = {key: metrics[a][key] - metrics[b][key] for key in metrics[a]}
    return {name: _cells(own) for name, own in (metrics | {"references": evaluation.references.metrics}).items()}


def paper(name: str, data: Path, runs: Path, device: torch.device) -> dict[str, Any]:
    """100 epochs and three seeds on a GPU; otherwise 30 epochs and one."""
    epochs, seeds = (100, [0, 1, 2]) if device.type == "cuda" else (30, [0])
    evaluation = mrifeat.compare(
        _training(name, data, runs),
        name.split("-")[0],
        runs / f"paper-{name}",
        val=_held_out(name, data),
        config=load_recipe("paper", epochs=epochs),
        methods=PAPER_METHODS[name],
        seeds=seeds,
        landscape=name == "brain",
        patches=PATCHES,
        device=device,
    )
    pairs = [("few-max", "finetune"), ("few-max", "few-mix")] if "few-max" in evaluation.encoders else []
    return _summary(evaluation, *pairs)


def default(name: str, data: Path, runs: Path, device: torch.device) -> dict[str, Any]:
    """The default recipe beside itself unadapted, and beside Finetune with the same head and time."""
    folders = {label: _adapted(name, recipe, data, runs, device) for label, recipe in DEFAULTS.items()}
    evaluation = mrifeat.evaluate(folders, _held_out(name, data), patches=PATCHES, device=device)
    seconds = {label: mrifeat.RunFolder(out, "").record()["training_seconds"] for label, out in folders.items()}
    return _summary(evaluation, ("few-max", "unadapted"), ("few-max", "finetune")) | {"training_seconds": seconds}


def ablation(name: str, data: Path, runs: Path, device: torch.device) -> dict[str, Any]:
    """One change at a time, on the tuning subjects."""
    folders = {label: _adapted(name, recipe, data, runs, device) for label, recipe in ABLATION.items()}
    return _summary(mrifeat.evaluate(folders, halves(data / name)[0], quick=True, patches=PATCHES, device=device))


def neighbours(name: str, data: Path, runs: Path, device: torch.device) -> dict[str, Any]:
    """The `brain` encoders on all subjects of another set, none of whom they have seen."""
    folders = {label: _adapted("brain", DEFAULTS[label], data, runs, device) for label in ("unadapted", "few-max")}
    evaluation = mrifeat.evaluate(folders, sorted((data / name).iterdir()), quick=True, patches=PATCHES, device=device)
    return _summary(evaluation, ("few-max", "unadapted"))


if __name__ == "__main__":
    jobs = [(part, name) for part in (default, paper) for name in PAPER_METHODS]
    jobs += [(ablation, "brain"), (neighbours, "brain-contrasts")]
    named = {f"{part.__name__}-{name}": (part, name) for part, name in jobs}
    args = arguments(__doc__, parts=list(named))
    for label in args.parts:
        part, name = named[label]
        record("features", {label: part(name, args.data, args.runs, args.device)}, args.device)
