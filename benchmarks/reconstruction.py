"""Does the loss make reconstructions better? Run it again to continue.

From one trained network, each arm continues for the same steps, slices and masks, at 4×. Each added term gets the
same search for its gradient ratio on the first half of `brain`'s val subjects, and is judged on the second half.
Needs `brain/`, `knee/` and `brain-complex/` under --data, and each set's default encoder under --runs.
"""

import copy
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import torch

from mrifeat import Estimate, PerceptualLoss
from mrifeat.storage import read_json, write_json
from recon.networks import FILE_NAME, load_network, save_network
from recon.stream import Stream
from recon.training import Term, fit, pick_weight, split_scans, train

from harness import arguments, halves, record
from judges import Judge, held_out
from peers import Lpips, Ssim

RATIOS = (3, 30, 300)
SEARCH_STEPS, STEPS = 200, 600
ARMS = ("ssim", "lpips-vgg", "patch", "dense-unadapted", "dense")
BASES: dict[str, tuple[str, dict[str, Any]]] = {
    "brain": ("brain", {}),
    "knee": ("knee", {"steps": 1200}),
    "brain-complex": ("brain-complex", {"steps": 1200}),
    "varnet": ("brain", {"model": "varnet", "channels": 8, "layers": 4, "steps": 1200}),
}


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

    @cached_property
    def base(self) -> tuple[Any, Stream]:
        out = self.runs / "recon" / f"{self.name}-base"
        train([self.root], out, device=str(self.device), resume=True, **BASES[self.name][1])
        network = load_network(out).to(self.device)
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

    def run(self, arm: str, ratio: float, *, tuning: bool) -> dict[str, Any]:
        """An arm's weight, step time and metrics by subject, trained and judged unless that is already done."""
        out = self.runs / "recon" / f"{self.name}-{arm}-{ratio}{'-search' if tuning else ''}"
        if not (out / "result.json").exists():
            base, stream = self.base
            network, term = copy.deepcopy(base), self.term(arm)
            stream.settings = replace(base.settings, steps=SEARCH_STEPS if tuning else STEPS, seed=1)
            weight = pick_weight(network, stream, term, self.device, ratio=ratio) if term else 0.0
            seconds = fit(network, stream, term, weight, self.device).summary()["seconds_per_step"]
            save_network(network, out / FILE_NAME)
            metrics = {name: own.values for name, own in (self.tuning_judge if tuning else self.judge)(network).items()}
            write_json(
                out / "result.json", {"ratio": ratio, "weight": weight, "seconds_per_step": seconds, "metrics": metrics}
            )
        result = read_json(out / "result.json")
        return result | {"metrics": {name: Estimate.of(values) for name, values in result["metrics"].items()}}

    def best_ratio(self, arm: str) -> float:
        """The lowest LPIPS among the ratios that cost at most 2% in NRMSE and 0.003 in SSIM, or else the gentlest."""
        plain = self.run("plain", 0, tuning=True)["metrics"]
        tried = {ratio: self.run(arm, ratio, tuning=True)["metrics"] for ratio in RATIOS}
        harmless = [
            ratio
            for ratio, own in tried.items()
            if own["nrmse"].mean <= 1.02 * plain["nrmse"].mean and own["ssim"].mean >= plain["ssim"].mean - 0.003
        ]
        return min(harmless or RATIOS[:1], key=lambda ratio: tried[ratio]["lpips"].mean)


def summary(results: dict[str, dict[str, Any]]) -> dict[str, Any]:
    """Each arm's means, and paired differences: every arm from the plain one, and the default from every other."""
    metrics = {arm: result["metrics"] for arm, result in results.items()}
    rows = {arm: results[arm] | {"metrics": {k: round(v.mean, 5) for k, v in metrics[arm].items()}} for arm in results}
    others = [arm for arm in results if arm not in ("plain", "dense")]
    for a, b in [*((arm, "plain") for arm in (*others, "dense")), *(("dense", arm) for arm in others)]:
        rows[f"{a} − {b}"] = {key: f"{metrics[a][key] - metrics[b][key]:+.5f}" for key in metrics[a]}
    return rows


if __name__ == "__main__":
    args = arguments(__doc__, parts=list(BASES))
    experiment = cache(lambda name: Experiment(name, args.data, args.runs, args.device))
    for name in args.parts:
        ratios = {"plain": 0} | {
            arm: experiment("brain").best_ratio(arm) for arm in (ARMS if name == "brain" else ["dense"])
        }
        results = {arm: experiment(name).run(arm, ratio, tuning=False) for arm, ratio in ratios.items()}
        record("reconstruction", {name: summary(results)}, args.device)
