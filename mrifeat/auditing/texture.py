"""A scan's texture: the means of early features in windows. Artefacts move those, and anatomy moves them less."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from mrifeat._core.devices import full_precision
from mrifeat._core.errors import require
from mrifeat._core.paths import PathLike
from mrifeat.encoder.model import Encoder, as_encoder
from mrifeat.images.filters import CELL, blur
from mrifeat.loss.dense import DenseFeatures
from mrifeat.loss.layout import MIN_SIZE
from mrifeat.loss.normalisation import gain_for, range_of
from mrifeat.loss.shipped import shipped_features

# These were tuned on simulated artefacts in brains and knees.
_WINDOW = 22  # features along a side, which span about a patch
_RIDGE = 5e-4  # of the mean variance, added to each: directions with less are not trusted
_OFFSET = 1e-3
_GHOST_DETAIL, _GHOST_FLOOR = 1.5, 0.2  # pixels; and the share of the mean power under which detail stays faint
_DARK, _FAINT = 0.4, 0.02  # normalised levels: the background lies below the first, and its noise near the second


class Texture(NamedTuple):
    """The mean `(D,)` of a scan's windows, and their covariance `(D, D)`."""

    mean: Tensor
    covariance: Tensor


def _roughness(maps: Tensor) -> Tensor:
    return maps.diff(dim=2, prepend=maps[:, :, :1]).abs() + maps.diff(dim=3, prepend=maps[..., :1]).abs()


def _in_the_dark(image: Tensor) -> Tensor:
    """Four maps of faint signal. A ghost in the background looks like dim anatomy to the features."""
    cells = nn.functional.avg_pool2d(image, CELL, ceil_mode=True)
    both = torch.cat([cells, 4 * _roughness(cells)], 1)
    is_dark = torch.sigmoid(6 * (1 - nn.functional.max_pool2d(cells, 3, 1, 1) / _DARK))
    return torch.cat([(both / _FAINT).log1p() / 10, 2 * both * is_dark], 1)


def _ghosting(image: Tensor) -> Tensor:
    """How well the image's detail repeats far away along a row or a column. No local feature can see that."""
    detail = image - blur(image, _GHOST_DETAIL)
    # At one local contrast, a few strong parallel edges do not pass for a ghost.
    power = blur(detail.square(), 2 * _GHOST_DETAIL)
    detail = (detail * (power + _GHOST_FLOOR * power.mean() + 1e-8).rsqrt())[0, 0]
    peaks = []
    for lines in (detail, detail.T):
        size = lines.shape[1]
        autocorrelation = torch.fft.irfft(torch.fft.rfft(lines).abs().square().mean(0), size) / size
        peaks.append(autocorrelation[size // 8 : size // 2 + 1].max())
    return torch.stack(peaks).max().clamp(min=0)


class Describer:
    """Finds textures with an encoder's stem and first block, or with the shipped ones."""

    def __init__(self, encoder: Encoder | PathLike | None) -> None:
        self.features = shipped_features() if encoder is None else DenseFeatures.of_trunk(as_encoder(encoder).trunk)

    @torch.no_grad()
    def windows(self, image: Tensor, side: int = _WINDOW) -> Tensor:
        """`(rows, columns, D)` for a magnitude `(H, W)` in any units. Windows overlap by half."""
        require(min(image.shape) >= MIN_SIZE, f"has {tuple(image.shape)} images: the least is {MIN_SIZE}×{MIN_SIZE}")
        image = image[None, None].float()
        with full_precision(image.device):
            low, width = range_of(image, 1)
            image = (image - low) * gain_for(width)
            features = self.features(image).permute(0, 3, 1, 2)
            ghosting = _ghosting(image).expand_as(features[:, :1])
            maps = torch.cat([features, _roughness(features), _in_the_dark(image), ghosting], 1)
            size = [min(side, length // 2) for length in maps.shape[2:]]
            means = nn.functional.avg_pool2d(maps, size, [max(length // 2, 1) for length in size])
        # The roots keep a few strong responses from deciding a distance.
        return (means[0].permute(1, 2, 0) + _OFFSET).sqrt()

    def __call__(self, slices: Sequence[Tensor] | Tensor) -> Texture:
        """The texture of some magnitudes of one scan."""
        rows = torch.cat([self.windows(image).flatten(0, 1) for image in slices]).cpu()
        return Texture(rows.mean(0), rows.T.cov(correction=0))


def whitening(covariance: Tensor) -> Tensor:
    """The matrix after which rows with this covariance vary alike in every direction."""
    ridge = _RIDGE * covariance.diagonal().mean().clamp(min=1e-12) * torch.eye(len(covariance))
    return torch.linalg.inv(torch.linalg.cholesky(covariance.double() + ridge)).T  # type: ignore[no-any-return]
