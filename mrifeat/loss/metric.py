"""`FeatureDistance`, the module that judges images."""

from typing import Any

import torch
from torch import Tensor

from mrifeat._core.devices import full_precision
from mrifeat._core.paths import PathLike
from mrifeat.encoder.model import Encoder
from mrifeat.images.filters import magnitude
from mrifeat.images.frame import frame_of
from mrifeat.loss.alignment import Slices
from mrifeat.loss.chunks import pieces
from mrifeat.loss.comparison import Comparison, Reduction
from mrifeat.loss.layout import DataRange, Image, Layout, Pair
from mrifeat.loss.spots import spot_map


class FeatureDistance(Comparison):
    """A phase-aware feature distance for judging a prediction against a reference. It is 0 for equal images.

    The error is forgiven what could be the reference's grain, and the rest is measured by how far it moves the features
    of the reference without grain. Imitating noise earns nothing. It takes the same inputs as `PerceptualLoss`.

    Args:
        encoder: an encoder, its file or its run's folder, for the grain that it learnt. None needs no download.
        layout: as for `PerceptualLoss`.
        reduction: over the images. By default each keeps its own value.
        settings: `PerceptualLoss`'s other arguments. A `slice_share` takes the same planes in every call.
    """

    _judging = True

    def __init__(
        self,
        encoder: Encoder | PathLike | None = None,
        layout: Layout = None,
        reduction: Reduction = "none",
        **settings: Any,
    ) -> None:
        super().__init__(encoder, layout, reduction, **settings)

    @torch.no_grad()
    def spots(
        self, prediction: Image, target: Image, data_range: DataRange = None, mask: Image | None = None
    ) -> Tensor:
        """Show where structure was lost or invented, among a reconstruction's ordinary errors.

        Args:
            prediction: as for a call. Only its magnitude counts.
            target: as for a call.
            data_range: as for a call.
            mask: where to look. By default anywhere in the body.

        Returns:
            A map of the images' shape: the local change of structure, in multiples of the error that is usual for such
            a place in that slice. A peak above 10 is worth a look.
        """
        return self._spots(*self._read(prediction, target, data_range, mask))

    @torch.no_grad()
    def with_spots(
        self, prediction: Image, target: Image, data_range: DataRange = None, mask: Image | None = None
    ) -> tuple[Tensor, Tensor]:
        """Do the work of a call and of `spots` together.

        Args:
            prediction: as for a call.
            target: as for a call.
            data_range: as for a call.
            mask: as for a call.

        Returns:
            What each of the two gives.
        """
        read = self._read(prediction, target, data_range, mask)
        return self._value(*read), self._spots(*read)

    def _spots(self, pair: Pair, slices: Slices) -> Tensor:
        maps = []
        with full_precision(pair.target.device):
            # The usual error is judged on the whole image, whatever the mask.
            for rows, prediction in pieces(pair.prediction, self._most(pair.prediction)):
                piece = slices.narrowed(rows, prediction if pair.mask is None else prediction.nan_to_num(0, 0, 0))
                first, second = (
                    magnitude(own) if own.shape[1] == 2 else own for own in (piece.prediction, piece.target)
                )
                frame = frame_of(second, piece.levels, piece.scale)
                scores = spot_map(frame(first), frame(second), frame.body)
                maps.append(scores if piece.mask is None else scores * (piece.mask > 0))
        return pair.as_given(torch.cat(maps))
