"""Directions learnt from the source labels: Pro²'s and its baselines'.

The first directions of each basis do not depend on how many follow, except Teney's, which are learnt jointly.
"""

from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn

from mrifeat.scans.source import Array

ProbeMethod = Literal["pro2", "random", "dfr", "teney", "no-orthogonality"]

METHOD_NAMES = {
    "pro2-shrink": "Pro² + shrink",
    "pro2": "Pro²",
    "random": "random directions",
    "dfr": "plain probe",
    "teney": "diverse classifiers",
    "no-orthogonality": "not orthogonal",
}

_STEPS, _RATE, _DECAY = 100, 0.01, 0.01
_DIVERSITY = 10.0


def _orthogonal(weights: Tensor) -> Tensor:
    """Each column less its part along the earlier ones."""
    q, r = torch.linalg.qr(weights)
    return q * r.diagonal()  # type: ignore[no-any-return]


def _alignment(weights: Tensor) -> Tensor:
    """Teney et al.'s penalty. A linear classifier's input gradient is its weight vector."""
    unit = nn.functional.normalize(weights, dim=0)
    count = unit.shape[1]
    return ((unit.T @ unit).square().sum() - count) / max(count - 1, 1)


@torch.inference_mode(False)
@torch.enable_grad()
def _train(start: Array, features: Array, classes: Array, method: ProbeMethod) -> Array:
    # One scale for all features keeps their geometry, and with it what orthogonal means.
    centred = features - features.mean(0)
    x = torch.from_numpy(centred / (centred.std() or 1)).float()
    y = torch.from_numpy(classes)
    counts = y.bincount()
    # Direction i tells class i mod C from the rest, with the classes weighted equally.
    is_class = y[:, None] == (torch.arange(start.shape[1]) + 1) % len(counts)
    balance = torch.where(is_class, 1, 1 / (len(counts) - 1)) / counts[y, None] / 2
    weights = torch.from_numpy(0.1 * start).float().requires_grad_()
    bias = torch.zeros(start.shape[1], requires_grad=True)
    optimizer = torch.optim.AdamW([weights, bias], _RATE, weight_decay=_DECAY)
    targets = is_class.float()
    for _ in range(_STEPS):
        optimizer.zero_grad()
        loss = nn.functional.binary_cross_entropy_with_logits(x @ weights + bias, targets, balance, reduction="sum")
        (loss + _DIVERSITY * _alignment(weights) if method == "teney" else loss).backward()
        optimizer.step()
        if method == "pro2":
            with torch.no_grad():
                weights.copy_(_orthogonal(weights))
    return weights.detach().double().numpy()


def learn_directions(features: Array, classes: Array, count: int, method: ProbeMethod, seed: int) -> Array:
    """`count` unit directions `(count, D)` from features `(N, D)` and class numbers `(N,)`."""
    width = features.shape[1]
    if method == "dfr":
        return np.eye(width)
    weights = np.random.default_rng(seed).standard_normal((count, width)).T / width**0.5
    if method != "random":
        weights = _train(weights, features, classes, method)
    if method in ("pro2", "random"):
        q, r = np.linalg.qr(weights)
        weights = q * np.where(r.diagonal() < 0, -1, 1)
    return np.asarray((weights / np.linalg.norm(weights, axis=0)).T)
