"""The weights that come with the package, so that the loss needs no download. `benchmarks/shipped.py` makes them.

The dense features are distilled from torchvision's ResNet-18: see `shipped.LICENSE`. They and the denoisers were
fitted on synthetic scans alone.
"""

from functools import cache
from pathlib import Path

from torch import Tensor

from mrifeat._core.devices import seeded
from mrifeat._core.storage import load_weights, read_tensors, with_prefix
from mrifeat.encoder.folding import frozen
from mrifeat.loss.denoiser import Denoiser
from mrifeat.loss.dense import DenseFeatures

PATH = Path(__file__).with_name("shipped.safetensors")


def shipped_weights() -> dict[str, Tensor]:
    """Every tensor in the file."""
    return read_tensors(PATH)[0]


def shipped_features() -> DenseFeatures:
    """ImageNet's stem and first residual block, at half the width."""
    return DenseFeatures.of_weights(with_prefix(shipped_weights(), "dense."))


@cache
def shipped_denoiser(n_channels: int) -> Denoiser:
    """The frozen denoiser of real images, or of real and imaginary parts."""
    with seeded(0):
        denoiser = Denoiser(n_channels)
    load_weights(denoiser, with_prefix(shipped_weights(), "real." if n_channels == 1 else "complex."), PATH)
    return frozen(denoiser)
