"""The features that the dense loss compares: a ResNet's stem and first residual block, at every fourth pixel."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from mrifeat.encoder.backbone import Trunk
from mrifeat.encoder.folding import FrozenConv, fold
from mrifeat.images.filters import to_cells


def early_weights(trunk: Trunk) -> dict[str, Tensor]:
    """The three convolutions of a ResNet-18's stem and first block, with their BatchNorms folded in."""
    block = trunk.layer1[0]
    layers = {"stem": (trunk.conv1, trunk.bn1), "first": (block.conv1, block.bn1), "second": (block.conv2, block.bn2)}
    return {
        f"{name}.{part}": tensor
        for name, layer in layers.items()
        for part, tensor in zip(("weight", "bias"), fold(*layer), strict=True)
    }


class DenseFeatures(nn.Module):
    """Frozen features of unit length `(N, H/4, W/4, 64)`, for images `(N, C, H, W)` that are in their `Frame`."""

    def __init__(self, weights: Mapping[str, Tensor]) -> None:
        super().__init__()
        # The 7×7 stem of stride 2 is a 4×4 one on cells of 2×2 pixels, whose input gradient is twice as fast.
        stem = nn.functional.pad(weights["stem.weight"], (1, 0, 1, 0))
        self.stems = nn.ModuleList(
            FrozenConv(nn.functional.pixel_unshuffle(stem[:, :channels], 2), weights["stem.bias"])
            for channels in (1, 2)
        )
        self.first, self.second = (
            FrozenConv(weights[f"{name}.weight"], weights[f"{name}.bias"], padding=1) for name in ("first", "second")
        )

    def forward(self, images: Tensor) -> Tensor:
        """The features."""
        _, channels, height, width = images.shape
        cells = to_cells(nn.functional.pad(images, (4, 2 + width % 2, 4, 2 + height % 2)), 2)
        stem = self.stems[channels - 1](cells)
        # ResNet's 3×3 windows overlap unevenly, which would print a grid on the gradient. 4×4 ones overlap evenly.
        pooled = nn.functional.max_pool2d(stem, 4, stride=2, padding=1, ceil_mode=True).relu()
        features: Tensor = (pooled + self.second(self.first(pooled).relu_())).relu_().permute(0, 2, 3, 1)
        # The constant keeps the gradient finite where every channel is off. Inputs are scaled, so it is relative.
        squared_length: Tensor = torch.linalg.vecdot(features, features)
        return features * (squared_length[..., None] + 1e-4).rsqrt()

    def distances(self, images: Tensor, targets: Tensor) -> Tensor:
        """The squared distance at each position, `(N, 1, H/4, W/4)`. Only `images` get a gradient."""
        with torch.no_grad():
            wanted = self.forward(targets)
        difference = self.forward(images) - wanted
        squared: Tensor = torch.linalg.vecdot(difference, difference)
        return squared[:, None]
