"""The filter-normalised loss landscape (Li et al. 2018) of the Few-Max paper's Figure 3."""

import copy

import torch
from torch import Tensor

from mrifeat._core.devices import seeded
from mrifeat.adaptation.objective import contrastive_loss
from mrifeat.encoder.model import Encoder

SPAN = 0.5
_POINTS = 9
_TEMPERATURE = 0.07


def _direction(weight: Tensor) -> Tensor:
    """A random direction whose every filter is as long as the weight's."""
    noise = torch.randn(weight.shape).to(weight.device).flatten(1)
    return (torch.nn.functional.normalize(noise) * weight.flatten(1).norm(dim=1, keepdim=True)).view(weight.shape)  # type: ignore[no-any-return]


@torch.no_grad()
def loss_landscape(encoder: Encoder, first: Tensor, second: Tensor, *, points: int = _POINTS) -> Tensor:
    """The contrastive loss between two views of the same patches, on a plane through the encoder's weights.

    Returns:
        `(points, points)`, from −0.5 to 0.5 along two seeded directions. The middle is the encoder itself.
    """
    moved = copy.deepcopy(encoder).to(first.device)
    weights = [parameter for parameter in moved.parameters() if parameter.ndim > 1]
    with seeded(0):
        planes = [(weight.clone(), _direction(weight), _direction(weight)) for weight in weights]
    steps = torch.linspace(-SPAN, SPAN, points)
    losses = []
    for a, b in torch.cartesian_prod(steps, steps).tolist():
        for weight, (centre, along, across) in zip(weights, planes, strict=True):
            weight.copy_(centre).add_(along, alpha=a).add_(across, alpha=b)
        queries, keys = moved.embed(torch.cat([first, second])).chunk(2)
        losses.append(contrastive_loss(queries, keys, _TEMPERATURE).mean())
    return torch.stack(losses).view(points, points).cpu()


def roughness(landscape: Tensor) -> float:
    """The mean absolute second difference along both axes: 0 for a plane, and in the loss's own units."""
    return float(sum(landscape.diff(2, axis).abs().mean() for axis in (0, 1)) / 2)
