"""ResNet's pooling and convolution, rearranged for the shapes at which torch's CPU kernels are slow."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

_NARROW = 3  # columns of output


def max_pool(features: Tensor) -> Tensor:
    """ResNet's 3×3 pooling. With no gradient to route, maxima of slices beat the CPU kernel, which tracks indices."""
    if features.requires_grad or not features.is_cpu:
        return nn.functional.max_pool2d(features, 3, stride=2, padding=1)
    for _ in range(2):
        pooled, between = features[:, :, ::2].clone(), features[:, :, 1::2]
        pooled[:, :, : between.shape[2]].clamp_min_(between)
        pooled[:, :, 1:].clamp_min_(between[:, :, : pooled.shape[2] - 1])
        features = pooled.mT
    return features


def convolve(features: Tensor, weight: Tensor, bias: Tensor | None, stride: Sequence[int], padding: Any) -> Tensor:
    """`conv2d`. The bfloat16 kernel works along rows, so very short ones give way to the batch, as a third axis."""
    narrow = weight.shape[-1] > 1 and features.shape[-1] <= _NARROW * stride[1]
    if not (narrow and features.is_cpu and features.dtype == torch.bfloat16):
        return nn.functional.conv2d(features, weight, bias, stride, padding)
    volume = features.permute(1, 2, 3, 0)[None].contiguous(memory_format=torch.channels_last_3d)
    volume = nn.functional.conv3d(volume, weight[..., None], bias, (*stride, 1), (*padding, 0))
    return volume[0].permute(3, 0, 1, 2).contiguous(memory_format=torch.channels_last)


class Conv(nn.Conv2d):
    """A convolution that uses `convolve`."""

    def forward(self, features: Tensor) -> Tensor:
        """Convolve."""
        return convolve(features, self.weight, self.bias, self.stride, self.padding)
