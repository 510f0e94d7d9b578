"""Does the loss make reconstructions better, against the noise-free image? Run it again to continue.

A network is trained under its usual loss on noisy scans. Each arm then continues from it with one term added, for the
same steps, slices and masks. `search` tries each term's gradient ratio on tuning subjects; the other parts report on
the second half of the val subjects. It runs on the CPU.

Needs, under --data: `brain/` (0.4% noise), `brain-2/`, `brain-4/`, `brain-scanner/`, `brain-twin/` and `tumours.npz`.
"""

import copy
import zlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

import mrifeat
from mrifeat import Estimate, PerceptualLoss
from mrifeat._core.storage import read_json, write_json
from mrifeat.adaptation.recipe import GRAIN_STEPS
from mrifeat.encoder.grain import GrainFilter
from mrifeat.images.filters import to_channels
from mrifeat.images.frame import frame_of
from mrifeat.loss.weight import DEFAULT_RATIO, PATCH_RATIO
from recon.networks import Modl, Network, load_network
from recon.problem import Problem
from recon.settings import Settings
from recon.stream import Stream
from recon.training import Term, fit, pick_weight, split_scans, train

from harness import arguments, halves, record
from judges import Case, cases, in_phase_with, judge
from peers import Lpips, Ssim

CPU = torch.device("cpu")
STEPS, TUNING_SUBJECTS = 300, 8
BASES: dict[str, dict[str, Any]] = {
    "modl": {"steps": 1500},
    "varnet": {"steps": 1200, "model": "varnet"},
}
RATIOS = {"patch": PATCH_RATIO, "ssim": 1.0, "lpips-vgg": 1.0}  # the peers' are their best in `search`
OTHER_GRAIN = {"brain": "brain-4", "brain-2": "brain-scanner", "brain-scanner": "brain-2", "brain-4": "brain"}


class Arm(NamedTuple):
    """A term, its gradient ratio, and the seed of the slices, the masks and the adaptation."""

    term: str
    ratio: float = DEFAULT_RATIO
    seed: int = 1


class Denoiser(Modl):
    """MoDL's denoiser alone, given the full image with more noise, as denoisers are trained without clean data."""

    ADDED = 0.06  # of the low-resolution image's peak

    def forward(self, problem: Problem) -> Tensor:
        image = problem.truth(rss=False)
        generator = torch.Generator().manual_seed(zlib.crc32(problem.mask.numpy().tobytes()))
        image = image + self.ADDED * torch.view_as_complex(torch.randn((*image.shape, 2), generator=generator))
        phase = mrifeat.smooth_phase(image)
        return self.denoiser(image * phase.conj()) * phase


def without_grain(target: Tensor, grain: GrainFilter) -> Tensor:
    """A complex image after the filter, in its own units and phase."""
    channels = to_channels(target[None])
    frame = frame_of(channels)
    with torch.no_grad():
        cleaned, _ = grain(frame(channels), frame.body)
    return torch.complex(*cleaned[0]) * torch.complex(*frame.rotation[0]).conj() * frame.scale.squeeze()


def adapted(scans: Path, runs: Path, seed: int = 1) -> mrifeat.Encoder:
    """An encoder with the grain that the default recipe learns. The dense loss uses nothing else of an encoder."""
    recipe = mrifeat.Recipe(seed=seed, steps=0, grain_steps=GRAIN_STEPS, head="mlp")
    return mrifeat.adapt(scans, out=runs / f"grain-{scans.name}-{seed}", config=recipe, device=CPU, resume=True)


