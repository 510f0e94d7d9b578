"""The two distances between normalised images. Each gives a coarse map `(N, 1, h, w)` of squared feature distances."""

import math
from abc import ABC, abstractmethod
from typing import ClassVar

import torch
from torch import Tensor, nn

from mrifeat.encoder.folding import frozen
from mrifeat.encoder.heads import N_FEATURES
from mrifeat.encoder.model import Encoder
from mrifeat.images.filters import from_coarse
from mrifeat.loss.dense import DenseFeatures
from mrifeat.loss.normalisation import CONTRAST
from mrifeat.patches.corners import PATCH_SIZE


class Distance(ABC):
    """The mean squared difference of features, at each of some places.

    Attributes:
        chunk_pixels: how many pixels have about 0.5 GB of activations.
        factor: of the mean squared difference. The dense one keeps values below 10.
    """

    chunk_pixels: ClassVar[int]
    factor: ClassVar[float]

    @abstractmethod
    def features(self, images: Tensor) -> Tensor:
        """`(N, h, w, features)`."""

    @abstractmethod
    def spread(self, coarse: Tensor, like: Tensor) -> Tensor:
        """A coarse map at the resolution of the images `like`."""

    def __call__(self, prediction: Tensor, target: Tensor) -> Tensor:
        """The coarse map. Only `prediction` gets a gradient."""
        wanted = self.features(target.detach())
        return (
            self.factor * nn.functional.mse_loss(self.features(prediction), wanted, reduction="none").mean(3)[:, None]
        )


class DenseDistance(Distance):
    """Between the features of a first residual block."""

    chunk_pixels = 2**21
    factor = 1 / 4

    def __init__(self, network: DenseFeatures) -> None:
        self.network = network

    def features(self, images: Tensor) -> Tensor:
        """One for every 4×4 pixels."""
        return self.network(images)

    def spread(self, coarse: Tensor, like: Tensor) -> Tensor:
        """A coarse map at the resolution of the images `like`."""
        return from_coarse(coarse, like)


def _starts(size: int) -> list[int]:
    """Evenly spaced patches, overlapping by at least half, from one border to the other."""
    room = max(size - PATCH_SIZE, 0)
    gaps = math.ceil(room / (PATCH_SIZE // 2))
    return [index * room // max(gaps, 1) for index in range(gaps + 1)]


def _tiles(image: Tensor) -> Tensor:
    """`(N, C, H, W)` as `(N, rows, columns, 2, 90, 90)`. A smaller or a real image is padded with zeros."""
    _, channels, height, width = image.shape
    image = nn.functional.pad(image, (0, max(PATCH_SIZE - width, 0), 0, max(PATCH_SIZE - height, 0), 0, 2 - channels))
    bands = torch.stack([image.narrow(-2, top, PATCH_SIZE) for top in _starts(height)], 1)
    return torch.stack([bands.narrow(-1, left, PATCH_SIZE) for left in _starts(width)], 2)


def _sharing(size: int, like: Tensor) -> Tensor:
    """`(size, patches)`: each pixel's equal share in the patches that cover it."""
    pixels = torch.arange(size, device=like.device)
    covers = torch.stack([(pixels >= start) & (pixels < start + PATCH_SIZE) for start in _starts(size)], 1).to(like)
    return covers / covers.sum(1, keepdim=True)


class PatchDistance(Distance):
    """Between the 128-d embeddings of overlapping patches that cover the image."""

    chunk_pixels = 2**19
    factor = N_FEATURES  # so that it is the squared distance between unit vectors

    def __init__(self, encoder: Encoder) -> None:
        self.encoder = frozen(encoder)

    def features(self, images: Tensor) -> Tensor:
        """One for each patch."""
        tiles = _tiles(images / CONTRAST)  # an encoder is trained on patches with a peak of 1
        embedded: Tensor = self.encoder(tiles.flatten(0, 2))
        return embedded.view(*tiles.shape[:3], -1)

    def spread(self, coarse: Tensor, like: Tensor) -> Tensor:
        """For each pixel, the mean over the patches that cover it."""
        return _sharing(like.shape[-2], coarse) @ coarse @ _sharing(like.shape[-1], coarse).T
