import pytest

from mrifeat import FeatureDistance, PerceptualLoss


@pytest.fixture(scope="module", params=["loss", "metric"])
def make(request):
    """What holds for the loss holds for the metric."""
    kind = PerceptualLoss if request.param == "loss" else FeatureDistance
    return lambda **settings: kind(**{"reduction": "mean"} | settings)
