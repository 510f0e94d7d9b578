"""The heads that turn a trunk's feature maps into 128 numbers. They compute in float32."""

import torch
from torch import Tensor, nn

N_FEATURES = 128


class MlpHead(nn.Sequential):
    """The paper's head: an average pool and two linear layers."""

    def __init__(self, widths: tuple[int, ...]) -> None:
        super().__init__(nn.Linear(widths[-1], widths[-1]), nn.ReLU(), nn.Linear(widths[-1], N_FEATURES))

    def pool(self, maps: list[Tensor]) -> Tensor:
        """The head's input, `(N, width)`."""
        return maps[-1].mean((2, 3))


class GridHead(nn.Module):
    """A linear map from coarse grids of the early stages, which keep the patch's layout, and the pooled last stage."""

    GRIDS = ((0, 12), (1, 6), (2, 3), (4, 1))  # stage, side

    centre: Tensor
    scale: Tensor

    def __init__(self, widths: tuple[int, ...]) -> None:
        super().__init__()
        self.sizes = [widths[stage] * side**2 for stage, side in self.GRIDS]
        self.register_buffer("centre", torch.zeros(sum(self.sizes)))
        self.register_buffer("scale", torch.ones(sum(self.sizes)))
        self.linear = nn.Linear(sum(self.sizes), N_FEATURES)

    def pool(self, maps: list[Tensor]) -> Tensor:
        """The head's input, `(N, sum(sizes))`."""
        grids = (nn.functional.adaptive_avg_pool2d(maps[stage], side) for stage, side in self.GRIDS)
        return torch.cat([grid.permute(0, 2, 3, 1).flatten(1) for grid in grids], 1)

    def forward(self, pooled: Tensor) -> Tensor:
        """`(N, 128)`, not yet of unit length."""
        features: Tensor = self.linear((pooled - self.centre.to(pooled)) * self.scale.to(pooled))
        return features
