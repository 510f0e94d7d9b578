"""Normalisation, hot pixels, empty slices and the background, with no argument given."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from mrifeat import FeatureDistance, PerceptualLoss, choose_weight

from factories import blurred, grain, head, value_and_gradient

TRUTH = head(3)
TARGET, PREDICTION = TRUTH + grain(TRUTH, 0.005), blurred(TRUTH, 1)
BODY = TRUTH.abs() > 0.02


@pytest.mark.parametrize("real", [False, True])
@pytest.mark.parametrize("height", [10, 100])
@pytest.mark.parametrize("where", [np.s_[0, 64, 64], np.s_[:, 64, 50:80], np.s_[:, 60:66, 60:66]])
def test_hot_pixels_vessels_and_fat_do_not_dim_it(make, real, height, where):
    loss = make()
    prediction, target = (image.abs() if real else image.clone() for image in (PREDICTION, TARGET))
    plain = float(loss(prediction, target))
    prediction[where] = target[where] = height
    assert loss(prediction, target) == pytest.approx(plain, rel=0.2)
    peaks = target.abs().amax((1, 2)) if height == 100 else target.abs().max()
    assert loss(prediction, target, data_range=peaks) == pytest.approx(plain, rel=0.2)


@given(st.floats(-6, 6), st.floats(-50, 50), st.booleans())
def test_any_gain_and_offset_of_both_changes_nothing(make, exponent, offset, with_range):
    prediction, target = (10**exponent * (image[:1].abs() + offset) for image in (PREDICTION, TARGET))
    data_range = float(target.max() if offset > 0 else target.max() - target.min()) if with_range else None
    expected = float(make()(PREDICTION[:1].abs(), TARGET[:1].abs()))
    assert make()(prediction, target, data_range) == pytest.approx(expected, rel=0.02)


def test_a_wrong_gain_or_offset_of_the_prediction_alone_counts(make):
    loss, target = make(), 2 * TRUTH.abs() - 1
    slight = loss(target + grain(target, 0.002), target)
    for wrong in (1.3 * target, target + 0.3, target - 0.3):
        assert loss(wrong, target) > 10 * slight


@pytest.mark.parametrize("real", [False, True])
@pytest.mark.parametrize("level", [0, 0.005])
@pytest.mark.parametrize("shape", [(4,), (1, 4), (1, 1, 4)])
def test_a_slice_with_no_tissue_adds_next_to_nothing(make, real, level, shape):
    empty = grain(TRUTH[:1], level, 1)
    pair = torch.cat([PREDICTION, 0.5 * empty + grain(empty, 0.002, 2)]), torch.cat([TARGET, empty])
    prediction, target = ((image.abs() if real else image).reshape(*shape, 128, 128) for image in pair)
    values, gradient = value_and_gradient(make(reduction="none"), prediction, target)
    assert values.flatten()[3] < 0.01 * values.flatten()[0]
    lengths = gradient.reshape(4, -1).norm(dim=1)
    assert lengths[3] < 0.1 * lengths[0]


def test_such_a_slice_leaves_the_chosen_weight_alone():
    loss, l1, empty = PerceptualLoss(), torch.nn.L1Loss(), grain(TRUTH[:1], 0.003)
    plain = choose_weight(loss, l1, [(PREDICTION, TARGET)])
    for slice_ in (empty, 0 * empty):
        batch = torch.cat([PREDICTION, 0.3 * empty + 1e-6]), torch.cat([TARGET, slice_])
        assert choose_weight(loss, l1, [batch]) == pytest.approx(plain, rel=0.25)


@pytest.mark.parametrize("level", [0, 0.005])
def test_anatomy_invented_in_an_empty_slice_counts(make, level):
    assert make()(TRUTH, grain(TRUTH, level)) > make()(PREDICTION, TARGET)


def test_slices_of_a_volume_share_a_scale_and_separate_images_do_not(make):
    loss, gains = make(reduction="none"), torch.tensor([1, 0.02, 1])[:, None, None]
    plain = loss(PREDICTION, TARGET)
    torch.testing.assert_close(loss(gains * PREDICTION, gains * TARGET), plain, rtol=1e-2, atol=0)
    assert loss((gains * PREDICTION)[None], (gains * TARGET)[None])[0, 1] < 0.05 * plain[1]


@pytest.mark.parametrize("real", [False, True])
def test_grain_in_the_background_or_its_absence_hardly_counts(make, real):
    def added(prediction, target):
        loss, (prediction, truth, target) = make(), (x.abs() if real else x for x in (prediction, TRUTH, target))
        return loss(prediction, target) - loss(truth, target)

    fresh = grain(TRUTH, 0.01, 1)
    assert added(TRUTH + fresh * ~BODY, TRUTH) < 0.2 * added(TRUTH + fresh * BODY, TRUTH)
    noisy = TRUTH + grain(TRUTH, 0.02)
    zeroed = added(noisy * BODY, noisy) - added(noisy, noisy)
    assert abs(zeroed) < 0.1 * added(blurred(TRUTH), noisy)


@pytest.mark.parametrize("real", [False, True])
def test_ghosts_and_ringing_outside_the_body_count(make, real):
    ringing = 0.1 * torch.sin(torch.arange(128) * 2 * torch.pi / 5)
    for artefact in (0.08 * TRUTH.roll(64, 2), ringing):
        damaged, grainy, target = (
            x.abs() if real else x for x in (TRUTH + artefact * ~BODY, TRUTH + grain(TRUTH, 0.01) * ~BODY, TRUTH)
        )
        assert make()(damaged, target) > 10 * make()(grainy, target)


@pytest.mark.parametrize(
    "data_range", [6e-4, 1e4, np.float32(-1), torch.tensor(torch.nan), torch.tensor([3, torch.inf, 3])]
)
def test_a_range_that_cannot_be_the_targets_is_refused(make, data_range):
    z_scored = (TARGET.abs() - TARGET.abs().mean()) / TARGET.abs().std()
    loss = make()
    loss(z_scored, z_scored, 3.0)
    with pytest.raises(ValueError, match=r"data_range.*own units"):
        loss(z_scored, z_scored, data_range)


def test_an_invalid_range_that_cannot_be_checked_gives_nan():
    values = torch.func.vmap(FeatureDistance())(PREDICTION, TARGET, torch.tensor([1, -1, torch.inf]))
    assert values.isnan().tolist() == [False, True, True]
