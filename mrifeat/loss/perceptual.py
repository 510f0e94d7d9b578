"""`PerceptualLoss`, the module that users put into their training."""

from typing import Literal

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from mrifeat._core.devices import autocast
from mrifeat._core.errors import require
from mrifeat._core.paths import PathLike
from mrifeat._core.storage import digest
from mrifeat.encoder.model import Encoder, as_encoder
from mrifeat.loss.alignment import align
from mrifeat.loss.distances import DenseDistance, PatchDistance
from mrifeat.loss.layout import DataRange, Image, Layout, Pair, as_pair, as_ranges

_CHUNK_PIXELS = {"dense": 2**22, "patch": 2**20}  # about 1 GB of activations
_CACHED_PIXELS = 2**17


def _images_within(pixels: int, images: Tensor) -> int:
    return max(pixels // (images.shape[-2] * images.shape[-1]), 1)


class PerceptualLoss(nn.Module):
    """A phase-aware feature distance between a reconstruction and its target.

    It sees phase only if it is given complex images. It holds a frozen copy of the encoder, which is no part of
    `parameters()` or `state_dict()`, and it computes in float32 under autocast too.

    Args:
        encoder: an encoder, its file or its run's folder. None is the unadapted ImageNet start.
        layout: for real `(B, 2, H, W)`: `"channels"` if axis 1 is real and imaginary, `"real"` if it is two images.
        reduction: over the images. `"none"` keeps the leading axes.
        mode: `"dense"` compares early feature maps of the whole image; `"patch"` compares the 128-d embeddings
            of overlapping 90×90 patches.
        chunk_size: the most images whose activations are held at once, by default about 1 GB of them. Larger
            batches are recomputed in the backward pass, with the same value and gradient.
        weights: with no encoder, a safetensors file of ImageNet weights to use in place of the download.
    """

    def __init__(
        self,
        encoder: Encoder | PathLike | None = None,
        layout: Layout = None,
        reduction: Literal["mean", "sum", "none"] = "mean",
        *,
        mode: Literal["dense", "patch"] = "dense",
        chunk_size: int | None = None,
        weights: PathLike | None = None,
    ) -> None:
        super().__init__()
        require(layout in (None, "channels", "real"), f"got layout={layout!r}: use 'channels', 'real' or None")
        require(reduction in ("mean", "sum", "none"), f"got reduction={reduction!r}: use 'mean', 'sum' or 'none'")
        require(mode in ("dense", "patch"), f"got mode={mode!r}: use 'dense' or 'patch'")
        require(chunk_size is None or chunk_size >= 1, f"got chunk_size={chunk_size}: it must be at least 1")
        require(encoder is None or weights is None, "got both an encoder and weights: give one")
        encoder = Encoder.pretrained(weights=weights) if encoder is None else as_encoder(encoder)
        self.layout, self.reduction, self.mode, self.chunk_size = layout, reduction, mode, chunk_size
        self.distance = DenseDistance(encoder) if mode == "dense" else PatchDistance(encoder)
        self.fingerprint = digest({}, [encoder.fingerprint(), mode, layout, reduction])
        self.train()  # no layer is left that has a mode, and Lightning warns of any module in eval mode

    def extra_repr(self) -> str:
        """The settings, and a fingerprint of them and the weights.

        Returns:
            What `repr` shows.
        """
        return (
            f"mode={self.mode!r}, layout={self.layout!r}, reduction={self.reduction!r}, fingerprint={self.fingerprint}"
        )

    def __repr__(self) -> str:
        return f"PerceptualLoss({self.extra_repr()})"

    def forward(self, prediction: Image, target: Image, data_range: DataRange = None) -> Tensor:
        """The loss, which is differentiable in `prediction`.

        Args:
            prediction: complex `(..., H, W)`, real `(..., H, W, 2)` or real `(..., H, W)`, at any scale.
            target: the same shape and kind.
            data_range: the volume's peak magnitude, one number or `(B,)`. By default each target's own peak.

        Returns:
            A float32 scalar, or one value for each image.
        """
        pair = as_pair(prediction, target, self.layout)
        chunks = self._chunks(pair, data_range)
        if len(chunks) > 1 and torch.is_grad_enabled() and pair.prediction.requires_grad:
            values = torch.cat([checkpoint(self._values, *chunk, use_reentrant=False) for chunk in chunks])
        else:
            values = torch.cat([self._values(*chunk) for chunk in chunks])
        if self.reduction == "none":
            return values.reshape(pair.leading)
        return values.mean() if self.reduction == "mean" else values.sum()

    @torch.no_grad()
    def map(self, prediction: Image, target: Image, data_range: DataRange = None) -> Tensor:
        """Where the loss comes from: a heat map `(..., H, W)` whose mean is close to each image's loss.

        Args:
            prediction: as for a call.
            target: the same shape and kind.
            data_range: as for a call.

        Returns:
            float32 `(..., H, W)`.
        """
        pair = as_pair(prediction, target, self.layout)
        height, width = pair.target.shape[-2:]
        with autocast(pair.target.device, torch.float32):
            maps = [
                self.distance.spread(self._coarse(*chunk), (height, width)) for chunk in self._chunks(pair, data_range)
            ]
        return torch.cat(maps).reshape(*pair.leading, height, width)

    def _chunks(self, pair: Pair, data_range: DataRange) -> list[tuple[Tensor, ...]]:
        size = self.chunk_size or _images_within(_CHUNK_PIXELS[self.mode], pair.target)
        parts = (pair.prediction, pair.target, as_ranges(data_range, pair))
        return list(zip(*(part.split(size) for part in parts), strict=True))

    def _coarse(self, prediction: Tensor, target: Tensor, ranges: Tensor) -> Tensor:
        with autocast(target.device, torch.float32):
            coarse: Tensor = self.distance(align(prediction, target, ranges))
        return coarse

    def _values(self, prediction: Tensor, target: Tensor, ranges: Tensor) -> Tensor:
        # A CPU is fastest on as little as stays in its cache.
        size = _images_within(_CACHED_PIXELS, target) if target.is_cpu else len(target)
        pieces = zip(prediction.split(size), target.split(size), ranges.split(size), strict=True)
        return torch.cat([self._coarse(*piece).mean((1, 2, 3)) for piece in pieces])