@dataclass(frozen=True)
class Experiment:
    """One network on one set of scans, and the arms that continue from it."""

    scans: str
    network: str
    data: Path
    runs: Path
    tuning: bool = False

    @cached_property
    def folder(self) -> Path:
        return self.runs / "recon" / f"{self.scans}-{self.network}"

    @cached_property
    def stream(self) -> Stream:
        return Stream(split_scans([self.data / self.scans], None)[0], Settings())

    @cached_property
    def base(self) -> Network:
        if self.network in BASES:
            train([self.data / self.scans], self.folder, device="cpu", resume=True, **BASES[self.network])
            return load_network(self.folder)
        with mrifeat.seeded(0):
            network = Denoiser(Settings(steps=1500))
        return self._trained(network, "base", network.settings, lambda: None, 0)

    @cached_property
    def cases(self) -> list[Case]:
        tuning, reporting = halves(self.data / self.scans)
        return cases(tuning[:TUNING_SUBJECTS] if self.tuning else reporting, self.data)

    def _given_the_twin(self, seed: int) -> Term:
        """The loss with noise-free targets, which no user has: the most that a better grain filter could gain."""
        self.stream.settings = settings = replace(self.base.settings, seed=seed)
        twins, truths = Stream(split_scans([self.data / "brain-twin"], None)[0], settings), {}
        for step in range(STEPS):
            (noisy, _), (twin, _) = self.stream[step], twins[step]
            target = noisy.truth(rss=False)
            truths[mrifeat.digest({"": target})] = in_phase_with(
                target, twin.truth(rss=False) * twin.scale / noisy.scale
            )
        loss = PerceptualLoss()
        return lambda image, target, data_range: loss(image, truths[mrifeat.digest({"": target})], data_range)

    def _term(self, arm: Arm) -> Term | None:
        terms = {
            "ssim": Ssim,
            "lpips-vgg": Lpips,
            "unadapted": PerceptualLoss,
            "adapted": lambda: PerceptualLoss(adapted(self.data / self.scans, self.runs, arm.seed)),
            "other-grain": lambda: PerceptualLoss(adapted(self.data / OTHER_GRAIN[self.scans], self.runs, arm.seed)),
            "twin": partial(self._given_the_twin, arm.seed),
            "patch": lambda: PerceptualLoss(self.runs / "brain", mode="patch"),
        }
        return None if arm.term in ("plain", "denoised") else terms[arm.term]()

    def _trained(
        self, network: Network, name: str, settings: Settings, make_term: Callable[[], Term | None], ratio: float
    ) -> Network:
        path = self.folder / f"{name}.safetensors"
        if not path.exists():
            term = make_term()
            self.stream.settings = settings
            weight = pick_weight(network, self.stream, term, CPU, ratio=ratio) if term else 0.0
            fit(network, self.stream, term, weight, CPU)
            self.folder.mkdir(parents=True, exist_ok=True)
            with mrifeat.atomic(path) as partial_path:
                save_file(network.state_dict(), partial_path, {"weight": str(weight)})
        network.load_state_dict(load_file(path))
        return network

    def trained(self, arm: Arm) -> Network:
        """The network at the end of an arm."""
        network = copy.deepcopy(self.base)
        if arm.term == "denoised":
            clean = partial(without_grain, grain=adapted(self.data / self.scans, self.runs, arm.seed).grain.filter)
            network.usual_loss = lambda image, target, peak: self.base.usual_loss(image, clean(target), peak)
        settings = replace(network.settings, steps=STEPS, seed=arm.seed)
        return self._trained(network, "-".join(map(str, arm)), settings, partial(self._term, arm), arm.ratio)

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
        rows[term] = {name: round(own.mean, 5) for name, own in estimates(term, seeds).items()}
        rows[term]["lpips_by_seed"] = [round(float(np.mean(run["lpips"])), 5) for run in seeds.values()]
    pairs = [(term, "plain") for term in by_term] + [("adapted", term) for term in by_term if "adapted" in by_term]
    for a, b in dict.fromkeys(pair for pair in pairs if pair[0] != pair[1]):
        first, second = (estimates(term, by_term[a].keys() & by_term[b].keys()) for term in (a, b))
        rows[f"{a} − {b}"] = {name: f"{first[name] - second[name]:+.5f}" for name in first}
    return rows


def arms(*terms: str, seeds: tuple[int, ...] = (1,)) -> list[Arm]:
    return [Arm(term, RATIOS.get(term, DEFAULT_RATIO), seed) for seed in seeds for term in terms]


OURS = ("plain", "unadapted", "adapted")
PARTS = {
    "search": (
        "brain-2",
        "modl",
        [Arm("plain"), *(Arm(t, r) for t in ("unadapted", "ssim", "lpips-vgg") for r in (1.0, 3.0, 10.0))],
    ),
    "modl-2": (
        "brain-2",
        "modl",
        arms(*OURS, seeds=(1, 2, 3)) + arms("ssim", "lpips-vgg", "denoised"),
    ),
    "modl-scanner": (
        "brain-scanner",
        "modl",
        arms(*OURS, seeds=(1, 2, 3)) + arms("lpips-vgg", "denoised", "twin"),
    ),
    "modl-0.4": ("brain", "modl", arms(*OURS, "other-grain", "patch")),
    "modl-4": ("brain-4", "modl", arms(*OURS, "lpips-vgg", "other-grain", "patch")),
    "varnet-2": ("brain-2", "varnet", arms(*OURS)),
    "denoiser-4": ("brain-4", "denoiser", arms(*OURS, "denoised")),
}

if __name__ == "__main__":
    args = arguments(__doc__, parts=list(PARTS))
    for name in args.parts:
        scans, network, own = PARTS[name]
        experiment = Experiment(scans, network, args.data, args.runs, tuning=name == "search")
        record("reconstruction", {name: summary(experiment.results(own))})
