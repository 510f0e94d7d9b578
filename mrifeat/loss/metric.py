"""`FeatureDistance`, the module that judges images."""

from typing import Any

from mrifeat._core.paths import PathLike
from mrifeat.encoder.model import Encoder
from mrifeat.loss.comparison import Comparison, Reduction
from mrifeat.loss.layout import Layout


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
