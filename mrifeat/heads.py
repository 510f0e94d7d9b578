"""The heads that turn a trunk's feature maps into 128 numbers. They compute in float32."""

import torch
from torch import Tensor, nn

N_FEATURES = 128
_N_LAYOUT = 96
_RIDGE = 0.2  # of a sample's mean squared length


def _components(centred: Tensor, count: int) -> Tensor:
    """Up to `count` principal directions, as columns."""
    _, values, vectors = torch.svd_lowrank(centred, q=min(count + 32, len(centred)), niter=2)
    return vectors[:, : min(count, int((values > 1e-3 * values[0]).sum()))]


def _evened(directions: Tensor, inputs: Tensor) -> Tensor:
    """Halve the spread of the features' deviations (in log), about a mean of 0.1, to spread them over the sphere."""
    roots: Tensor = (inputs @ directions).square().mean(0) ** 0.25
    return 0.1 * directions / roots / roots.mean()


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
    BALANCE = (1.0, 0.5, 0.5, 0.5)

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

    @torch.no_grad()
    def start_from(self, pooled: Tensor, magnitudes: Tensor | None) -> None:
        """Fit the head in closed form. Directions that too few patches leave open stay random.

        With the patches' `magnitudes`, the first 96 features are the ridge predictions of their principal
        components. The other features are the principal components of what those leave unexplained of `pooled`.
        """
        self.centre.copy_(pooled.mean(0))
        blocks = (pooled - self.centre).split(self.sizes, 1)
        spreads = [float(block.square().sum(1).mean().sqrt()) or 1.0 for block in blocks]
        scales = [torch.full((n,), w / s) for n, w, s in zip(self.sizes, self.BALANCE, spreads, strict=True)]
        self.scale.copy_(torch.cat(scales))
        inputs = (pooled - self.centre) * self.scale
        # Few samples get fewer directions, or the last ones would be fitted to rounding error.
        layout = explained = inputs.new_zeros((inputs.shape[1], 0))
        if magnitudes is not None:
            pixels = (magnitudes - magnitudes.mean(0)).flatten(1)
            gram = inputs @ inputs.T
            gram.diagonal().add_(_RIDGE * sum(weight**2 for weight in self.BALANCE))
            layout = inputs.T @ torch.cholesky_solve(
                pixels @ _components(pixels, min(_N_LAYOUT, len(pooled) // 2)), torch.linalg.cholesky(gram)
            )
            explained = inputs.T @ torch.linalg.pinv(inputs @ layout).T
        rest = _components(inputs - inputs @ layout @ explained.T, min(N_FEATURES - layout.shape[1], len(pooled) // 4))
        parts = [_evened(directions, inputs) for directions in (layout, rest - layout @ (explained.T @ rest))]
        weight = torch.cat(parts, 1).T
        self.linear.weight[: len(weight)] = weight
        self.linear.bias.zero_()
