"""The pictures in docs/, each from a fixed seed or rule and with nothing picked by eye.

Needs `brain/`, `brain-2/` and `brain-twin/` under --data, and the runs of `features.py` and `reconstruction.py`.
"""

from pathlib import Path

import torch

import mrifeat
from mrifeat._core.canvas import box, panels, save_figure, show
from mrifeat.adaptation.figure import adapting_figure
from mrifeat.bank.figure import neighbours_figure

from harness import arguments, halves
from judges import cases
from reconstruction import Arm, Experiment

DOCS = Path(__file__).resolve().parents[1] / "docs"


def adapting(data: Path, runs: Path) -> None:
    patches, _ = mrifeat.collect_patches(halves(data / "brain")[1], mrifeat.Selection(slices=4))
    before = mrifeat.Encoder.pretrained(mrifeat.Recipe().architecture)
    save_figure(adapting_figure(patches, before, mrifeat.Encoder.load(runs / "brain")), DOCS / "adapting.png", "adapt")


def neighbours(data: Path, runs: Path) -> None:
    bank, selection = runs / "figure.bank", mrifeat.Selection(slices=4, patches_per_slice=30)
    mrifeat.index(runs / "brain", halves(data / "brain")[1], bank, selection=selection, overwrite=True)
    results = mrifeat.retrieve(bank, data / "brain/multicoil_val")
    save_figure(neighbours_figure(results), DOCS / "neighbours.png", "retrieve")


@torch.no_grad()
def reconstruction(data: Path, runs: Path) -> None:
    """The centre of the first reporting subject's slice, at 2% noise."""
    experiment = Experiment("brain-2", data, runs)
    (case,) = cases(halves(data / "brain-2")[1][:1], data)
    arms = {"L1": Arm("plain"), "L1 + LPIPS-VGG": Arm("lpips-vgg", 1.0), "L1 + PerceptualLoss()": Arm("ours")}
    images = {"noise-free": case.twin, "the noisy target": case.problem.truth(rss=False).abs()}
    images |= {name: experiment.trained(arm)(case.problem).abs() for name, arm in arms.items()}
    figure, grid = panels(2, len(images), size=2.1)
    for (whole, zoomed), (name, image) in zip(grid.T, images.items(), strict=True):
        show(whole, image, name, peak=float(case.twin.quantile(0.995)))
        box(whole, 112, 112, 96)
        show(zoomed, image[112:208, 112:208], peak=float(case.twin.quantile(0.995)))
    save_figure(figure, DOCS / "reconstruction.png", "score")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (adapting, neighbours, reconstruction)}
    args = arguments(__doc__, parts=list(parts))
    for name in args.parts:
        parts[name](args.data, args.runs)
