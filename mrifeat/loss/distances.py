"""The two distances. Each gives coarse, weighted maps `(N, 1, h, w)` whose means add up to the loss."""

import math

import torch
from torch import Tensor, nn

from mrifeat.backbone import Trunk, frozen
from mrifeat.encoder import Encoder
from mrifeat.loss.reference import Aligned
from mrifeat.tissue import PATCH_SIZE


def _unit(features: Tensor) -> Tensor:
    # The constant keeps the gradient finite where every channel is off. Inputs are scaled, so it is relative.
    return features * (features.square().sum(1, keepdim=True) + 1e-4).rsqrt()


class DenseDistance(nn.Module):
    """Squared distances between early feature maps, each of unit length at each position."""

    DEPTH = 2

    def __init__(self, encoder: Encoder) -> None:
        super().__init__()
        self.trunk: Trunk = frozen(encoder.trunk)
        for stage in range(self.DEPTH + 1, 5):
            delattr(self.trunk, f"layer{stage}")

    def forward(self, images: Aligned) -> list[Tensor]:
        """One map for each stage."""
        with torch.no_grad():
            targets = [_unit(features) for features in self.trunk(images.target, self.DEPTH)]
        maps = []
        for features, target in zip(self.trunk(images.prediction, self.DEPTH), targets, strict=True):
            weight = nn.functional.adaptive_avg_pool2d(images.weight, features.shape[-2:])
            maps.append((_unit(features) - target).square().sum(1, keepdim=True) * weight / len(targets))
        return maps

    def spread(self, coarse: Tensor, shape: tuple[int, int]) -> Tensor:
        """A coarse map at the image's resolution."""
        spread: Tensor = nn.functional.interpolate(coarse, shape, mode="bilinear")
        return spread


def _starts(size: int) -> list[int]:
    """Evenly spaced patches, overlapping by at least half, from one border to the other."""
    room = max(size - PATCH_SIZE, 0)
    gaps = math.ceil(room / (PATCH_SIZE // 2))
    return [index * room // max(gaps, 1) for index in range(gaps + 1)]


def _tiles(image: Tensor) -> Tensor:
    """`(N, C, H, W)` as `(N, rows, columns, C, 90, 90)`. A smaller image is padded with zeros."""
    height, width = image.shape[-2:]
    image = nn.functional.pad(image, (0, max(PATCH_SIZE - width, 0), 0, max(PATCH_SIZE - height, 0)))
    bands = torch.stack([image.narrow(-2, top, PATCH_SIZE) for top in _starts(height)], 1)
    return torch.stack([bands.narrow(-1, left, PATCH_SIZE) for left in _starts(width)], 2)


def _sharing(size: int, like: Tensor) -> Tensor:
    """`(size, patches)`: each pixel's equal share in the patches that cover it."""
    pixels = torch.arange(size, device=like.device)
    covers = torch.stack([(pixels >= start) & (pixels < start + PATCH_SIZE) for start in _starts(size)], 1).to(like)
    return covers / covers.sum(1, keepdim=True)


class PatchDistance(nn.Module):
    """Squared distances between the 128-d embeddings of overlapping patches that cover the image."""

    def __init__(self, encoder: Encoder) -> None:
        super().__init__()
        self.encoder = frozen(encoder)

    def forward(self, images: Aligned) -> list[Tensor]:
        """One map, with a value for each patch."""
        with torch.no_grad():
            target = self.encoder(_tiles(images.target).flatten(0, 2))
            weight = _tiles(nn.functional.interpolate(images.weight, images.target.shape[-2:])).mean((3, 4, 5))
            weight = weight * (images.weight.mean((2, 3)) / weight.mean((1, 2))[:, None])[:, :, None]
        distances = (self.encoder(_tiles(images.prediction).flatten(0, 2)) - target).square().sum(1)
        return [(distances.view_as(weight) * weight)[:, None]]

    def spread(self, coarse: Tensor, shape: tuple[int, int]) -> Tensor:
        """For each pixel, the mean over the patches that cover it."""
        return _sharing(shape[0], coarse) @ coarse @ _sharing(shape[1], coarse).T
