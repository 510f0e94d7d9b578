"""The pictures in docs/, each from a fixed seed or rule and with nothing picked by eye.

Needs `brain/`, `brain.npz` and `motion.npz` under --data, and the runs of `features.py` and `synthesis.py`.
"""

import tempfile
from pathlib import Path

import numpy as np
import torch

import mrifeat
from mrifeat._core.canvas import panels, save_figure, show
from mrifeat.bank.figure import neighbours_figure

from auditing import still_and_moved
from harness import arguments, halves
from synthesis import Experiment

DOCS = Path(__file__).resolve().parents[1] / "docs"


def neighbours(data: Path, runs: Path, device: torch.device) -> None:
    bank, selection = runs / "figure.bank", mrifeat.Selection(slices=4, patches_per_slice=30)
    mrifeat.index(runs / "brain", halves(data / "brain")[1], bank, selection=selection, overwrite=True, device=device)
    results = mrifeat.retrieve(bank, data / "brain/multicoil_val")
    save_figure(neighbours_figure(results), DOCS / "neighbours.png", "retrieve")


def loss(data: Path, runs: Path, device: torch.device) -> None:
    """The first two reporting slices through the first seed's autoencoders."""
    experiment = Experiment("autoencoder", "brain", data, runs, device)
    outputs = (experiment.output(arm, 1).cpu() for arm in experiment.arms)
    titles = "target", "L1", "L1 + LPIPS-VGG", "L1 + PerceptualLoss()"
    figure, grid = panels(2, len(titles), size=1.9, titled=False)
    for column, title, images in zip(grid.T, titles, [experiment.truth.cpu(), *outputs], strict=True):
        for row, axes in enumerate(column):
            white = float(experiment.truth[row].quantile(0.995))
            show(axes, images[row, 0, 32:160, 32:160], title * (row == 0), peak=white)
    save_figure(figure, DOCS / "loss.png", "score")


def audit(data: Path, runs: Path, device: torch.device) -> None:
    """Still scans of ten people as the reference. Five of them again, moving, and the other nine people, still."""
    still, moved = still_and_moved(data)
    with tempfile.TemporaryDirectory() as name:
        for folder, scans in {"good": still[:10], "new": [*moved[:5], *still[10:]]}.items():
            Path(name, folder).mkdir()
            for number, scan in enumerate(scans):
                np.save(Path(name, folder, f"{number}.npy"), scan)
        save_figure(
            mrifeat.audit(Path(name, "new"), Path(name, "good"), device=device).figure(), DOCS / "audit.png", "audit"
        )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (loss, audit, neighbours)}
    args = arguments(__doc__, parts=list(parts))
    for name in args.parts:
        parts[name](args.data, args.runs, args.device)
