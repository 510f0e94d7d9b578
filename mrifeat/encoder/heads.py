"""The heads that turn a trunk's feature maps into 128 numbers. They compute in float32."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from mrifeat._core.choices import Head
from mrifeat._core.devices import autocast
from mrifeat.patches.corners import PATCH_SIZE

N_FEATURES = 128


class MlpHead(nn.Sequential):
    """The paper's head: an average pool and two linear layers."""

    n_stages = 4

    def __init__(self, widths: tuple[int, ...]) -> None:
        super().__init__(nn.Linear(widths[-1], widths[-1]), nn.ReLU(), nn.Linear(widths[-1], N_FEATURES))

    def pool(self, channels: Tensor, maps: list[Tensor]) -> Tensor:
        """The head's input, `(N, width)`."""
        return maps[-1].mean((2, 3))


class LinearHead(nn.Module):
    """A linear map of standardised inputs, which come in blocks of these `sizes`. `adaptation.start` fits it."""

    centre: Tensor
    scale: Tensor

    def __init__(self, sizes: list[int]) -> None:
        super().__init__()
        self.sizes = sizes
        self.register_buffer("centre", torch.zeros(sum(sizes)))
        self.register_buffer("scale", torch.ones(sum(sizes)))
        self.linear = nn.Linear(sum(sizes), N_FEATURES)

    def standardise_to(self, pooled: Tensor, lengths: Sequence[float]) -> Tensor:
        """Centre on these inputs, and give each block its root-mean-square length. Returns them standardised."""
        self.centre.copy_(pooled.mean(0))
        centred = pooled - self.centre
        for block, scale, length in zip(
            centred.split(self.sizes, 1), self.scale.split(self.sizes), lengths, strict=True
        ):
            scale.fill_(length / (float(block.square().sum(1).mean().sqrt()) or 1.0))
        return centred * self.scale

    def forward(self, pooled: Tensor) -> Tensor:
        """`(N, 128)`, not yet of unit length."""
        features: Tensor = self.linear((pooled - self.centre.to(pooled)) * self.scale.to(pooled))
        return features


class GridHead(LinearHead):
    """From coarse grids of the early stages, which keep the patch's layout, and the pooled last stage."""

    GRIDS = ((0, 12), (1, 6), (2, 3), (4, 1))  # stage, side
    n_stages = 4

    def __init__(self, widths: tuple[int, ...]) -> None:
        super().__init__([widths[stage] * side**2 for stage, side in self.GRIDS])

    def pool(self, channels: Tensor, maps: list[Tensor]) -> Tensor:
        """The head's input, `(N, sum(sizes))`."""
        grids = (_grid(maps[stage], side) for stage, side in self.GRIDS)
        return torch.cat([grid.permute(0, 2, 3, 1).flatten(1) for grid in grids], 1)


def _grid(features: Tensor, side: int) -> Tensor:
    if features.is_cpu:
        return nn.functional.adaptive_avg_pool2d(features, side)
    # CUDA has no deterministic gradient for that, and Apple's GPUs pool only by whole factors. This is the same.
    size = features.shape[-1]
    pixels, cells = (torch.arange(count, device=features.device) for count in (size, side))
    covers = ((pixels[:, None] + 1) * side > cells * size) & (pixels[:, None] * side < (cells + 1) * size)
    weights = (covers / covers.sum(0)).to(features.dtype)
    return weights.T @ features @ weights


class PooledHead(LinearHead):
    """From what the first three stages see at the patch's centre and over all of it, and from its coarse pixels."""

    n_stages = 3
    STAGES = (1, 2, 3)
    _COARSE = 3  # pixels

    def __init__(self, widths: tuple[int, ...]) -> None:
        stages = [widths[stage] for stage in self.STAGES for _ in ("narrow", "wide")]
        super().__init__([*stages, (PATCH_SIZE // self._COARSE) ** 2])

    def _windows(self, stage: int, like: Tensor) -> Tensor:
        """The two weightings `(2, positions)` of a stage's feature map."""
        side = like.shape[-1]
        centre = _gaussian((torch.arange(side, device=like.device, dtype=like.dtype) + 0.5) / side - 0.5, 0.2)
        return torch.stack([centre, torch.full_like(centre, 1 / side**2)])

    def pool(self, channels: Tensor, maps: list[Tensor]) -> Tensor:
        """The head's input, `(N, sum(sizes))`. The roots keep a few strong responses from deciding a distance."""
        dtype = torch.promote_types(channels.dtype, torch.float32)
        with autocast(channels.device, torch.float32):
            stages = {stage: maps[stage].to(dtype) for stage in self.STAGES}
            means = [
                (self._windows(stage, features) @ features.permute(0, 2, 3, 1).flatten(1, 2)).flatten(1)
                for stage, features in stages.items()
            ]
            power = nn.functional.avg_pool2d(channels.to(dtype), self._COARSE).square().sum(1).flatten(1)
            return (torch.cat([*means, power], 1) + 1e-3).sqrt()


def _gaussian(places: Tensor, deviation: float) -> Tensor:
    """Flat weights that sum to 1, over the square grid with these `places` along each side."""
    weights = torch.exp(-(places[:, None].square() + places.square()) / (2 * deviation**2)).flatten()
    return weights / weights.sum()


class CentredHead(PooledHead):
    """From what the first three stages see at the patch's very centre and round it, and from its coarse pixels.

    Before it is fitted, it is a random rotation of those means, which keeps their distances as far as 128 numbers can.
    """

    _DEVIATIONS = (0.1, 0.5)  # as shares of the patch's side

    def __init__(self, widths: tuple[int, ...]) -> None:
        super().__init__(widths)
        with torch.no_grad():
            means = nn.init.orthogonal_(self.linear.weight.new_empty((N_FEATURES, sum(self.sizes[:-1]))))
            self.linear.weight.copy_(nn.functional.pad(means, (0, self.sizes[-1])))
            self.linear.bias.zero_()

    def _windows(self, stage: int, like: Tensor) -> Tensor:
        pixels = torch.arange(like.shape[-1], device=like.device, dtype=like.dtype) * 2 ** (stage + 1)
        return torch.stack([_gaussian((pixels + 0.5) / PATCH_SIZE - 0.5, deviation) for deviation in self._DEVIATIONS])


HEADS: dict[Head, type[PooledHead | GridHead | MlpHead]] = {
    "centred": CentredHead,
    "pooled": PooledHead,
    "grid": GridHead,
    "mlp": MlpHead,
}
