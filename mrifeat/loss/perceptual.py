"""`PerceptualLoss`, the module that users put into their training, and its denoiser by itself."""

import numpy as np
import torch
from torch import Tensor, nn

from mrifeat._core.devices import full_precision
from mrifeat.images.filters import multiply
from mrifeat.loss.base import Compared, Comparison
from mrifeat.loss.chunks import images_within, pieces
from mrifeat.loss.distances import DenseDistance
from mrifeat.loss.layout import Image, Layout, Pair, as_pair, as_tensor
from mrifeat.loss.normalisation import CONTRAST, Normalisation, Range, range_of
from mrifeat.loss.shipped import shipped_denoiser

# Rectified features take any texture for some likeness to a lost one, and the texture that an upsampling network makes
# most easily is a fixed grid. So the part of the error that repeats every 2 or 4 pixels is magnified.
_GRID_PERIOD, _GRID_FACTOR = 4, 4.0


def _with_grid_magnified(prediction: Tensor, target: Tensor) -> Tensor:
    """`prediction`, with the mean tile of its error, less that tile's own mean, `_GRID_FACTOR` times as strong."""
    height, width = target.shape[-2:]
    if height % _GRID_PERIOD or width % _GRID_PERIOD:
        margins = 0, -width % _GRID_PERIOD, 0, -height % _GRID_PERIOD
        return _with_grid_magnified(*(nn.functional.pad(images, margins) for images in (prediction, target)))[
            ..., :height, :width
        ]
    bands, wanted = (torch.unflatten(images, 2, (-1, _GRID_PERIOD)) for images in (prediction, target))
    tiles = (bands - wanted).sum(2, keepdim=True).unflatten(4, (-1, _GRID_PERIOD))
    tile = tiles.sum(4, keepdim=True)
    pattern = (tile - tile.mean((3, 5), keepdim=True)).expand_as(tiles).flatten(4)
    return bands.add(pattern * ((_GRID_FACTOR - 1) * _GRID_PERIOD**2 / (height * width))).flatten(2, 3)


class PerceptualLoss(Comparison):
    """The mean squared difference between the features of a prediction and of its denoised target.

    It is not 0 for equal noisy images: a loss that was would teach a network to imitate noise. To judge images, use
    `FeatureDistance`. It sees phase only if it is given complex images. It adds nothing to `parameters()` or
    `state_dict()`, follows its inputs' device, and computes in float32 under autocast too.

    Args:
        encoder: an encoder, its file or its run's folder, whose features to compare. None takes the shipped ones.
        layout: for real `(B, 2, H, W)`: `"channels"` if axis 1 is real and imaginary, `"real"` if it is two images.
        reduction: over the images. `"none"` keeps the leading axes.
        data_range: the images' peak, or `(low, high)`. None takes the range of each batch's targets.
        denoise: False compares with the target as it is.
        spatial_dims: 3 takes volumes, `(..., D, H, W)` or `(..., H, W, D)`, and averages over all three planes.
        slice_share: of a volume's planes in each direction, compare only this share. Each call takes other ones.
        seed: decides those planes.
        mode: `"dense"` compares early feature maps of the whole image; `"patch"` compares the encoder's 128-d
            embeddings of overlapping 90×90 patches.
        chunk_size: the most images whose activations are held at once, by default about 0.5 GB of them. Larger
            batches have the same value and gradient, but no second derivative.
        weights: for `"patch"` with no encoder, a safetensors file of ImageNet weights in place of the download.
        foreign: the arguments of MONAI's loss or of LPIPS, which are refused with what to write.
    """

    _is_metric = False

    def _range_of(self, pair: Pair) -> Range:
        """One range for the whole batch weighs its images as a pixel loss does."""
        return range_of(pair.target, len(pair.target))

    def _denoised(self, prediction: Tensor, target: Tensor) -> Compared:
        return Compared(prediction, self._denoisers[target.shape[1] - 1](target))

    def _coarse(self, prediction: Tensor, target: Tensor) -> Tensor:
        return self._distance(_with_grid_magnified(prediction, target), target)


def _noise_of(images: Tensor) -> Tensor:
    """What the denoiser takes out of channels `(N, C, H, W)`, in their own units and phase."""
    spanned = range_of(images, 1)
    normalisation = Normalisation.of(images, spanned)
    normalised = normalisation(images)
    noise: Tensor = (normalised - shipped_denoiser(images.shape[1])(normalised)) * (spanned.width / CONTRAST)
    if normalisation.rotation is None:
        return noise
    real, imaginary = normalisation.rotation.unbind(1)
    return multiply(noise, torch.stack([real, -imaginary], 1))


@torch.no_grad()
def denoise[Images: Image](images: Images, *, layout: Layout = None, spatial_dims: int = 2) -> Images:
    """Take the noise out of images as `PerceptualLoss` does of its targets, so that those can be cleaned once.

    Each slice is cleaned by itself. The mean that noise adds to a magnitude stays.

    Args:
        images: a tensor or an array of at least 32×32, real or complex and in any units, laid out as for the loss.
        layout: as for `PerceptualLoss`.
        spatial_dims: 3 takes volumes, with their slices first or last.

    Returns:
        Images of the same shape, kind, type and units, with no gradient. Integers come back as float32.
    """
    given = as_tensor(images).detach()
    pair = as_pair(given, given, None, layout, spatial_dims)
    with full_precision(given.device):
        runs = pieces(pair.target, images_within(DenseDistance.chunk_pixels, pair.target))
        cleaned = pair.images_as_given(torch.cat([piece - _noise_of(piece) for _, piece in runs]))
    if given.is_complex():
        cleaned = torch.view_as_complex(cleaned.contiguous())
    if isinstance(images, Tensor):
        return cleaned.to(given.dtype) if given.is_floating_point() or given.is_complex() else cleaned  # type: ignore[return-value]
    kind = np.asarray(images).dtype
    return cleaned.numpy().astype(kind if kind.kind in "fc" else np.float32, copy=False)  # type: ignore[return-value]
