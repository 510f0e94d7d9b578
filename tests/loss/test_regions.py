"""Masks and volumes."""

import pytest
import torch

from mrifeat import FeatureDistance, PerceptualLoss

from factories import blurred, head, images, noise_like, relative_error, value_and_gradient

TARGET = images(2, 64)[:, None]
PREDICTION = blurred(TARGET)
MASK = torch.zeros(64, 64, dtype=torch.bool)
MASK[10:41, 21:50] = True
VOLUME = (head(1, 48) * torch.linspace(0.9, 1.1, 12)[:, None, None])[None, None, :, :, 4:44]


def test_only_the_masks_region_counts_and_gets_gradient(make):
    value, gradient = value_and_gradient(make(), PREDICTION, TARGET, mask=MASK)
    assert gradient[..., MASK].all()
    assert not gradient[..., ~MASK].any()
    assert make()(torch.where(MASK, PREDICTION, torch.nan), TARGET, mask=MASK) == value
    assert value == pytest.approx(float(make()(PREDICTION, TARGET) * MASK.float().mean()), rel=0.5)
    assert make()(PREDICTION, TARGET.where(MASK, torch.nan), mask=MASK).isfinite()


@pytest.mark.parametrize("side", [1, 2, 8, 32])
def test_a_mask_never_amplifies(side):
    mask = torch.zeros(64, 64)
    mask[20 : 20 + side, 20 : 20 + side] = 1
    whole, masked = (value_and_gradient(PerceptualLoss(), PREDICTION, TARGET, mask=region) for region in (None, mask))
    assert masked[0] < whole[0]
    assert masked[1].abs().max() < 1.2 * whole[1].abs().max()


def test_full_empty_and_weighted_masks(make):
    loss = make()
    assert loss(PREDICTION, TARGET, mask=torch.ones(64)) == pytest.approx(float(loss(PREDICTION, TARGET)), rel=1e-5)
    value, gradient = value_and_gradient(loss, PREDICTION, TARGET, mask=torch.zeros(64, 64))
    assert value == 0
    assert not gradient.any()
    weights = torch.where(torch.arange(64) < 32, 1, 0.1)
    ratio = (
        value_and_gradient(loss, PREDICTION, TARGET, mask=weights)[1].abs()
        / value_and_gradient(loss, PREDICTION, TARGET)[1].abs()
    )
    assert ratio[..., 40:].median() / ratio[..., :24].median() == pytest.approx(0.1, rel=0.5)


def test_masks_broadcast_over_leading_axes_in_every_layout(make):
    each = torch.stack([MASK, MASK.T])
    alone = torch.stack([make()(*pair, 1, mask) for *pair, mask in zip(PREDICTION, TARGET, each, strict=True)])
    for mask in (each, each[:, None], each.numpy().astype("u1")):
        torch.testing.assert_close(make(reduction="none")(PREDICTION, TARGET, 1, mask)[:, 0], alone)
    channels = [torch.view_as_real(image[:, 0]).movedim(-1, 1) for image in (PREDICTION, TARGET)]
    torch.testing.assert_close(make(reduction="none", layout="channels")(*channels, 1, each[:, None]), alone)
    with pytest.raises(ValueError, match=r"mask of bool \(64, 60\)"):
        make()(PREDICTION, TARGET, mask=MASK[:, :60])


@pytest.mark.parametrize("real", [False, True])
@pytest.mark.parametrize("depth", [1, 2, 3, 12])
def test_slices_first_or_last_and_thin_slabs(make, real, depth):
    loss, target = make(spatial_dims=3), (VOLUME.abs() if real else VOLUME)[:, :, :depth]
    value, gradient = value_and_gradient(loss, blurred(target), target)
    last = value_and_gradient(loss, blurred(target).movedim(2, -1), target.movedim(2, -1))
    assert value > 0
    torch.testing.assert_close((value, gradient.movedim(2, -1)), last)


def test_flicker_between_slices_counts_only_in_3d(make):
    signs = torch.tensor([1.0, -1.0]).repeat(6)[:, None, None]
    flickering, steady = VOLUME * (1 + 0.1 * signs), [1.1 * VOLUME, 0.9 * VOLUME]
    ratios = [
        make(spatial_dims=n)(flickering, VOLUME) / (sum(make(spatial_dims=n)(volume, VOLUME) for volume in steady) / 2)
        for n in (2, 3)
    ]
    assert ratios[0] == pytest.approx(1, abs=0.1)
    assert ratios[1] > 1.2


def test_volumes_are_independent_and_take_masks_channels_and_maps(make):
    loss, target = make(spatial_dims=3, reduction="none"), torch.cat([VOLUME, 50 * VOLUME.flip(3)])
    prediction, mask = blurred(target), torch.arange(12)[:, None, None] < 6
    ranges = torch.tensor([1, 50])
    values, gradient = value_and_gradient(loss, prediction, target, ranges, mask=mask)
    torch.testing.assert_close(values[1], loss(prediction[1], target[1], 50, mask=mask))
    assert gradient[:, :, :6].any()
    assert not gradient[:, :, 6:].any()
    channels = [torch.view_as_real(image[:, 0]).movedim(-1, 1) for image in (prediction, target)]
    torch.testing.assert_close(make(spatial_dims=3, layout="channels")(*channels, ranges, mask), values.mean())
    heat = loss.map(prediction.movedim(2, -1), target.movedim(2, -1))
    assert heat.shape == (2, 1, 48, 40, 12)
    torch.testing.assert_close(heat.mean((2, 3, 4)), loss(prediction, target), rtol=0.05, atol=0)


def test_a_sampled_share_follows_its_seed_and_averages_to_the_whole():
    def calls(loss, count):
        return torch.stack([loss(VOLUME + noise_like(VOLUME, 0.05), VOLUME).mean() for _ in range(count)])

    first, again, other = (calls(PerceptualLoss(spatial_dims=3, slice_share=0.25, seed=seed), 8) for seed in (0, 0, 1))
    assert torch.equal(first, again)
    assert first[0] != other[0]
    assert len(first.unique()) > 3
    assert first.mean() == pytest.approx(float(calls(PerceptualLoss(spatial_dims=3), 1)), rel=0.05)
    assert len(calls(FeatureDistance(spatial_dims=3, slice_share=0.25), 2).unique()) == 1


def test_chunks_of_a_volume_give_the_same_value_and_gradient(make):
    whole, chunked = (
        value_and_gradient(make(spatial_dims=3, chunk_size=n), blurred(VOLUME), VOLUME) for n in (None, 5)
    )
    assert max(map(relative_error, chunked, whole, strict=True)) < 5e-3


@pytest.mark.parametrize(
    ("settings", "shape", "message"),
    [
        ({"layout": "channels"}, (3, 2, 2, 40, 40), "axis 1 or 2"),
        ({}, (1, 1, 40, 40, 8), "spatial_dims=3"),
        ({}, (1, 1, 64, 64, 40), "spatial_dims=3"),
        ({}, (40, 48, 8), "last axis"),
        ({"spatial_dims": 3}, (1, 2, 8, 40, 40), "layout='channels'"),
        ({"spatial_dims": 3}, (1, 8, 40, 40, 2), "view_as_complex"),
        ({"spatial_dims": 3}, (40, 40), "D, H, W"),
    ],
)
def test_ambiguous_axes_are_refused(make, settings, shape, message):
    with pytest.raises(ValueError, match=message):
        make(**settings)(torch.ones(shape), torch.ones(shape))
