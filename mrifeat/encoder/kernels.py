"""Convolving very narrow feature maps, at which torch's bfloat16 CPU kernel is slow. This saves a fifth of `adapt`."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

_NARROW = 3  # columns of output


def convolve(
    features: Tensor, weight: Tensor, bias: Tensor | None, stride: Sequence[int], padding: Any, groups: int = 1
) -> Tensor:
    """`conv2d`. The bfloat16 kernel works along rows, so very short ones give way to the batch, as a third axis."""
    height, width = features.shape[-2:]
    # With fewer rows than the kernel has, oneDNN's 3D weight gradient is wrong.
    narrow = 1 < weight.shape[-1] <= height and width <= _NARROW * stride[1]
    if not (narrow and features.is_cpu and features.dtype == torch.bfloat16):
        return nn.functional.conv2d(features, weight, bias, stride, padding, 1, groups)
    volume = features.permute(1, 2, 3, 0)[None].contiguous(memory_format=torch.channels_last_3d)
    volume = nn.functional.conv3d(volume, weight[..., None], bias, (*stride, 1), (*padding, 0), 1, groups)
    return volume[0].permute(3, 0, 1, 2).contiguous(memory_format=torch.channels_last)


class NarrowConv(nn.Conv2d):
    """Takes the place, and the weight, of a ResNet convolution whose feature maps are only a few columns wide."""

    def __init__(self, conv: nn.Conv2d) -> None:
        size, stride = conv.kernel_size[0], conv.stride[0]
        super().__init__(conv.in_channels, conv.out_channels, size, stride, size // 2, bias=False, device="meta")
        self.weight = conv.weight

    def forward(self, features: Tensor) -> Tensor:
        """Convolve."""
        return convolve(features, self.weight, self.bias, self.stride, self.padding)
