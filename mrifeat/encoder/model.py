"""The encoder: complex patches in, 128-d unit vectors out."""

import logging
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from mrifeat._core.choices import Backbone, Head, Stem
from mrifeat._core.devices import Precision, autocast, fast_dtype, full_precision, seeded
from mrifeat._core.errors import InputError, require
from mrifeat._core.kinds import is_safetensors
from mrifeat._core.paths import PathLike, as_path
from mrifeat._core.storage import Format, digest, load_weights
from mrifeat.encoder.backbone import Trunk, load_imagenet
from mrifeat.encoder.folding import frozen
from mrifeat.encoder.heads import HEADS, N_FEATURES
from mrifeat.encoder.history import recorded
from mrifeat.encoder.preprocessing import Preprocessing
from mrifeat.patches.corners import PATCH_SIZE
from mrifeat.patches.patchset import PatchSet
from mrifeat.scans.identity import Subjects

logger = logging.getLogger(__name__)

FORMAT = Format("encoder", 3)  # version 2 added the pooled head, and 3 the centred one
_NOISE_FILTER = "grain"  # the key of the filter that 0.2 learnt. Nothing uses it, but a file keeps it.
FILE_NAME = "encoder.safetensors"

Patches = Tensor | np.ndarray[Any, Any] | PatchSet


@dataclass(frozen=True)
class Architecture:
    """An encoder's shape.

    Attributes:
        backbone: the ResNet.
        stem: `aligned` keeps ImageNet's first layer, and `random` draws a new one.
        head: `centred` and `pooled` are linear in local means of the middle stages, `grid` in coarse grids of the early
            stages, and `mlp` is the paper's.
    """

    backbone: Backbone = "resnet18"
    stem: Stem = "aligned"
    head: Head = "grid"

    @property
    def preprocessing(self) -> Preprocessing:
        """That of a new encoder: ImageNet's own first layer needs patches with their phase rotated out."""
        return Preprocessing() if self.stem == "aligned" else Preprocessing(turn="none")


@dataclass(frozen=True)
class Provenance:
    """How an encoder was made. It travels in the file, so it names no patient and no path.

    Attributes:
        anatomy: the word that it was adapted under.
        demo: it, or its anchor, saw synthetic scans.
        recipe: the settings of its adaptation.
    """

    anatomy: str | None = None
    demo: bool = False
    recipe: dict[str, Any] = field(default_factory=dict)


def _checked(patches: Tensor) -> Tensor:
    require(
        patches.shape[1:] == (PATCH_SIZE, PATCH_SIZE),
        f"got patches of shape {tuple(patches.shape)}: pass complex (N, {PATCH_SIZE}, {PATCH_SIZE})",
    )
    require(patches.isfinite().all(), "got patches with NaN or infinite values")
    return patches


