"""Choosing the weight of a perceptual term."""

import inspect
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

from mrifeat._core.errors import require
from mrifeat.loss.comparison import Comparison

DEFAULT_RATIO = 3.0
PATCH_RATIO = 0.3  # a deep network's gradient is rough, and more of it costs NRMSE


def _gradient_norm(loss: Callable[..., Tensor], prediction: Tensor, target: Tensor, data_range: Any = None) -> float:
    function = loss.forward if isinstance(loss, torch.nn.Module) else loss
    takes_range = not inspect.isbuiltin(function) and "data_range" in inspect.signature(function).parameters
    extra = {"data_range": data_range} if takes_range and data_range is not None else {}
    with torch.enable_grad():
        leaf = prediction.detach().clone().requires_grad_()
        (gradient,) = torch.autograd.grad(loss(leaf, target.detach(), **extra).mean(), leaf)
    return float(gradient.abs().cpu().double().norm())


def choose_weight(
    loss: Callable[..., Tensor],
    base_loss: Callable[..., Tensor],
    batches: Iterable[Sequence[Any]],
    *,
    ratio: float | None = None,
) -> float:
    """The weight at which `loss`'s gradient is `ratio` times as long as `base_loss`'s.

    Gradients are taken in the prediction, and their lengths are summed over the batches.

    Args:
        loss: the term to add, such as a `PerceptualLoss`.
        base_loss: your own loss, any callable of `(prediction, target)`.
        batches: a few `(prediction, target)` or `(prediction, target, data_range)`, best from a network that is already
            partly trained. The range goes to each loss that has a `data_range` parameter.
        ratio: how many times as long. By default 3, and 0.3 for `mode="patch"`.

    Returns:
        The factor for `loss`.
    """
    if ratio is None:
        ratio = PATCH_RATIO if isinstance(loss, Comparison) and loss.mode == "patch" else DEFAULT_RATIO
    require(0 < ratio < math.inf, f"got ratio={ratio}: it must be above 0")
    added = base = 0.0
    for batch in batches:
        require(
            not isinstance(batch, Tensor) and len(batch) in (2, 3),
            "each batch must be (prediction, target) or (prediction, target, data_range)",
        )
        added += _gradient_norm(loss, *batch)
        base += _gradient_norm(base_loss, *batch)
    require(
        0 < added < math.inf and 0 < base < math.inf,
        "a gradient is zero or not finite: pass a few batches whose predictions differ from their targets",
    )
    return ratio * base / added
