"""Weighing a perceptual term against a pixel loss, by the lengths of their gradients in the prediction."""

import inspect
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from mrifeat._core.devices import full_precision
from mrifeat._core.errors import require
from mrifeat.loss.base import Comparison
from mrifeat.loss.layout import Image, as_mask, check_match
from mrifeat.loss.ranges import DataRange

Loss = Callable[..., Tensor]

DEFAULT_RATIO = 3.0
PATCH_RATIO = 0.3  # a deep network's gradient is rough, and more of it costs NRMSE


def _checked_ratio(ratio: float | None, loss: Loss) -> float:
    if ratio is None:
        return PATCH_RATIO if isinstance(loss, Comparison) and loss.mode == "patch" else DEFAULT_RATIO
    require(0 < ratio < math.inf, f"got ratio={ratio}: it must be above 0")
    return ratio


def _parameters_of(loss: Loss) -> frozenset[str]:
    function = loss.forward if isinstance(loss, nn.Module) else loss
    return frozenset(() if inspect.isbuiltin(function) else inspect.signature(function).parameters)


def _real(images: Tensor) -> Tensor:
    return torch.view_as_real(images.resolve_conj()) if images.is_complex() else images


def _term(
    loss: Loss, parameters: frozenset[str], prediction: Tensor, target: Tensor, data_range: Any, mask: Image | None
) -> Tensor:
    """The mean of `loss`. It gets the range if it takes one. If it takes no mask, the mask scales the error."""
    options = {"data_range": data_range, "mask": mask}
    if mask is not None and "mask" not in parameters:
        has_parts_last = prediction.shape[-1] == 2 and tuple(mask.shape) != prediction.shape
        shape = prediction.shape[:-1] if has_parts_last else prediction.shape
        weights = as_mask(mask, tuple(shape), None, prediction.real)
        weights = weights[..., None] if has_parts_last else weights
        target = target.where(target.isfinite() | (weights > 0), 0)
        prediction = target + weights * (prediction.where(weights > 0, target) - target)
    value = loss(
        prediction,
        target,
        **{name: option for name, option in options.items() if name in parameters and option is not None},
    )
    return value.mean() if value.ndim else value


