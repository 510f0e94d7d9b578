"""The default network beside zero-filling and L1-wavelet at 4× on `brain`, with the wavelet's weight tuned first.

Needs `brain/`, `brain-twin/` and `tumours.npz` under --data.
"""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from mrifeat import Estimate, image_metrics
from recon.problem import Problem
from recon.references import l1_wavelet, zero_filled

from harness import arguments, halves, record
from judges import Case, body_of, cases
from reconstruction import Experiment

WEIGHTS = (3e-4, 1e-3, 3e-3, 1e-2)


@torch.no_grad()
def measure(method: Callable[[Problem], Tensor], judged: list[Case]) -> dict[str, Estimate]:
    """Metrics in the body, against the noise-free twin."""
    rows = [
        image_metrics(torch.where(body_of(case.twin), method(case.problem).abs(), case.twin), case.twin)
        for case in judged
    ]
    return {name: Estimate.of(row[name] for row in rows) for name in ("nrmse", "ssim")}


if __name__ == "__main__":
    args = arguments(__doc__)
    tuning, reporting = halves(args.data / "brain")
    few, problems = cases(tuning[:2], args.data), cases(reporting[:10], args.data)
    errors = {weight: measure(partial(l1_wavelet, weight=weight), few)["nrmse"].mean for weight in WEIGHTS}
    methods = {
        "zero-filled": zero_filled,
        "l1-wavelet": partial(l1_wavelet, weight=min(WEIGHTS, key=errors.__getitem__)),
        "modl": Experiment("brain", args.data, args.runs).base,
    }
    results = {name: measure(method, problems) for name, method in methods.items()}
    results["modl − l1-wavelet"] = {key: value - results["l1-wavelet"][key] for key, value in results["modl"].items()}
    cells = {name: {key: f"{value:.4f}" for key, value in row.items()} for name, row in results.items()}
    record("references", {"wavelet_search": errors, **cells})
