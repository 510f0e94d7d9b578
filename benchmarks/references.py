"""The default network beside zero-filling and L1-wavelet at 4× on `brain`, with the wavelet's weight tuned first.

Needs `brain/` under --data.
"""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from mrifeat import Estimate, image_metrics
from recon.problem import Problem
from recon.references import l1_wavelet, zero_filled

from harness import arguments, halves, record
from judges import held_out
from reconstruction import Experiment

WEIGHTS = (3e-4, 1e-3, 3e-3, 1e-2)


@torch.no_grad()
def measure(method: Callable[[Problem], Tensor], problems: list[tuple[str, Problem]]) -> dict[str, Estimate]:
    """Metrics against the root-sum-of-squares, as `mrifeat score` takes them."""
    rows = [image_metrics(method(problem).abs(), problem.truth(rss=True)) for _, problem in problems]
    return {name: Estimate.of(row[name] for row in rows) for name in ("nrmse", "ssim")}


if __name__ == "__main__":
    args = arguments(__doc__)
    network, run = Experiment("brain", args.data, args.runs, args.device).start()
    unrefined, _ = Experiment("unrefined", args.data, args.runs, args.device).start()
    tuning, reporting = halves(args.data / "brain")
    few, problems = held_out(tuning[:3], 1), held_out(reporting, 1)
    errors = {weight: measure(partial(l1_wavelet, weight=weight), few)["nrmse"].mean for weight in WEIGHTS}
    methods = {
        "zero-filled": zero_filled,
        "l1-wavelet": partial(l1_wavelet, weight=min(WEIGHTS, key=errors.__getitem__)),
        "modl": network,
        "modl, unrefined": unrefined,
    }
    results = {name: measure(method, problems) for name, method in methods.items()}
    results["modl − l1-wavelet"] = {key: value - results["l1-wavelet"][key] for key, value in results["modl"].items()}
    cells = {name: {key: f"{value:.4f}" for key, value in row.items()} for name, row in results.items()}
    record("references", {"wavelet_search": errors, "training_seconds": run["training_seconds"], **cells})
