"""Frozen copies of networks, with BatchNorm folded into the convolutions."""

import copy
from itertools import zip_longest
from typing import TypeVar

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_weights

from mrifeat.encoder.kernels import convolve

Module = TypeVar("Module", bound=nn.Module)


class FrozenConv(nn.Module):
    """A convolution with its BatchNorm folded in. It has no parameters and no state, and follows its input's type."""

    weight: Tensor
    bias: Tensor

    def __init__(self, conv: nn.Conv2d, norm: nn.BatchNorm2d, dtype: torch.dtype) -> None:
        super().__init__()
        assert norm.running_mean is not None
        assert norm.running_var is not None
        weight, bias = fuse_conv_bn_weights(
            conv.weight, None, norm.running_mean, norm.running_var, norm.eps, norm.weight, norm.bias
        )
        self.register_buffer("weight", weight.detach().to(dtype, memory_format=torch.channels_last), persistent=False)
        self.register_buffer("bias", bias.detach().to(dtype), persistent=False)
        self.stride, self.padding = conv.stride, conv.padding

    def forward(self, features: Tensor) -> Tensor:
        """Convolve and normalise."""
        return convolve(features, self.weight.to(features), self.bias.to(features), self.stride, self.padding)


class FrozenLinear(nn.Module):
    """A linear layer with no parameters and no state, which follows its input's type."""

    weight: Tensor
    bias: Tensor

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.register_buffer("weight", linear.weight.detach(), persistent=False)
        self.register_buffer("bias", linear.bias.detach(), persistent=False)

    def forward(self, features: Tensor) -> Tensor:
        """Apply the layer."""
        return nn.functional.linear(features, self.weight.to(features), self.bias.to(features))


def frozen(module: Module, dtype: torch.dtype = torch.float32) -> Module:
    """A copy of `module` for inference, with BatchNorm folded in and nothing in `parameters()` or `state_dict()`."""
    module = copy.deepcopy(module).eval().requires_grad_(False)
    for parent in list(module.modules()):
        for name, buffer in list(parent.named_buffers(recurse=False)):
            parent.register_buffer(name, buffer, persistent=False)
        children = list(parent.named_children())
        for (name, child), (next_name, norm) in zip_longest(children, children[1:], fillvalue=("", None)):
            if isinstance(child, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
                setattr(parent, name, FrozenConv(child, norm, dtype))
                setattr(parent, next_name, nn.Identity())
            elif isinstance(child, nn.Linear):
                setattr(parent, name, FrozenLinear(child))
    return module
