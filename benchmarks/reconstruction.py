"""Does the loss make reconstructions better? Run it again to continue.

From one trained network, each arm continues for the same steps, slices and masks, at 4×. Each added term gets the
same search for its gradient ratio on the first half of `brain`'s val subjects, and is judged on the second half.
The other experiments repeat ours at the ratio that this search gave it, and at the default ratio.
Needs `brain/`, `knee/` and `brain-complex/` under --data, and each set's default encoder under --runs.
"""

import copy
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import product
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from mrifeat import Estimate, PerceptualLoss
from mrifeat._core.storage import read_json, write_json
from mrifeat.loss.weight import DEFAULT_RATIO
from recon.networks import FILE_NAME, Network, load_network, save_network
from recon.problem import Problem
from recon.stream import Stream
from recon.training import Term, fit, pick_weight, split_scans, train

from harness import arguments, halves, record
from judges import Judge, held_out
from peers import Lpips, Ssim

SEARCH_STEPS, STEPS = 200, 600
# What each arm's search tries: gradient ratios, or for the control that only adds noise, shares of the peak.
SEARCHES: dict[str, tuple[float, ...]] = {
    **dict.fromkeys(("dense", "dense-unadapted", "ssim", "lpips-vgg", "patch"), (3, 30, 300)),
    "noise": (0.002, 0.004, 0.008),
}
BASES: dict[str, tuple[str, dict[str, Any]]] = {
    "brain": ("brain", {}),
    "unrefined": ("brain", {"refine": False}),
    "knee": ("knee", {"steps": 1200}),
    "brain-complex": ("brain-complex", {"steps": 1200}),
    "varnet": ("brain", {"model": "varnet", "steps": 1200}),
}


class Dithered(nn.Module):
    """A network whose output gets noise. LPIPS likes grain, so a loss must do better than this."""

    def __init__(self, network: Network, level: float) -> None:
        super().__init__()
        self.network, self.level, self.rss = network, level, network.rss

    def forward(self, problem: Problem) -> Tensor:
        image = self.network(problem)
        noise = torch.randn(image.shape, dtype=image.dtype, generator=torch.Generator().manual_seed(0))
        return image + self.level * image.abs().max() * noise.to(image.device)


@dataclass(frozen=True)
class Experiment:
    """One base network, and the arms that continue from it."""

    name: str
    data: Path
    runs: Path
    device: torch.device

    @property
    def root(self) -> Path:
        return self.data / BASES[self.name][0]

    def start(self) -> tuple[Network, dict[str, Any]]:
        """The base network, on the CPU, and its run's record. It is trained unless that is already done."""
        out = self.runs / "recon" / f"{self.name}-base"
        run = train([self.root], out, device=str(self.device), resume=True, **BASES[self.name][1])
        return load_network(out), run

    @cached_property
    def base(self) -> tuple[Any, Stream]:
        network = self.start()[0].to(self.device)
        return network, Stream(split_scans([self.root], None)[0], network.settings)

    @cached_property
    def tuning_judge(self) -> Judge:
        return Judge(held_out(halves(self.root)[0][:10], 1), self.device)

    @cached_property
    def judge(self) -> Judge:
        files = halves(self.root)[1] if self.root.name == "brain" else sorted(self.root.glob("*_val/*.h5"))
        return Judge(held_out(files, max(24 // len(files), 1)), self.device, lesions=True)

    def term(self, arm: str) -> Term | None:
        encoder = self.runs / self.root.name
        terms = {
            "ssim": Ssim,
            "lpips-vgg": Lpips,
            "patch": lambda: PerceptualLoss(encoder, mode="patch"),
            "dense-unadapted": PerceptualLoss,
            "dense": lambda: PerceptualLoss(encoder),
        }
        return terms[arm]().to(self.device) if arm in terms else None

    def folder(self, arm: str, setting: float, *, tuning: bool) -> Path:
        return self.runs / "recon" / f"{self.name}-{arm}-{setting:.3g}{'-search' if tuning else ''}"

    def trained(self, arm: str, setting: float, *, tuning: bool) -> tuple[Any, dict[str, float]]:
        """An arm's network, with its weight and step time."""
        if arm == "noise":
            return Dithered(load_network(self.folder("plain", 0, tuning=tuning)).to(self.device), setting), {}
        base, stream = self.base
        network, term = copy.deepcopy(base), self.term(arm)
        stream.settings = replace(base.settings, steps=SEARCH_STEPS if tuning else STEPS, seed=1)
        weight = pick_weight(network, stream, term, self.device, ratio=setting) if term else 0.0
        seconds = fit(network, stream, term, weight, self.device).summary()["seconds_per_step"]
        save_network(network, self.folder(arm, setting, tuning=tuning) / FILE_NAME)
        return network, {"weight": weight, "seconds_per_step": seconds}

    def run(self, arm: str, setting: float, *, tuning: bool) -> dict[str, Any]:
        """An arm's record and its metrics by subject, trained and judged unless that is already done."""
        path = self.folder(arm, setting, tuning=tuning) / "result.json"
        if not path.exists():
            network, facts = self.trained(arm, setting, tuning=tuning)
            metrics = {name: own.values for name, own in (self.tuning_judge if tuning else self.judge)(network).items()}
            write_json(path, {"setting": setting, **facts, "metrics": metrics})
        result = read_json(path)
        return result | {"metrics": {name: Estimate.of(values) for name, values in result["metrics"].items()}}

    def best(self, arm: str) -> float:
        """The setting of lowest LPIPS that costs at most 2% in NRMSE and 0.003 in SSIM, or else its gentlest."""
        plain = self.run("plain", 0, tuning=True)["metrics"]
        tried = [self.run(arm, setting, tuning=True) for setting in SEARCHES[arm]]
        harmless = [
            own
            for own in tried
            if own["metrics"]["nrmse"].mean <= 1.02 * plain["nrmse"].mean
            and own["metrics"]["ssim"].mean >= plain["ssim"].mean - 0.003
        ]
        return min(harmless or tried[:1], key=lambda own: own["metrics"]["lpips"].mean)["setting"]


def summary(results: dict[str, dict[str, Any]]) -> dict[str, Any]:
    """Each arm's means, and paired differences: every arm from the plain one, and ours from every other."""
    metrics = {arm: result["metrics"] for arm, result in results.items()}
    rows = {arm: results[arm] | {"metrics": {k: round(v.mean, 5) for k, v in metrics[arm].items()}} for arm in results}
    for a, b in dict.fromkeys([*product(results, ["plain"]), *product(["dense", "default"], results)]):
        if a != b:
            rows[f"{a} − {b}"] = {key: f"{metrics[a][key] - metrics[b][key]:+.5f}" for key in metrics[a]}
    return rows


if __name__ == "__main__":
    args = arguments(__doc__, parts=list(BASES))
    experiment = cache(lambda name: Experiment(name, args.data, args.runs, args.device))
    for name in args.parts:
        arms = SEARCHES if name == "brain" else ["dense"]
        settings = {"plain": 0} | {arm: experiment("brain").best(arm) for arm in arms}
        results = {arm: experiment(name).run(arm, setting, tuning=False) for arm, setting in settings.items()}
        results["default"] = experiment(name).run("dense", DEFAULT_RATIO, tuning=False)
        record("reconstruction", {name: summary(results)}, args.device)
