"""The losses that ours is measured against. Each takes `(prediction, target, data_range)`."""

from functools import partial
from types import ModuleType
from unittest.mock import patch

import lpips
import torch
import torchvision
from DISTS_pytorch import DISTS
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import Tensor, nn


def _batch(image: Tensor, data_range: float) -> Tensor:
    return image.abs().reshape(-1, 1, *image.shape[-2:]) / data_range


def import_monai() -> ModuleType:
    """MONAI, which is slow to import. Version 1.6 needs a decorator that torch 2.16 has dropped."""
    with patch("torch.jit.interface", lambda cls: cls, create=True):
        import monai
    return monai


# The weights inside the lpips and DISTS packages are in a format that torch now opens only on request.
_old_format = patch("torch.load", partial(torch.load, weights_only=False))


def _vgg_weights() -> dict[str, Tensor]:
    return load_file(hf_hub_download("timm/vgg16.tv_in1k", "model.safetensors"))


class Lpips(nn.Module):
    """`lpips` on magnitudes, as its users apply it. AlexNet keeps random filters, since it is only timed."""

    def __init__(self, net: str = "vgg") -> None:
        super().__init__()
        with _old_format:
            self.lpips = lpips.LPIPS(net=net, pnet_rand=True, verbose=False)
        if net == "vgg":
            weights = _vgg_weights()
            self.lpips.net.load_state_dict(
                {name: weights["features." + name.split(".", 1)[1]] for name in self.lpips.net.state_dict()}
            )
        self.requires_grad_(False)

    def each(self, prediction: Tensor, target: Tensor, data_range: float) -> Tensor:
        """A value for each prediction. They may share one target."""
        return self.lpips(_batch(prediction, data_range), _batch(target, data_range), normalize=True).flatten()

    def forward(self, prediction: Tensor, target: Tensor, data_range: float = 1.0) -> Tensor:
        return self.each(prediction, target, data_range).mean()


class Dists(nn.Module):
    """DISTS on magnitudes, as a judge."""

    def __init__(self) -> None:
        super().__init__()
        vgg, weights = torchvision.models.vgg16(), _vgg_weights()
        vgg.features.load_state_dict({name: weights[f"features.{name}"] for name in vgg.features.state_dict()})
        with _old_format, patch("torchvision.models.vgg16", return_value=vgg):  # it would download the same weights
            self.dists = DISTS().requires_grad_(False).to(memory_format=torch.channels_last)

    def each(self, prediction: Tensor, target: Tensor, data_range: float) -> Tensor:
        """A value for each prediction. They may share one target."""
        return self.dists(
            *(_batch(image, data_range).expand(-1, 3, -1, -1) for image in (prediction, target))
        ).flatten()
