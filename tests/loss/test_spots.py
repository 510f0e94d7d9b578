import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from mrifeat import FeatureDistance, to_image, to_kspace
from mrifeat.scoring.spots import LEAST_FLAGGED

from factories import blurred, head, noise_like

TRUTH = head(1, 160, coarseness=5)[0]
TARGET = TRUTH + noise_like(TRUTH, 0.01)
COLUMNS = torch.arange(160)
OUTPUTS = {
    "blurred": blurred(TRUTH, 1) + noise_like(TRUTH, 0.01, 1),
    "aliased": to_image(to_kspace(TARGET) * ((COLUMNS % 3 == 0) | ((COLUMNS - 80).abs() < 14))),
}
spots = FeatureDistance().spots


@given(st.sampled_from(list(OUTPUTS)), st.integers(55, 105), st.integers(55, 105), st.floats(2, 6), st.booleans())
def test_the_peak_is_on_a_lesion_that_was_lost_or_invented(kind, row, column, radius, lost):
    distance = torch.hypot(COLUMNS[:, None] - float(row), COLUMNS - float(column))
    lesion, output = 0.25 * (distance < radius) * TRUTH.sgn(), OUTPUTS[kind]
    heat = spots(output, TARGET + lesion) if lost else spots(output + lesion, TARGET)
    assert distance.flatten()[heat.argmax()] < radius + 2
    assert heat.max() > max(LEAST_FLAGGED, spots(output, TARGET).max())


def test_equal_images_rounding_and_a_zeroed_background_have_no_spots():
    noisy = (TRUTH + noise_like(TRUTH, 0.03)).abs()
    assert not spots(noisy, noisy).any()
    assert not spots(0 * noisy, 0 * noisy).any()
    assert spots(noisy * (1 + 1e-6), noisy).max() < 0.1
    assert spots(blurred(noisy, 0.7) * (TRUTH.abs() > 0.02), noisy).max() < LEAST_FLAGGED


def test_shapes_scales_and_masks():
    prediction, target = (image[:150, 1:].expand(2, 3, -1, -1) for image in (OUTPUTS["blurred"], TARGET))
    heat = spots(prediction, target)
    assert heat.shape == (2, 3, 150, 159)
    assert spots(1e-6 * prediction, 1e-6 * target).max() == pytest.approx(float(heat.max()), rel=1e-3)
    mask = torch.arange(159) < 80
    torch.testing.assert_close(spots(prediction, target, mask=mask), heat * mask)


def test_a_targets_noise_floor_does_not_make_dark_tissue_a_spot():
    truth = head(1, 160).abs()
    truth[:, 76:84, 76:84] = 0
    prediction, distance = truth + noise_like(truth, 0.01), FeatureDistance()
    assert distance.spots(prediction, (truth.square() + 0.1**2).sqrt()).max() < 7
