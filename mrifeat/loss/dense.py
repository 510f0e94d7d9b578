"""The features that the dense loss compares: a ResNet's stem and first residual block, at every fourth pixel."""

from collections.abc import Callable, Mapping
from typing import Self

from torch import Tensor, nn

from mrifeat.encoder.backbone import Trunk
from mrifeat.encoder.folding import FrozenConv, fold, frozen
from mrifeat.images.filters import to_cells

Layer = Callable[[Tensor], Tensor]


def _pooled(stem: Tensor) -> Tensor:
    """The maximum in 4×4 windows of stride 2.

    ResNet's 3×3 ones overlap unevenly and print a grid on the gradient, and 2×2 ones cost small lesions contrast.
    """
    quarters = nn.functional.max_pool2d(stem, 2)  # two small pools take half the time of one
    return nn.functional.max_pool2d(quarters, 2, stride=1)


class ResidualBlock:
    """ResNet-18's block, from the `weight` and `bias` of its convolutions `first` and `second`."""

    def __init__(self, weights: Mapping[str, Tensor], convolution: Callable[..., Layer] = FrozenConv) -> None:
        self.first, self.second = (
            convolution(weights[f"{name}.weight"], weights[f"{name}.bias"], padding=1) for name in ("first", "second")
        )

    def __call__(self, features: Tensor) -> Tensor:
        """The block's output."""
        return self.second(self.first(features).relu_()).add_(features).relu_()


class DenseFeatures:
    """Features `(N, H/4, W/4, width)`, for normalised images `(N, C, H, W)`.

    Args:
        weight: of the 7×7 stem, for real and imaginary channels.
        bias: of the stem.
        block: what follows the stem's pooling.
        convolution: makes the stem from a weight and a bias.
    """

    def __init__(
        self, weight: Tensor, bias: Tensor, block: Layer, convolution: Callable[..., Layer] = FrozenConv
    ) -> None:
        # The 7×7 stem of stride 2 is a 4×4 one on cells of 2×2 pixels, whose input gradient is twice as fast.
        padded = nn.functional.pad(weight, (1, 0, 1, 0))
        self.stems = [convolution(nn.functional.pixel_unshuffle(padded[:, :count], 2), bias) for count in (1, 2)]
        self.block = block

    @classmethod
    def of_weights(cls, weights: Mapping[str, Tensor], convolution: Callable[..., Layer] = FrozenConv) -> Self:
        """From the `weight` and `bias` of three convolutions: `stem`, `first` and `second`."""
        return cls(weights["stem.weight"], weights["stem.bias"], ResidualBlock(weights, convolution), convolution)

    @classmethod
    def of_trunk(cls, trunk: Trunk) -> Self:
        """A frozen copy of an encoder's own stem and first block."""
        return cls(*fold(trunk.conv1, trunk.bn1), frozen(trunk.layer1[0]))

    def __call__(self, images: Tensor) -> Tensor:
        """The features."""
        _, channels, height, width = images.shape
        # The margins centre a feature on each 4×4 pixels, and leave the stem and the pooling nothing to pad.
        cells = to_cells(nn.functional.pad(images, (6, 4 + -width % 4, 6, 4 + -height % 4)), 2)
        return self.block(_pooled(self.stems[channels - 1](cells)).relu()).permute(0, 2, 3, 1)


def unit(features: Tensor) -> Tensor:
    """`features` with a length of 1 along the last axis. The constant keeps the gradient finite where all are 0."""
    return features * (features.square().sum(-1, keepdim=True) + 1e-4).rsqrt()
