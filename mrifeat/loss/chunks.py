"""One value for each of many images, with few of their activations held at once."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

Piecewise = Callable[[slice, Tensor], Tensor]
"""Gives a result for each of some consecutive images, from their place among all and those images."""

_CACHED_PIXELS = 2**17  # a CPU is fastest on as little as stays in its cache


def images_within(pixels: int, images: Tensor) -> int:
    """How many of `images` have at most so many pixels; at least one."""
    return max(pixels // (images.shape[-2] * images.shape[-1]), 1)


def pieces(images: Tensor, most: int) -> list[tuple[slice, Tensor]]:
    """`images` in runs of at most `most`, each with its place."""
    size = min(most, images_within(_CACHED_PIXELS, images)) if images.is_cpu else most
    if len(images) <= size:  # a slice that depends on the images' size would make torch.compile start again for others
        return [(slice(None), images)]
    return [(slice(number * size, (number + 1) * size), piece) for number, piece in enumerate(images.split(size))]


def _forgetting(function: Callable[[Tensor], Tensor], images: Tensor) -> Tensor:
    """`function(images)`, holding no activations for the backward pass."""
    if torch.compiler.is_compiling():
        recomputed: Tensor = checkpoint(function, images, use_reentrant=False)
        return recomputed
    # Each value has its own image, so one pass now finds all their gradients, and nothing is computed twice.
    values = function(images)
    (gradient,) = torch.autograd.grad(values.sum(), images)
    change = images - images.detach()  # zero, but the way back for the gradient
    return values.detach() + (gradient * change).sum((1, 2, 3))


def each_value(function: Piecewise, images: Tensor, most: int) -> Tensor:
    """`function`'s value for each of `images`, `(N,)`, holding the activations of at most `most`."""
    if len(images) > most and images.requires_grad and torch.is_grad_enabled():
        return torch.cat([_forgetting(partial(function, rows), piece) for rows, piece in pieces(images, most)])
    values = [function(rows, piece) for rows, piece in pieces(images, most)]
    return values[0] if len(values) == 1 else torch.cat(values)
