"""The loss and the metric tell grain from anatomy."""

import pytest
import torch

import mrifeat
from mrifeat import Encoder, FeatureDistance, PerceptualLoss
from mrifeat.encoder.shipped import shipped_filter
from mrifeat.images.frame import frame_of

from factories import blurred, grain, head, images, relative_error, value_and_gradient

TRUTH = head(3)
LEVELS = [0.005, 0.02, 0.06]


def as_kind(images, kind):
    return images.abs() if kind == "magnitude" else images


@pytest.mark.parametrize("kind", ["complex", "magnitude"])
@pytest.mark.parametrize("level", LEVELS[1:])
@pytest.mark.parametrize("mode", ["dense", "patch"])
def test_the_loss_prefers_the_truth_to_a_copy_of_the_noisy_target(kind, level, mode, weights):
    loss, target = PerceptualLoss(mode=mode, weights=weights), as_kind(TRUTH + grain(TRUTH, level), kind)
    assert loss(as_kind(TRUTH, kind), target) < loss(target, target)


def test_minimising_the_loss_removes_noise():
    loss, target = PerceptualLoss(), TRUTH[:1] + grain(TRUTH[:1], 0.04)
    image = target.clone().requires_grad_()
    optimizer = torch.optim.Adam([image], 0.003)
    for _ in range(30):
        optimizer.zero_grad()
        loss(image, target).backward()
        optimizer.step()
    body = TRUTH[:1].abs() > 0.2
    assert relative_error(image.detach()[body], TRUTH[:1][body]) < 0.95 * relative_error(target[body], TRUTH[:1][body])


@pytest.mark.parametrize("kind", ["complex", "magnitude"])
def test_a_clean_target_is_left_alone(kind):
    loss, target = PerceptualLoss(), as_kind(TRUTH, kind)
    assert loss(target, target) < 0.01 * loss(blurred(target, 1), target)


@pytest.mark.parametrize("kind", ["complex", "magnitude"])
@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize("correlation", [0, 0.6])
def test_by_the_metric_the_truth_wins_and_grain_never_helps(kind, level, correlation):
    reference = as_kind(TRUTH + grain(TRUTH, level, 0, correlation), kind)
    fresh = grain(TRUTH, level, 1, correlation)

    def distance(images):
        return FeatureDistance()(as_kind(images, kind), reference)

    assert (distance(TRUTH) < distance(blurred(TRUTH) + fresh)).all()
    assert (distance(TRUTH) < distance(TRUTH + fresh)).all()
    assert distance(blurred(TRUTH)).mean() < distance(blurred(TRUTH) + fresh).mean()


@pytest.mark.parametrize("mode", ["dense", "patch"])
def test_the_metric_is_exactly_zero_for_equal_images(mode, weights):
    noisy = TRUTH[:1] + grain(TRUTH[:1], 0.03)
    for image in (noisy, noisy.abs(), noisy * (torch.arange(128) < 60), 0 * noisy):
        value, gradient = value_and_gradient(FeatureDistance(mode=mode, weights=weights), image, image)
        assert not value.any()
        assert not gradient.any()


def learnt(slices, weights, steps=60):
    recipe = mrifeat.Recipe(steps=0, grain_steps=steps, head="mlp")
    return mrifeat.adapt(slices, config=recipe, weights=weights, device="cpu")


@pytest.mark.parametrize("kind", ["complex", "magnitude"])
@pytest.mark.parametrize(("level", "correlation"), [(0, 0), (0.01, 0), (0.04, 0), (0.03, 0.6)])
def test_adapt_finds_the_noise_level(weights, kind, level, correlation):
    slices = as_kind(head(3, coarseness=8) + grain(TRUTH, level, 0, correlation), kind)
    found = learnt(1e-4 * slices, weights, steps=1).grain.level
    assert found == pytest.approx(level / float(slices.abs().max()), rel=0.3, abs=0.007)


def test_adapting_helps_on_its_own_grain_and_is_stored(weights, tmp_path):
    scans = head(6, seed=1, coarseness=6)
    encoder = learnt((scans + grain(scans, 0.04, 1, 0.8)).abs(), weights)
    encoder.save(tmp_path / "encoder")
    unseen = head(3, coarseness=6)
    truth, target = unseen.abs(), (unseen + grain(unseen, 0.04, 0, 0.8)).abs()
    adapted = PerceptualLoss(encoder)(truth, target)
    assert adapted < 0.9 * PerceptualLoss()(truth, target)
    assert PerceptualLoss(tmp_path / "encoder")(truth, target) == adapted
    assert Encoder.load(tmp_path / "encoder").grain.level == encoder.grain.level
    for level in (0.002, 0.1):  # it is safe on cleaner and on noisier scans
        target = (unseen + grain(unseen, level)).abs()
        assert PerceptualLoss(encoder)(truth, target) < 1.2 * PerceptualLoss()(truth, target) + 1e-3


def test_with_no_encoder_nothing_is_downloaded_or_drawn(monkeypatch):
    monkeypatch.setattr(Encoder, "pretrained", None)
    state = torch.get_rng_state()
    assert PerceptualLoss()(blurred(TRUTH), TRUTH) > 0
    assert torch.equal(state, torch.get_rng_state())


def test_a_real_image_is_filtered_as_a_complex_one_with_nothing_in_quadrature():
    real = (images(2, (50, 64)).abs() + 0.05 * torch.randn(2, 50, 64, generator=torch.Generator().manual_seed(0)))[
        :, None
    ]
    body, both = frame_of(real).body, torch.cat([real, torch.zeros_like(real)], 1)
    (alone, _), (padded, _) = (shipped_filter()(own, body) for own in (real, both))
    torch.testing.assert_close(alone, padded[:, :1])
    assert not torch.allclose(alone, real, atol=0.01)
