"""The encoder: complex patches in, 128-d unit vectors out."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from mrifeat.backbone import Trunk, load_imagenet
from mrifeat.choices import Backbone, Head, Stem
from mrifeat.errors import require
from mrifeat.filters import magnitude, multiply, to_channels, unturning
from mrifeat.folding import frozen
from mrifeat.hardware import Precision, autocast, fast_dtype
from mrifeat.heads import N_FEATURES, GridHead, MlpHead
from mrifeat.patches import PatchSet
from mrifeat.storage import Format, PathLike, as_path, digest, load_weights
from mrifeat.tissue import PATCH_SIZE

logger = logging.getLogger(__name__)

FORMAT = Format("encoder", 1)
FILE_NAME = "encoder.safetensors"

Patches = Tensor | np.ndarray[Any, Any] | PatchSet


@dataclass(frozen=True)
class Architecture:
    """An encoder's shape. The `aligned` stem also means that patches are turned by their own phase."""

    backbone: Backbone = "resnet18"
    stem: Stem = "aligned"
    head: Head = "grid"


@dataclass(frozen=True)
class Provenance:
    """How an encoder was made. It travels in the file, so it names no patient and no path."""

    anatomy: str | None = None
    demo: bool = False
    recipe: dict[str, Any] = field(default_factory=dict)


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed torch's CPU generator inside the block, and leave the caller's random state as it was."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


def _checked(patches: Tensor) -> Tensor:
    require(
        patches.shape[1:] == (PATCH_SIZE, PATCH_SIZE),
        f"got patches of shape {tuple(patches.shape)}: pass complex (N, {PATCH_SIZE}, {PATCH_SIZE})",
    )
    require(patches.isfinite().all(), "got patches with NaN or infinite values")
    return patches


class Encoder(nn.Module):
    """A two-channel ResNet with a 128-d unit output. Get one from `adapt` or `Encoder.load`."""

    def __init__(self, architecture: Architecture, *, seed: int = 0) -> None:
        super().__init__()
        self.architecture = architecture
        self.provenance = Provenance()
        with seeded(seed):
            self.trunk = Trunk(architecture.backbone)
            self.head = (GridHead if architecture.head == "grid" else MlpHead)(self.trunk.widths)
        self.to(memory_format=torch.channels_last).eval()

    @classmethod
    def pretrained(
        cls, architecture: Architecture | None = None, *, weights: PathLike | None = None, seed: int = 0
    ) -> Self:
        """The ImageNet start, with a random head. `weights` is a safetensors file to use in place of the download."""
        architecture = architecture or Architecture()
        encoder = cls(architecture, seed=seed)
        with seeded(seed):
            load_imagenet(encoder.trunk, architecture.backbone, architecture.stem, weights)
        return encoder

    @property
    def device(self) -> torch.device:
        """Where the weights are."""
        return next(self.head.parameters()).device

    def prepare(self, patches: Tensor) -> Tensor:
        """Complex `(N, H, W)` at any scale as the network's input `(N, 2, H, W)`: peak 1 and, if aligned, turned."""
        channels = to_channels(patches)
        peak = magnitude(channels).amax((1, 2, 3), keepdim=True)
        channels = channels / torch.where(peak > 0, peak, 1)
        return multiply(channels, unturning(channels)) if self.architecture.stem == "aligned" else channels

    def pooled(self, channels: Tensor) -> Tensor:
        """What the head sees of prepared input, in at least float32."""
        pooled = self.head.pool(self.trunk(channels))
        return pooled.to(torch.promote_types(pooled.dtype, torch.float32))

    def features(self, pooled: Tensor) -> Tensor:
        """The head's output for what `pooled` gave, of unit length."""
        with autocast(pooled.device, torch.float32):
            return nn.functional.normalize(self.head(pooled), dim=1)

    def forward(self, channels: Tensor) -> Tensor:
        """Unit vectors `(N, 128)` for prepared input, with gradients. `embed` is the call for patches."""
        return self.features(self.pooled(channels))

    def embedder(
        self, precision: Precision = "auto", *, device: torch.device | None = None
    ) -> Callable[[Patches], Tensor]:
        """`embed` for the weights as they are now, on their own device or `device`, with its set-up done once."""
        device = device or self.device
        dtype = fast_dtype(device, precision)
        network = frozen(self, dtype).to(device)
        batch = 64 if device.type == "cpu" else 1024

        @torch.no_grad()
        def embed(patches: Patches) -> Tensor:
            patches = patches if isinstance(patches, PatchSet) else _checked(torch.as_tensor(patches))
            features = torch.empty((len(patches), N_FEATURES), device=device)
            with autocast(device, torch.float32):
                for start in range(0, len(patches), batch):
                    chunk = patches[start : start + batch].to(device, torch.complex64)
                    features[start : start + batch] = network(network.prepare(chunk).to(dtype))
            return features

        return embed

    def embed(self, patches: Patches, *, precision: Precision = "auto") -> Tensor:
        """Embed patches, without gradients.

        Args:
            patches: complex `(N, 90, 90)` at any scale, or a patch set. Real patches are taken as magnitudes.
            precision: `"auto"` is bfloat16 where the hardware has it.

        Returns:
            float32 unit vectors `(N, 128)`, on the encoder's device.
        """
        return self.embedder(precision)(patches)

    def fingerprint(self) -> str:
        """Twelve characters that identify the weights and the architecture."""
        return digest(self.state_dict(), asdict(self.architecture))

    def describe(self) -> dict[str, Any]:
        """What the encoder's file says of it."""
        turn = "the phase of a blurred copy" if self.architecture.stem == "aligned" else "none"
        preprocessing = {"patch_size": PATCH_SIZE, "scale": "peak magnitude", "turn": turn}
        return {"architecture": asdict(self.architecture), "preprocessing": preprocessing, **asdict(self.provenance)}

    def save(self, path: PathLike) -> None:
        """Write a safetensors file atomically. It holds no patient id and no path."""
        FORMAT.save(path, self.state_dict(), self.describe())

    @classmethod
    def restore(cls, tensors: dict[str, Tensor], description: dict[str, Any], source: PathLike) -> Self:
        """The encoder with this `state_dict` and this `describe`, which were read from `source`."""
        with torch.device("meta"):  # skips drawing weights that are about to be replaced
            encoder = cls(Architecture(**description["architecture"]))
        load_weights(encoder.to_empty(device="cpu"), tensors, source)
        encoder.provenance = Provenance(description["anatomy"], description["demo"], description["recipe"])
        if encoder.provenance.demo:
            logger.warning("%s is a demo, adapted on synthetic scans: adapt on real ones for research.", source)
        return encoder

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Read an encoder file, or the one in a run's folder. This never touches the network."""
        path = as_path(path)
        path = path / FILE_NAME if path.is_dir() else path
        return cls.restore(*FORMAT.load(path), path)


def as_encoder(encoder: Encoder | PathLike) -> Encoder:
    """An encoder, loaded if a path was given."""
    return encoder if isinstance(encoder, Encoder) else Encoder.load(encoder)
