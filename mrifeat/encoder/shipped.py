"""The weights that come with the package, so that the loss needs no download. `benchmarks/shipped.py` makes them.

The dense features are distilled from torchvision's ResNet-18: see `shipped.LICENSE`. They and the grain filter were
fitted on synthetic scans alone.
"""

from pathlib import Path

from mrifeat._core.storage import read_tensors, with_prefix
from mrifeat.encoder.dense import DenseFeatures
from mrifeat.encoder.grain import GrainFilter

PATH = Path(__file__).with_name("shipped.safetensors")


def shipped_features() -> DenseFeatures:
    """ImageNet's stem and first residual block, at half the width."""
    return DenseFeatures(with_prefix(read_tensors(PATH)[0], "dense."))


def shipped_filter() -> GrainFilter:
    """A filter for any grain."""
    return GrainFilter.restore(with_prefix(read_tensors(PATH)[0], "grain."), PATH)