class Encoder(nn.Module):
    """A two-channel ResNet with a 128-d unit output. Get one from `adapt` or `Encoder.load`.

    Args:
        architecture: its shape.
        seed: decides the random weights.

    Attributes:
        preprocessing: what `embed` does to a patch first.
        provenance: how it was made.
        history: whom it was adapted on, or the folder whose record may say so. No copy or pickle of it has this.
    """

    def __init__(self, architecture: Architecture, *, seed: int = 0) -> None:
        super().__init__()
        self.architecture = architecture
        self.preprocessing = architecture.preprocessing
        self.provenance = Provenance()
        self._kept: tuple[dict[str, Tensor], dict[str, Any]] = {}, {}
        self.history: Subjects | Path | None = None
        with seeded(seed):
            head = HEADS[architecture.head]
            self.trunk = Trunk(architecture.backbone, n_stages=head.n_stages)
            self.head = head(self.trunk.widths)
        self.to(memory_format=torch.channels_last).eval()

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "history": None}  # type: ignore[no-untyped-call]

    @classmethod
    def pretrained(
        cls, architecture: Architecture | None = None, *, weights: PathLike | None = None, seed: int = 0
    ) -> Self:
        """The ImageNet start, with a random head.

        Args:
            architecture: by default a ResNet-18 with the aligned stem and the grid head.
            weights: a safetensors file of ImageNet weights, in place of the download.
            seed: decides the random weights.

        Returns:
            The encoder, on the CPU and in eval mode.
        """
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
        """Apply the encoder's `preprocessing`.

        Args:
            patches: complex `(N, H, W)` at any scale.

        Returns:
            Real and imaginary channels `(N, 2, H, W)`, each patch with a peak of 1.
        """
        return self.preprocessing(patches)

    def pooled(self, channels: Tensor) -> Tensor:
        """Run the trunk, and pool it into the head's input.

        Args:
            channels: prepared input `(N, 2, H, W)`.

        Returns:
            `(N, D)`, in at least float32.
        """
        pooled = self.head.pool(channels, self.trunk(channels))
        return pooled.to(torch.promote_types(pooled.dtype, torch.float32))

    def features(self, pooled: Tensor) -> Tensor:
        """Run the head.

        Args:
            pooled: what `pooled` gave.

        Returns:
            Unit vectors `(N, 128)`.
        """
        with autocast(pooled.device, torch.float32):
            return nn.functional.normalize(self.head(pooled), dim=1)

    def forward(self, channels: Tensor) -> Tensor:
        """Run the whole network, with gradients. `embed` is the call for patches.

        Args:
            channels: prepared input `(N, 2, H, W)`.

        Returns:
            Unit vectors `(N, 128)`.
        """
        return self.features(self.pooled(channels))

    def embedder(
        self, precision: Precision = "auto", *, device: torch.device | None = None
    ) -> Callable[[Patches], Tensor]:
        """Do `embed`'s set-up once, for many calls.

        Args:
            precision: `"auto"` is bfloat16 where the hardware has it, and otherwise float32.
            device: by default the encoder's own.

        Returns:
            A function of patches, like `embed`, for the weights as they are now.
        """
        device = device or self.device
        dtype = fast_dtype(device, precision)
        network = frozen(self, dtype)
        batch = 64 if device.type == "cpu" else 1024

        @torch.no_grad()
        def embed(patches: Patches) -> Tensor:
            patches = patches if isinstance(patches, PatchSet) else _checked(torch.as_tensor(patches))
            features = torch.empty((len(patches), N_FEATURES), device=device)
            with full_precision(device):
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
        """Identify the encoder.

        Returns:
            Twelve characters that depend on the weights, the architecture and the preprocessing.
        """
        settings = asdict(self.architecture)
        if self.preprocessing != self.architecture.preprocessing:
            settings |= asdict(self.preprocessing)
        return digest(self.state_dict(), settings)

    def describe(self) -> dict[str, Any]:
        """What the encoder's file says of it.

        Returns:
            The architecture, preprocessing and provenance, as JSON can hold them.
        """
        network = {"architecture": asdict(self.architecture), "preprocessing": asdict(self.preprocessing)}
        return network | asdict(self.provenance)

    def save(self, path: PathLike) -> None:
        """Write a safetensors file atomically. It holds no patient id and no path.

        Args:
            path: the file to write.
        """
        tensors, description = self._kept
        FORMAT.save(path, self.state_dict() | tensors, self.describe() | description)

    @classmethod
    def restore(cls, tensors: dict[str, Tensor], description: dict[str, Any], source: PathLike) -> Self:
        """Build an encoder from what a file holds.

        Args:
            tensors: its `state_dict`.
            description: what `describe` gave.
            source: the file, to name in errors.

        Returns:
            The encoder, on the CPU and in eval mode.
        """
        with torch.device("meta"):  # skips drawing weights that are about to be replaced
            encoder = cls(Architecture(**description["architecture"]))
        if _NOISE_FILTER in description:
            kept = {name: tensor for name, tensor in tensors.items() if name.startswith(f"{_NOISE_FILTER}.")}
            encoder._kept = kept, {_NOISE_FILTER: description[_NOISE_FILTER]}
            tensors = {name: tensor for name, tensor in tensors.items() if name not in kept}
        load_weights(encoder.to_empty(device="cpu"), tensors, source)
        try:
            encoder.preprocessing = Preprocessing(**description["preprocessing"])
        except (TypeError, InputError) as error:
            raise InputError(
                f"{source} needs preprocessing that is not known here ({error}): upgrade mrifeat"
            ) from error
        encoder.provenance = Provenance(description["anatomy"], description["demo"], description["recipe"])
        if encoder.provenance.demo:
            logger.warning("%s is a demo, adapted on synthetic scans: adapt on real ones for research.", source)
        return encoder

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Read an encoder. This never touches the network.

        Args:
            path: its file, or its run's folder.

        Returns:
            The encoder, on the CPU and in eval mode.
        """
        path = as_path(path)
        path = path / FILE_NAME if path.is_dir() else path
        encoder = cls.restore(*FORMAT.load(path), path)
        encoder.history = path.resolve().parent
        return encoder


def as_encoder(encoder: Encoder | PathLike) -> Encoder:
    """An encoder, loaded if a path was given."""
    return encoder if isinstance(encoder, Encoder) else Encoder.load(encoder)


def seen_by(encoder: Encoder) -> Subjects:
    """Whom an encoder was adapted on. Of one that came alone, that is not known."""
    history = encoder.history
    seen = recorded(history, encoder.fingerprint()) if isinstance(history, Path) else history
    return seen or Subjects(is_complete=encoder.provenance.anatomy is None)


def is_encoder(path: PathLike) -> bool:
    """Whether a path is meant as an encoder: a safetensors file, or a folder with one of an encoder's name."""
    path = as_path(path)
    return path.suffix == ".safetensors" or is_safetensors(path) or (path / FILE_NAME).is_file()
