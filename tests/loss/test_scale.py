"""The range: stated or not, on whole slices, volumes and crops."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from mrifeat import FeatureDistance, PerceptualLoss

from factories import blurred, head, images, noise_like, value_and_gradient

TRUTH = head(3)
TARGET, PREDICTION = TRUTH + noise_like(TRUTH, 0.005), blurred(TRUTH, 1)
REAL = PREDICTION.abs(), TARGET.abs()


@pytest.mark.parametrize("real", [False, True])
@pytest.mark.parametrize("height", [10, 100])
@pytest.mark.parametrize("where", [np.s_[0, 64, 64], np.s_[:, 64, 50:80], np.s_[:, 60:66, 60:66]])
def test_hot_pixels_vessels_and_fat_do_not_dim_it(make, real, height, where):
    loss = make()
    prediction, target = (image.abs() if real else image.clone() for image in (PREDICTION, TARGET))
    plain = float(loss(prediction, target))
    prediction[where] = target[where] = height
    assert loss(prediction, target) == pytest.approx(plain, rel=0.2)


@given(st.floats(-6, 6), st.floats(-50, 50), st.booleans())
def test_any_gain_and_offset_of_both_changes_nothing(make, exponent, offset, with_range):
    prediction, target = (10**exponent * (image[:1] + offset) for image in REAL)
    data_range = (10**exponent * offset, 10**exponent * (offset + 1)) if with_range else None
    expected = float(make()(*(image[:1] for image in REAL), 1 if with_range else None))
    assert make()(prediction, target, data_range) == pytest.approx(expected, rel=0.02)


def test_a_wrong_gain_or_offset_of_the_prediction_alone_counts(make):
    loss, target = make(), 2 * TRUTH.abs() - 1
    slight = loss(target + noise_like(target, 0.002), target)
    for wrong in (1.3 * target, target + 0.3, target - 0.3):
        assert loss(wrong, target) > 10 * slight


def test_every_way_to_state_a_range_agrees(make):
    expected, signed = make()(*REAL, 1.0), [2 * image - 1 for image in REAL]
    for value in (
        make(data_range=1)(*REAL),
        make(data_range=[0, 1])(*REAL),
        make(data_range=7)(*REAL, data_range=np.float32(1)),
        make(data_range=(-1, 1))(*signed),
        make()(*signed, (-torch.ones(3), np.ones(3))),
        make()(*REAL, torch.ones(3, 1, 1)),
    ):
        assert value == pytest.approx(float(expected), rel=1e-3)
    assert make(data_range=(-1, 1))(PREDICTION, TARGET) == make(data_range=1)(PREDICTION, TARGET)


@pytest.mark.parametrize("shape", [(3,), (3, 1), (1, 3), (3, 3), (3, 1, 1), (1, 3, 1, 1), (3, 1, 1, 1)])
def test_a_range_for_each_item_or_channel(make, shape):
    ranges = torch.linspace(1, 40, int(np.prod(shape))).view(shape)
    gains = ranges if len(shape) > 2 else ranges.view(*shape, *[1] * (4 - len(shape)))
    prediction, target = (image[0, 32:96, 32:96].expand(3, 3, -1, -1) for image in REAL)
    loss = make(reduction="none")
    expected = loss(prediction, target, 1.0)
    torch.testing.assert_close(loss(gains * prediction, gains * target, ranges), expected, rtol=1e-3, atol=0)


def test_a_stated_range_is_obeyed_however_faint_the_target():
    values = [float(PerceptualLoss()(*REAL, data_range)) for data_range in (0.01, 1, 10, 1e4)]
    assert values == sorted(values, reverse=True)
    assert values[2] < values[1] / 20


def test_an_error_counts_alike_in_background_dark_and_bright_tissue():
    tissue, error = images(1, 128).abs()[0, 32:96, 32:96], noise_like(torch.zeros(64, 64), 0.01)
    targets = torch.tensor([0, 0.05, 0.3, 0.9])[:, None, None] + 0.05 * tissue
    lengths = value_and_gradient(PerceptualLoss(), targets + error, targets)[1].flatten(1).norm(dim=1)
    assert lengths.max() < 1.5 * lengths.min()


@pytest.mark.parametrize("data_range", [None, 1.0])
@pytest.mark.parametrize("real", [False, True])
@pytest.mark.parametrize("shape", [(5,), (1, 5), (5, 1)])
def test_empty_crops_take_next_to_none_of_the_gradient(data_range, real, shape):
    floor = (0.012 + noise_like(TRUTH[:1], 0.002)) * (torch.arange(128) > 50)
    target = torch.cat([TARGET, floor, 0 * floor])
    prediction = blurred(target, 1) + noise_like(target, 0.001, 1)
    pair = [(image.abs() if real else image).reshape(*shape, 128, 128) for image in (prediction, target)]
    power = value_and_gradient(PerceptualLoss(), *pair, data_range)[1].reshape(5, -1).abs().square().sum(1)
    assert power[3:].sum() < 0.05 * power.sum()  # L1 gives them 40%


@pytest.mark.parametrize("period", [4, 8, 12])
def test_erased_tags_count(make, period):
    lines = torch.cos(torch.pi * torch.arange(128) / period).square()
    target = REAL[1] * lines * lines[:, None]
    assert make()(blurred(target, period / 2), target) > make()(*REAL)


def test_another_subject_counts_at_a_low_snr_too(make):
    other, target = (head(3, seed=seed, coarseness=6).abs() for seed in (1, 2))
    clear, noisy = (make()(other.mT, target + noise_like(target, level), 1.0) for level in (0.02, 0.3))
    assert noisy > clear / 2


@pytest.mark.parametrize("level", [0, 0.005])
def test_anatomy_invented_in_an_empty_slice_counts(make, level):
    assert make()(TRUTH, noise_like(TRUTH, level), 1.0) > make()(PREDICTION, TARGET, 1.0)
    assert FeatureDistance()(TRUTH, noise_like(TRUTH, level)).min() > FeatureDistance()(PREDICTION, TARGET).max()


def test_a_batch_with_no_range_at_all_is_left_to_the_pixel_loss():
    for data_range in (None, 0.0, torch.zeros(3)):
        value, gradient = value_and_gradient(PerceptualLoss(), 1e-6 * TRUTH, 0 * TRUTH, data_range)
        assert value == 0
        assert not gradient.any()


def test_the_loss_shares_a_range_across_the_batch_and_the_metric_across_a_volume():
    gains = torch.tensor([1, 0.02, 1])[:, None, None]
    loss, metric, dimmed = PerceptualLoss(reduction="none"), FeatureDistance(), (gains * PREDICTION, gains * TARGET)
    assert loss(*dimmed)[1] < 0.01 * loss(PREDICTION, TARGET)[1]
    torch.testing.assert_close(metric(*dimmed), metric(PREDICTION, TARGET), rtol=1e-2, atol=0)
    assert metric(*(image[None] for image in dimmed))[0, 1] < 0.05 * metric(PREDICTION, TARGET)[1]


@pytest.mark.parametrize(
    "data_range", [np.float32(-1), (1, 0), (0, 1, 2), torch.tensor(torch.nan), torch.tensor([3, torch.inf, 3])]
)
def test_a_range_that_is_none_is_refused(make, data_range):
    for attempt in (lambda: make()(*REAL, data_range), lambda: make(data_range=data_range)):
        with pytest.raises(ValueError, match=r"data_range.*own units"):
            attempt()


def test_a_list_beside_two_images_is_ambiguous(make):
    with pytest.raises(ValueError, match="a tuple for"):
        make()(PREDICTION[:2], TARGET[:2], [0.9, 1.1])


def test_an_invalid_range_that_cannot_be_checked_gives_nan():
    values = torch.func.vmap(FeatureDistance())(PREDICTION, TARGET, torch.tensor([1, -1, torch.inf]))
    assert values.isnan().tolist() == [False, True, True]