class Balanced(nn.Module):
    """A pixel loss plus a perceptual one, at the weight that keeps their gradients in proportion in every call.

    The value is `pixel + weight × perceptual` with `weight = ratio × ‖∇ pixel‖ / ‖∇ perceptual‖`, a constant to
    autograd. It is in the pixel loss's units, falls as the prediction improves, and is the same under `no_grad`. No
    state is kept, so there is nothing to checkpoint or to share between processes, and the host never waits.

    Args:
        pixel_loss: your own loss, any callable of `(prediction, target)`.
        perceptual_loss: the term to add, such as a `PerceptualLoss`. Its own parameters, if any, are not trained.
        ratio: how many times as long its gradient is. By default 3, and 0.3 for `mode="patch"`.

    Attributes:
        terms: the last call's `pixel`, `perceptual` and `weight`, as detached tensors to log.
    """

    def __init__(self, pixel_loss: Loss, perceptual_loss: Loss, *, ratio: float | None = None) -> None:
        super().__init__()
        require(
            not isinstance(pixel_loss, Comparison) or isinstance(perceptual_loss, Comparison),
            "got the perceptual loss first: write Balanced(pixel_loss, perceptual_loss)",
        )
        self.pixel_loss, self.perceptual_loss = pixel_loss, perceptual_loss
        self.ratio = _checked_ratio(ratio, perceptual_loss)
        self.terms: dict[str, Tensor] = {}
        self._takes = _parameters_of(pixel_loss), _parameters_of(perceptual_loss)

    def forward(
        self, prediction: Tensor, target: Tensor, data_range: DataRange = None, mask: Image | None = None
    ) -> Tensor:
        """Compare the images.

        Args:
            prediction: as both losses take it. Only it gets a gradient.
            target: the same shape, kind and units.
            data_range: goes to each loss that has a parameter of this name.
            mask: the pixels that count, in both losses.

        Returns:
            A scalar in at least float32.
        """
        check_match(prediction, target, 0)
        if torch.is_grad_enabled() and prediction.requires_grad:
            return self._total(prediction, target.detach(), data_range, mask)
        # Validation needs the gradients too, or its value would not be training's.
        with torch.inference_mode(False), torch.enable_grad():
            copies = [
                given.detach().clone() if isinstance(given, Tensor) else given for given in (target, data_range, mask)
            ]
            return self._total(prediction.detach().clone().requires_grad_(), *copies).detach()

    def _total(self, prediction: Tensor, target: Any, data_range: Any, mask: Any) -> Tensor:
        # 1. Both gradients, in float32, since they are taken before a gradient scaler could save them from underflow.
        dtype = torch.promote_types(prediction.dtype, torch.float32)
        prediction, target = prediction.to(dtype), target.to(torch.promote_types(target.dtype, torch.float32))
        # Hooks on the caller's tensor should fire once, in the caller's backward pass.
        alias, leaf = prediction.view_as(prediction), prediction.detach().requires_grad_()
        with full_precision(prediction.device):
            pixel = _term(self.pixel_loss, self._takes[0], alias, target, data_range, mask)
            perceptual = _term(self.perceptual_loss, self._takes[1], leaf, target, data_range, mask)
            gradients = torch.autograd.grad(pixel, alias, retain_graph=True) + torch.autograd.grad(perceptual, leaf)
            pixel_length, length = (torch.linalg.vector_norm(_real(gradient)) for gradient in gradients)

            # 2. The perceptual gradient is already known, so the backward pass gets it from a term whose value is 0.
            weight: Tensor = (self.ratio * pixel_length / length).where(length != 0, 0)
            linear = (_real(gradients[1]) * _real(prediction - leaf.detach()).nan_to_num(0)).sum()
            self.terms = {"pixel": pixel.detach(), "perceptual": perceptual.detach(), "weight": weight}
            return pixel + weight * (perceptual.detach() + linear)


def _gradient_length(loss: Loss, prediction: Tensor, target: Tensor, data_range: Any = None) -> float:
    with torch.enable_grad():
        leaf = prediction.detach().clone().requires_grad_()
        value = _term(loss, _parameters_of(loss), leaf, target.detach(), data_range, None)
        (gradient,) = torch.autograd.grad(value, leaf)
    return float(gradient.abs().cpu().double().norm())


def choose_weight(
    loss: Loss, base_loss: Loss, batches: Iterable[Sequence[Any]], *, ratio: float | None = None
) -> float:
    """One fixed weight, at which `loss`'s gradient is `ratio` times as long as `base_loss`'s on these batches.

    The right weight changes as a network learns, so prefer `Balanced` unless the objective must stay fixed.

    Args:
        loss: the term to add, such as a `PerceptualLoss`.
        base_loss: your own loss, any callable of `(prediction, target)`.
        batches: a few `(prediction, target)` or `(prediction, target, data_range)`, from a network that is already
            trained. The range goes to each loss that has a `data_range` parameter.
        ratio: as for `Balanced`.

    Returns:
        The factor for `loss`.
    """
    ratio, added, base = _checked_ratio(ratio, loss), 0.0, 0.0
    for batch in batches:
        require(
            not isinstance(batch, Tensor) and len(batch) in (2, 3),
            "each batch must be (prediction, target) or (prediction, target, data_range)",
        )
        added += _gradient_length(loss, *batch)
        base += _gradient_length(base_loss, *batch)
    require(
        0 < added < math.inf and 0 < base < math.inf,
        "a gradient is zero or not finite: pass a few batches whose predictions differ from their targets",
    )
    return ratio * base / added
