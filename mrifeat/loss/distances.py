"""The two distances. Each gives a coarse, weighted map `(N, 1, h, w)` whose mean is the loss."""

import math

import torch
from torch import Tensor, nn

from mrifeat.encoder.folding import FrozenConv, frozen
from mrifeat.encoder.model import Encoder
from mrifeat.loss.alignment import Aligned
from mrifeat.patches.tissue import PATCH_SIZE

# ImageNet's filters expect photographs, and are nearly linear at MRI's low contrast. More than this costs NRMSE.
_CONTRAST = 2.0


class _UnshuffledStem(nn.Module):
    """The 7×7 convolution of stride 2 on two channels, as a 4×4 one on eight, whose input gradient is twice as fast."""

    def __init__(self, conv: nn.Module, gain: float) -> None:
        super().__init__()
        assert isinstance(conv, FrozenConv)
        weight = nn.functional.pixel_unshuffle(nn.functional.pad(gain * conv.weight, (1, 0, 1, 0)), 2)
        conv.weight, conv.stride, conv.padding = weight.contiguous(memory_format=torch.channels_last), (1, 1), (0, 0)
        self.conv = conv

    def forward(self, channels: Tensor) -> Tensor:
        height, width = channels.shape[-2:]
        folded = nn.functional.pixel_unshuffle(nn.functional.pad(channels, (4, 2 + width % 2, 4, 2 + height % 2)), 2)
        features: Tensor = self.conv(folded.contiguous(memory_format=torch.channels_last))
        return features


class DenseDistance(nn.Module):
    """Squared distances between the first residual block's features, of unit length at each position."""

    def __init__(self, encoder: Encoder) -> None:
        super().__init__()
        trunk = encoder.trunk
        early = frozen(nn.Sequential(trunk.conv1, trunk.bn1, trunk.layer1[0]))
        self.first, self.block = _UnshuffledStem(early[0], _CONTRAST), early[2]

    def _unit_features(self, channels: Tensor) -> Tensor:
        # ResNet's 3×3 windows overlap unevenly, which would print a grid on the gradient. 4×4 ones overlap evenly.
        stem = nn.functional.max_pool2d(self.first(channels), 4, stride=2, padding=1, ceil_mode=True).relu()
        features: Tensor = self.block(stem).permute(0, 2, 3, 1)
        # The constant keeps the gradient finite where every channel is off. Inputs are scaled, so it is relative.
        squared: Tensor = torch.linalg.vecdot(features, features)
        return features * (squared[..., None] + 1e-4).rsqrt()

    def forward(self, images: Aligned) -> Tensor:
        """A value for every 4×4 pixels."""
        with torch.no_grad():
            target = self._unit_features(images.target)
        return (self._unit_features(images.prediction) - target).square().sum(3)[:, None] * images.weight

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

    def forward(self, images: Aligned) -> Tensor:
        """A value for each patch."""
        with torch.no_grad():
            target = self.encoder(_tiles(images.target).flatten(0, 2))
            weight = _tiles(nn.functional.interpolate(images.weight, images.target.shape[-2:])).mean((3, 4, 5))
            weight = weight * (images.weight.mean((2, 3)) / weight.mean((1, 2))[:, None])[:, :, None]
        distances = (self.encoder(_tiles(images.prediction).flatten(0, 2)) - target).square().sum(1)
        return (distances.view_as(weight) * weight)[:, None]  # type: ignore[no-any-return]

    def spread(self, coarse: Tensor, shape: tuple[int, int]) -> Tensor:
        """For each pixel, the mean over the patches that cover it."""
        return _sharing(shape[0], coarse) @ coarse @ _sharing(shape[1], coarse).T
