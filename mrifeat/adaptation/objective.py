"""Equations 1 to 5 of the Few-Max paper, and the terms that other recipes add, as pure functions of tensors.

Features are unit vectors `(batch, features)`. A sample's negatives are the rest of its batch.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

Network = Callable[[Tensor], Tensor]


class Blends(NamedTuple):
    """CutMix draws, with leading axes `(M, batch)` or `(batch,)`.

    Attributes:
        partner: the sample j whose box is pasted into sample i; never i itself.
        box: top, bottom, left and right on the last axis.
        share: λ, the part of the area that is still sample i.
    """

    partner: Tensor
    box: Tensor
    share: Tensor


def _log_probabilities(queries: Tensor, keys: Tensor, temperature: float) -> Tensor:
    """The log of the softmax that both equations share: row i says how likely query i is to pick each key."""
    return (queries @ keys.T / temperature).log_softmax(1)


def contrastive_loss(queries: Tensor, keys: Tensor, temperature: float) -> Tensor:
    """Equation 1 for each sample: query i must pick key i out of all the keys."""
    return -_log_probabilities(queries, keys, temperature).diagonal()


def cutmix(images: Tensor, partner: Tensor, box: Tensor) -> Tensor:
    """Equation 2: paste each partner's box into `images` `(batch, channels, H, W)`."""
    top, bottom, left, right = box[:, :, None, None, None].unbind(1)
    rows = torch.arange(images.shape[-2], device=images.device)[:, None]
    columns = torch.arange(images.shape[-1], device=images.device)
    return torch.where(
        ((rows >= top) & (rows < bottom)) & ((columns >= left) & (columns < right)), images[partner], images
    )


def task_loss(blended: Tensor, clean: Tensor, partner: Tensor, share: Tensor, temperature: float) -> Tensor:
    """Equation 3 for each sample: its blend must pick it with weight λ, and its partner with weight 1 − λ."""
    log_probability = _log_probabilities(blended, clean, temperature)
    picks_itself = log_probability.diagonal()
    picks_partner = log_probability.gather(1, partner[:, None])[:, 0]
    return -share * picks_itself - (1 - share) * picks_partner


@torch.no_grad()
def worst_blends(score: Network, images: Tensor, clean: Tensor, blends: Blends, temperature: float) -> Blends:
    """Each sample's m* of equation 5: the blend with the highest task loss."""
    if len(blends.partner) == 1:
        return Blends(*(part[0] for part in blends))
    losses = [
        task_loss(score(cutmix(images, partner, box)), clean, partner, share, temperature)
        for partner, box, share in zip(*blends, strict=True)
    ]
    worst = torch.stack(losses).argmax(0)
    samples = torch.arange(len(worst), device=worst.device)
    return Blends(*(part[worst, samples] for part in blends))


def max_task_loss(
    student: Network, score: Network, images: Tensor, clean: Tensor, blends: Blends, temperature: float
) -> Tensor:
    """The maximum in equation 4 for each sample.

    A maximum's gradient is that of its largest term, so `score` (the student, without side effects) ranks the M
    blends with no gradient, and only each sample's worst goes through `student`.
    """
    partner, box, share = worst_blends(score, images, clean, blends, temperature)
    return task_loss(student(cutmix(images, partner, box)), clean, partner, share, temperature)


def max_degradation_loss(student: Network, score: Network, views: list[Tensor], anchored: Tensor) -> Tensor:
    """For each sample, the greatest squared distance of its damaged `views` from the anchor's clean features.

    It is equation 4's maximum over other views, and is found in the same way. Not in the paper.
    """
    worst = views[0]
    if len(views) > 1:
        with torch.no_grad():
            choice = torch.stack([(score(view) - anchored).square().sum(1) for view in views]).argmax(0)
        worst = torch.stack(views)[choice, torch.arange(len(choice), device=choice.device)]
    return (student(worst) - anchored).square().sum(1)


def coarse_pixels(magnitudes: Tensor) -> Tensor:
    """What the layout term predicts: the means of 3×3 pixels, one patch a row."""
    return torch.nn.functional.avg_pool2d(magnitudes, 3).flatten(1)


def fit_readout(features: Tensor, pixels: Tensor) -> Tensor:
    """The ridge regression `(features + 1, pixels)` of `pixels` on `features` and a constant."""
    inputs = torch.nn.functional.pad(features, (0, 1), value=1)
    gram = inputs.T @ inputs + 1e-4 * len(inputs) * torch.eye(inputs.shape[1], device=inputs.device)
    readout: Tensor = torch.linalg.solve(gram, inputs.T @ pixels)
    return readout


def layout_loss(features: Tensor, pixels: Tensor, readout: Tensor) -> Tensor:
    """For each sample, the relative error of its `pixels` as a fixed linear `readout` gives them. Not in the paper."""
    predicted = features @ readout[:-1] + readout[-1]
    errors: Tensor = (predicted - pixels).norm(dim=1) / pixels.norm(dim=1).clamp(min=1)
    return errors
