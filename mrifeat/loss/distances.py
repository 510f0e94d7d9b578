"""The two distances between aligned images. Each gives a coarse map `(N, 1, h, w)` of squared feature distances."""

import math

import torch
from torch import Tensor, nn

from mrifeat.encoder.folding import frozen
from mrifeat.encoder.model import Encoder
from mrifeat.encoder.shipped import shipped_features
from mrifeat.images.frame import from_coarse
from mrifeat.patches.tissue import PATCH_SIZE

_TISSUE_LEVEL = 0.6  # where bright tissue lies in the patches that an encoder is trained on, whose peak is 1


class DenseDistance:
    """Between the features of the shipped residual block, of unit length at every fourth pixel."""

    chunk_pixels = 2**21  # about 0.5 GB of activations

    def __init__(self) -> None:
        self.features = shipped_features()

    def __call__(self, prediction: Tensor, target: Tensor) -> Tensor:
        """A value for every 4×4 pixels."""
        return self.features.distances(prediction, target)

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


class PatchDistance:
    """Between the 128-d embeddings of overlapping patches that cover the image."""

    chunk_pixels = 2**19

    def __init__(self, encoder: Encoder) -> None:
        self.encoder = frozen(encoder)

    def _embedded(self, image: Tensor) -> Tensor:
        tiles = _tiles(_TISSUE_LEVEL * image)
        embedded: Tensor = self.encoder(tiles.flatten(0, 2))
        return embedded.view(*tiles.shape[:3], -1)

    def __call__(self, prediction: Tensor, target: Tensor) -> Tensor:
        """A value for each patch."""
        return (self._embedded(prediction) - self._embedded(target.detach())).square().sum(3)[:, None]

    def spread(self, coarse: Tensor, like: Tensor) -> Tensor:
        """For each pixel, the mean over the patches that cover it."""
        return _sharing(like.shape[-2], coarse) @ coarse @ _sharing(like.shape[-1], coarse).T
