"""Does the loss make reconstructions better, against the noise-free image? Run it again to continue.

A network is trained under its usual loss on noisy scans. Each arm then continues from it with one term added, for the
same steps, slices and masks. `search` tries each term's gradient ratio on tuning subjects; the other parts report on
the second half of the val subjects. It runs on the CPU.

Needs, under --data: `brain/` (0.4% noise), `brain-2/`, `brain-twin/` and `tumours.npz`.
"""

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from safetensors.torch import load_file, save_file

import mrifeat
from mrifeat import Estimate, PerceptualLoss
from mrifeat._core.storage import read_json, write_json
from mrifeat.loss.balance import DEFAULT_RATIO, PATCH_RATIO
from recon.networks import Network, load_network
from recon.settings import Settings
from recon.stream import Stream
from recon.training import Term, fit, split_scans, train

from harness import arguments, halves, record
from judges import Case, cases, judge
from peers import Lpips

CPU = torch.device("cpu")
STEPS, TUNING_SUBJECTS = 300, 8
BASE_STEPS = 1500
RATIOS = {"patch": PATCH_RATIO, "lpips-vgg": 1.0}  # the peer's is its best in `search`


class Arm(NamedTuple):
    """A term, its gradient ratio, and the seed of the slices and the masks."""

    term: str
    ratio: float = DEFAULT_RATIO
    seed: int = 1


@dataclass(frozen=True)
class Experiment:
    """MoDL on one set of scans, and the arms that continue from it."""

    scans: str
    data: Path
    runs: Path
    tuning: bool = False

    @cached_property
    def folder(self) -> Path:
        return self.runs / "recon" / f"{self.scans}-modl"

    @cached_property
    def stream(self) -> Stream:
        return Stream(split_scans([self.data / self.scans], None)[0], Settings())

    @cached_property
    def base(self) -> Network:
        train([self.data / self.scans], self.folder, device="cpu", resume=True, steps=BASE_STEPS)
        return load_network(self.folder)

    @cached_property
    def cases(self) -> list[Case]:
        tuning, reporting = halves(self.data / self.scans)
        return cases(tuning[:TUNING_SUBJECTS] if self.tuning else reporting, self.data)

    def _loss(self, arm: Arm) -> Term:
        usual = self.base.usual_loss
        if arm.term == "plain":
            return usual
        if arm.term == "denoised":
            return lambda image, target, peak: usual(image, mrifeat.denoise(target), peak)
        terms: dict[str, Callable[[], Term]] = {
            "lpips-vgg": Lpips,
            "ours": PerceptualLoss,
            "no-denoising": partial(PerceptualLoss, denoise=False),
            "encoder": partial(PerceptualLoss, self.runs / "brain"),
            "patch": partial(PerceptualLoss, self.runs / "brain", mode="patch"),
        }
        return mrifeat.Balanced(usual, terms[arm.term](), ratio=arm.ratio)

    def trained(self, arm: Arm) -> Network:
        """The network at the end of an arm."""
        network, path = copy.deepcopy(self.base), self.folder / f"{'-'.join(map(str, arm))}.safetensors"
        if not path.exists():
            self.stream.settings = replace(network.settings, steps=STEPS, seed=arm.seed)
            fit(network, self.stream, self._loss(arm), CPU)
            with mrifeat.atomic(path) as partial_path:
                save_file(network.state_dict(), partial_path)
        network.load_state_dict(load_file(path))
        return network

    def results(self, arms: list[Arm]) -> dict[Arm, dict[str, list[float]]]:
        """Each arm's measures by subject, trained and judged unless that is already done."""
        paths = {
            arm: self.folder / "-".join([*map(str, arm), "tuning.json" if self.tuning else "report.json"])
            for arm in arms
        }
        if waiting := [arm for arm in arms if not paths[arm].exists()]:
            for arm, measures in zip(waiting, judge([self.trained(arm) for arm in waiting], self.cases), strict=True):
                write_json(paths[arm], measures)
        return {arm: read_json(path) for arm, path in paths.items()}


def summary(results: dict[Arm, dict[str, list[float]]]) -> dict[str, Any]:
    """Each term's means, LPIPS by seed, and paired differences over subjects, of the seeds that both terms have."""
    by_term: dict[str, dict[int, Any]] = {}
    for arm, measures in results.items():
        by_term.setdefault(arm.term if arm.ratio == DEFAULT_RATIO else f"{arm.term} at {arm.ratio:g}", {})[arm.seed] = (
            measures
        )

    def estimates(term: str, seeds: Any) -> dict[str, Estimate]:
        runs = [by_term[term][seed] for seed in seeds]
        return {name: Estimate.of(np.mean([run[name] for run in runs], 0)) for name in runs[0]}

    rows: dict[str, Any] = {}
    for term, seeds in by_term.items():
        rows[term] = {name: round(estimate.mean, 5) for name, estimate in estimates(term, seeds).items()}
        rows[term]["lpips_by_seed"] = [round(float(np.mean(run["lpips"])), 5) for run in seeds.values()]
    pairs = [(term, "plain") for term in by_term] + [("encoder", "ours")] * ("encoder" in by_term)
    for a, b in dict.fromkeys(pair for pair in pairs if pair[0] != pair[1]):
        first, second = (estimates(term, by_term[a].keys() & by_term[b].keys()) for term in (a, b))
        rows[f"{a} − {b}"] = {name: f"{first[name] - second[name]:+.5f}" for name in first}
    return rows


def arms(*terms: str, seeds: tuple[int, ...] = (1,)) -> list[Arm]:
    return [Arm(term, RATIOS.get(term, DEFAULT_RATIO), seed) for seed in seeds for term in terms]


SEEDS = (1, 2, 3)
PARTS = {
    "search": (
        "brain-2",
        [Arm("plain"), *(Arm(term, ratio) for term in ("ours", "lpips-vgg") for ratio in (1.0, 3.0, 10.0))],
    ),
    "modl-2": ("brain-2", arms("plain", "ours", seeds=SEEDS) + arms("lpips-vgg", "denoised", "no-denoising")),
    "modl-0.4": ("brain", arms("plain", "ours", "lpips-vgg")),
    "encoder-2": ("brain-2", arms("plain", "ours", "encoder")),
}

if __name__ == "__main__":
    args = arguments(__doc__, parts=list(PARTS))
    for name in args.parts:
        scans, compared = PARTS[name]
        experiment = Experiment(scans, args.data, args.runs, tuning=name == "search")
        record("reconstruction", {name: summary(experiment.results(compared))})
