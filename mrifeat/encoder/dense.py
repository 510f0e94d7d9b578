"""The features that the dense loss compares: a ResNet's stem and first residual block, at every fourth pixel."""

from collections.abc import Callable, Mapping

import torch
from torch import Tensor, nn

from mrifeat.encoder.folding import FrozenConv
from mrifeat.images.filters import to_cells


def _pooled(stem: Tensor) -> Tensor:
    """The maximum in 4×4 windows of stride 2. ResNet's 3×3 ones overlap unevenly, and print a grid on the gradient."""
    height, width = ((size + 1) // 2 for size in stem.shape[-2:])
    quarters = nn.functional.max_pool2d(stem, 2, padding=1)  # two small pools take half the time of one
    return nn.functional.max_pool2d(quarters, 2, stride=1, padding=1).narrow(2, 1, height).narrow(3, 1, width)


class DenseFeatures:
    """Features of unit length `(N, H/4, W/4, width)`, for images `(N, C, H, W)` that are in their `Frame`.

    Args:
        weights: the `weight` and `bias` of three convolutions: `stem`, `first` and `second`.
        convolution: makes each of them from those and its `padding`.
    """

    def __init__(
        self, weights: Mapping[str, Tensor], convolution: Callable[..., Callable[[Tensor], Tensor]] = FrozenConv
    ) -> None:
        self.weights = dict(weights)
        # The 7×7 stem of stride 2 is a 4×4 one on cells of 2×2 pixels, whose input gradient is twice as fast.
        stem = nn.functional.pad(weights["stem.weight"], (1, 0, 1, 0))
        self.stems = [
            convolution(nn.functional.pixel_unshuffle(stem[:, :channels], 2), weights["stem.bias"], padding=0)
            for channels in (1, 2)
        ]
        self.first, self.second = (
            convolution(weights[f"{name}.weight"], weights[f"{name}.bias"], padding=1) for name in ("first", "second")
        )

    def __call__(self, images: Tensor) -> Tensor:
        """The features."""
        _, channels, height, width = images.shape
        cells = to_cells(nn.functional.pad(images, (4, 2 + width % 2, 4, 2 + height % 2)), 2)
        pooled = _pooled(self.stems[channels - 1](cells)).relu()
        features = (pooled + self.second(self.first(pooled).relu_())).relu_().permute(0, 2, 3, 1)
        # The constant keeps the gradient finite where every channel is off. Inputs are scaled, so it is relative.
        squared_length: Tensor = torch.linalg.vecdot(features, features)
        return features * (squared_length[..., None] + 1e-4).rsqrt()

    def distances(self, images: Tensor, targets: Tensor) -> Tensor:
        """The squared distance at each position, `(N, 1, H/4, W/4)`. Only `images` get a gradient."""
        with torch.no_grad():
            wanted = self(targets)
        difference = self(images) - wanted
        squared: Tensor = torch.linalg.vecdot(difference, difference)
        return squared[:, None]
