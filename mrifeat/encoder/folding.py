"""Frozen copies of networks, with BatchNorm folded into the convolutions."""

import copy
from itertools import zip_longest

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_weights


class Constant:
    """A tensor that no module owns, so that nothing can train, cast or store it. It goes to each device only once."""

    def __init__(self, tensor: Tensor) -> None:
        self.tensor = tensor.detach()
        self._copies = {(tensor.device, tensor.dtype): self.tensor}

    def __reduce__(self) -> tuple[object, ...]:
        return Constant, (self.tensor,)

    def to(self, like: Tensor) -> Tensor:
        """The tensor on the device, and in the type, of `like`."""
        key = like.device, like.dtype
        if key not in self._copies:
            if torch.compiler.is_compiling():
                self._copies[key] = self.tensor.to(like)
            else:
                with torch.inference_mode(False):  # a copy made during validation must serve training too
                    self._copies[key] = self.tensor.to(like)
        return self._copies[key]


class FrozenConv(nn.Module):
    """A convolution with no parameters and no state, which follows its input's device and type."""

    def __init__(
        self, weight: Tensor, bias: Tensor | None = None, stride: int = 1, padding: int = 0, groups: int = 1
    ) -> None:
        super().__init__()
        self.weight = Constant(weight.contiguous(memory_format=torch.channels_last))
        self.bias = None if bias is None else Constant(bias)
        self.stride, self.padding, self.groups = stride, padding, groups

    def forward(self, features: Tensor) -> Tensor:
        """Convolve."""
        bias = None if self.bias is None else self.bias.to(features)
        return nn.functional.conv2d(features, self.weight.to(features), bias, self.stride, self.padding, 1, self.groups)


class FrozenLinear(nn.Module):
    """A linear layer with no parameters and no state, which follows its input's device and type."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.weight, self.bias = Constant(linear.weight), Constant(linear.bias)

    def forward(self, features: Tensor) -> Tensor:
        """Apply the layer."""
        return nn.functional.linear(features, self.weight.to(features), self.bias.to(features))


def fold(conv: nn.Conv2d, norm: nn.Module | None) -> tuple[Tensor, Tensor]:
    """The weight and bias of `conv` and, if `norm` is one, the BatchNorm that follows it."""
    if not isinstance(norm, nn.BatchNorm2d):
        assert conv.bias is not None
        return conv.weight, conv.bias
    assert norm.running_mean is not None
    assert norm.running_var is not None
    weight, bias = fuse_conv_bn_weights(
        conv.weight, None, norm.running_mean, norm.running_var, norm.eps, norm.weight, norm.bias
    )
    return weight.detach(), bias.detach()


def frozen[Module: nn.Module](module: Module, dtype: torch.dtype = torch.float32) -> Module:
    """A copy of `module` for inference, with BatchNorm folded in and nothing in `parameters()` or `state_dict()`."""
    module = copy.deepcopy(module).eval().requires_grad_(False)
    for parent in list(module.modules()):
        children = list(parent.named_children())
        for (name, child), (next_name, following) in zip_longest(children, children[1:], fillvalue=("", None)):
            if isinstance(child, nn.Conv2d):
                weight, bias = fold(child, following)
                setattr(
                    parent, name, FrozenConv(weight.to(dtype), bias.to(dtype), child.stride[0], int(child.padding[0]))
                )
                if isinstance(following, nn.BatchNorm2d):
                    setattr(parent, next_name, nn.Identity())
            elif isinstance(child, nn.Linear):
                setattr(parent, name, FrozenLinear(child))
    for parent in module.modules():
        for name, buffer in list(parent.named_buffers(recurse=False)):
            delattr(parent, name)
            setattr(parent, name, Constant(buffer))
    return module
