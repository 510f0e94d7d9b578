"""torchvision's ResNets, cut down to a trunk that takes real and imaginary channels."""

import copy
from collections.abc import Mapping
from itertools import zip_longest
from typing import TypeVar

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_weights

from mrifeat.choices import Backbone, Stem
from mrifeat.errors import InputError
from mrifeat.storage import PathLike, load_weights, read_tensors

Module = TypeVar("Module", bound=nn.Module)

_IMAGENET_MEAN = (0.485, 0.456, 0.406)
_IMAGENET_STD = (0.229, 0.224, 0.225)


def _max_pool(features: Tensor) -> Tensor:
    """ResNet's 3×3 pooling. With no gradient to route, maxima of slices beat the CPU kernel, which tracks indices."""
    if features.requires_grad or not features.is_cpu:
        return nn.functional.max_pool2d(features, 3, stride=2, padding=1)
    for _ in range(2):
        pooled, between = features[:, :, ::2].clone(), features[:, :, 1::2]
        pooled[:, :, : between.shape[2]].clamp_min_(between)
        pooled[:, :, 1:].clamp_min_(between[:, :, : pooled.shape[2] - 1])
        features = pooled.mT
    return features


class Trunk(nn.Module):
    """A ResNet without its classifier. Its parameters keep torchvision's names."""

    def __init__(self, backbone: Backbone, channels: int = 2) -> None:
        import torchvision  # slow to import, and not needed until a network is built

        super().__init__()
        resnet = torchvision.models.get_model(backbone)
        self.conv1 = nn.Conv2d(channels, 64, 7, stride=2, padding=3, bias=False)
        nn.init.kaiming_normal_(self.conv1.weight, mode="fan_out", nonlinearity="relu")
        self.bn1: nn.Module = resnet.bn1
        self.layer1, self.layer2, self.layer3, self.layer4 = resnet.layer1, resnet.layer2, resnet.layer3, resnet.layer4
        self.widths = (64, *(resnet.fc.in_features // 2**halvings for halvings in (3, 2, 1, 0)))

    def forward(self, channels: Tensor) -> list[Tensor]:
        """The feature maps of the pooled stem and of the four stages, for `(N, 2, H, W)`."""
        stem = self.bn1(self.conv1(channels.contiguous(memory_format=torch.channels_last)))
        # Pooling and rectifying commute, and in this order there is a quarter as much to rectify.
        maps = [_max_pool(stem).relu()]
        for stage in (self.layer1, self.layer2, self.layer3, self.layer4):
            maps.append(stage(maps[-1]))
        return maps


def _download(backbone: Backbone) -> str:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    repository, name = f"timm/{backbone}.tv_in1k", "model.safetensors"
    cached = try_to_load_from_cache(repository, name)
    try:
        return cached if isinstance(cached, str) else hf_hub_download(repository, name)
    except Exception as error:  # the hub's errors and its HTTP client's have no common base
        raise InputError(
            f"cannot download the ImageNet weights ({type(error).__name__}): fetch "
            f"https://huggingface.co/{repository}/resolve/main/{name} on a machine with a network, and pass it as "
            "--weights FILE"
        ) from error


def _two_channel(weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The first layer for a grey image in [0, 1] on the real channel, with a quadrature channel beside it."""
    mean, std = (torch.tensor(values)[:, None, None] for values in (_IMAGENET_MEAN, _IMAGENET_STD))
    filters = weights["conv1.weight"] / std
    real = filters.sum(1)
    # Zero filters would be blind to error in quadrature, and equal ones to error along a diagonal.
    signs = torch.tensor([1.0, -1.0]).repeat(len(real) // 2)[:, None, None]
    # ImageNet's mean moves into the normalisation, so that padding is black like the air around a patient.
    shifted = weights["bn1.running_mean"] + (filters * mean).sum((1, 2, 3))
    return {"conv1.weight": torch.stack([real, signs * real], 1), "bn1.running_mean": shifted}


def load_imagenet(trunk: Trunk, backbone: Backbone, stem: Stem, weights: PathLike | None = None) -> None:
    """Give `trunk` the ImageNet weights, from a safetensors file or the Hugging Face hub."""
    path = weights or _download(backbone)
    colour = Trunk(backbone, channels=3)
    load_weights(colour, {k: v for k, v in read_tensors(path)[0].items() if not k.startswith("fc.")}, path)
    state = colour.state_dict()
    trunk.load_state_dict(state | (_two_channel(state) if stem == "aligned" else {"conv1.weight": trunk.conv1.weight}))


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
        return nn.functional.conv2d(
            features, self.weight.to(features), self.bias.to(features), self.stride, self.padding
        )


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
