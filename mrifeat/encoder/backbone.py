"""torchvision's ResNets, cut down to a trunk that takes real and imaginary channels."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from mrifeat._core.choices import Backbone, Stem
from mrifeat._core.errors import InputError
from mrifeat._core.paths import PathLike
from mrifeat._core.storage import load_weights, read_tensors
from mrifeat.images.filters import to_cells

_REVISIONS = {
    "resnet18": "bbd144b3e5565108aad885f145491d11bc6ce807",
    "resnet50": "78f3ecfdb38e06d9b8397f662e7ab8fee96026fa",
}
_IMAGENET_MEAN = (0.485, 0.456, 0.406)
_IMAGENET_STD = (0.229, 0.224, 0.225)


class Trunk(nn.Module):
    """A ResNet without its classifier. Its parameters keep torchvision's names."""

    def __init__(self, backbone: Backbone, channels: int = 2, n_stages: int = 4) -> None:
        import torchvision  # slow to import, and not needed until a network is built

        super().__init__()
        resnet = torchvision.models.get_model(backbone)
        self.conv1 = nn.Conv2d(channels, 64, 7, stride=2, padding=3, bias=False)
        nn.init.kaiming_normal_(self.conv1.weight, mode="fan_out", nonlinearity="relu")
        self.bn1: nn.Module = resnet.bn1
        self.layer1, self.layer2, self.layer3 = resnet.layer1, resnet.layer2, resnet.layer3
        self.layer4 = resnet.layer4 if n_stages == 4 else nn.Sequential()
        self.n_stages = n_stages
        self.widths = (64, *(resnet.fc.in_features // 2**halvings for halvings in (3, 2, 1, 0)))

    def forward(self, channels: Tensor) -> list[Tensor]:
        """The feature maps of the pooled stem and of the stages, for `(N, 2, H, W)`."""
        stem = self.bn1(self.conv1(to_cells(channels, 1)))
        # Pooling and rectifying commute, and in this order there is a quarter as much to rectify.
        maps = [nn.functional.max_pool2d(stem, 3, stride=2, padding=1).relu()]
        for stage in (self.layer1, self.layer2, self.layer3, self.layer4)[: self.n_stages]:
            maps.append(stage(maps[-1]))
        return maps


def _download(backbone: Backbone) -> str:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    repository, name = f"timm/{backbone}.tv_in1k", "model.safetensors"
    revision = _REVISIONS.get(backbone, "main")
    cached = try_to_load_from_cache(repository, name, revision=revision)
    try:
        return cached if isinstance(cached, str) else hf_hub_download(repository, name, revision=revision)
    except Exception as error:  # the hub's errors and its HTTP client's have no common base
        raise InputError(
            f"cannot download the ImageNet weights ({type(error).__name__}): fetch "
            f"https://huggingface.co/{repository}/resolve/{revision}/{name} on a machine with a network, and pass "
            "it as --weights FILE (weights=)"
        ) from error


def _two_channel(weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The first layer for a grey image in [0, 1] on the real channel, with a quadrature channel beside it."""
    mean, std = (torch.tensor(values)[:, None, None] for values in (_IMAGENET_MEAN, _IMAGENET_STD))
    filters = weights["conv1.weight"] / std
    real = filters.sum(1)
    # Zero filters would be blind to error in quadrature, and equal ones to error along a diagonal.
    signs = torch.tensor([1.0, -1.0]).repeat(len(real) // 2)[:, None, None]
    # ImageNet's mean moves into the normalisation, so that padding is black like a scan's background.
    shifted = weights["bn1.running_mean"] + (filters * mean).sum((1, 2, 3))
    return {"conv1.weight": torch.stack([real, signs * real], 1), "bn1.running_mean": shifted}


def load_imagenet(trunk: Trunk, backbone: Backbone, stem: Stem, weights: PathLike | None = None) -> None:
    """Give `trunk` the ImageNet weights, from a safetensors file or the Hugging Face hub."""
    path = weights or _download(backbone)
    colour = Trunk(backbone, channels=3)
    load_weights(colour, {k: v for k, v in read_tensors(path)[0].items() if not k.startswith("fc.")}, path)
    wanted = trunk.state_dict().keys()
    state = {name: tensor for name, tensor in colour.state_dict().items() if name in wanted}
    trunk.load_state_dict(state | (_two_channel(state) if stem == "aligned" else {"conv1.weight": trunk.conv1.weight}))
