"""`SetDistance`, for validation loops."""

import torch
from torch import Tensor, nn

from mrifeat._core.errors import require
from mrifeat._core.paths import PathLike
from mrifeat.auditing.distance import Separation, separation
from mrifeat.auditing.texture import Describer, Texture
from mrifeat.encoder.model import Encoder
from mrifeat.images.tissue import from_black
from mrifeat.loss.layout import Image, as_tensor, describe


class SetDistance(nn.Module):
    """The distance between generated and real scans that `audit` gives, with torchmetrics' calls for FID.

    Each item of a batch counts as a subject. It keeps about 20 kB for each, on the CPU and in this process alone.

    Args:
        encoder: an encoder, its file or its run's folder, whose features to compare. None takes the shipped ones.
    """

    def __init__(self, encoder: Encoder | PathLike | None = None) -> None:
        super().__init__()
        self._describe = Describer(encoder)
        self._textures: dict[bool, list[Texture]] = {True: [], False: []}

    def update(self, images: Image, real: bool) -> None:
        """Add a batch.

        Args:
            images: real or complex `(B, H, W)`, `(B, 1, H, W)`, or volumes `(B, 1, slices, H, W)`, in any units.
            real: they are of the reference.
        """
        batch = as_tensor(images).detach()
        fits = batch.ndim == 3 or (batch.ndim in (4, 5) and batch.shape[1] == 1)
        require(fits, f"got {describe(batch)}: pass (B, H, W), (B, 1, H, W) or (B, 1, slices, H, W)")
        require(batch.isfinite().all(), "got images with NaN or infinite values")
        for item in batch if batch.is_complex() else batch.float():
            self._textures[bool(real)].append(self._describe(from_black(item.reshape(-1, *item.shape[-2:])).abs()))

    def separation(self) -> Separation:
        """Compare all that was added.

        Returns:
            The distance with its interval and floor, and precision and recall.
        """
        generated, real = self._textures[False], self._textures[True]
        return separation(generated, range(len(generated)), real, range(len(real)))

    def compute(self) -> Tensor:
        """Compare all that was added.

        Returns:
            The distance alone, as a scalar to log.
        """
        return torch.tensor(self.separation().distance)

    def reset(self, *, keep_real: bool = False) -> None:
        """Forget what was added.

        Args:
            keep_real: keep the reference, so that it need be added only once.
        """
        self._textures = {True: self._textures[True] if keep_real else [], False: []}
