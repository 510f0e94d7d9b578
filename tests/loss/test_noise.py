"""The loss and the metric tell noise from anatomy."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from mrifeat import Encoder, FeatureDistance, PerceptualLoss, denoise

from factories import blurred, head, images, noise_like, relative_error, value_and_gradient

TRUTH = head(3)
LEVELS = [0.005, 0.02, 0.06]


def as_kind(images, kind):
    return images.abs() if kind == "magnitude" else images


@pytest.mark.parametrize("kind", ["complex", "magnitude"])
@pytest.mark.parametrize("level", LEVELS[1:])
@pytest.mark.parametrize("mode", ["dense", "patch"])
def test_the_loss_prefers_the_truth_to_a_copy_of_the_noisy_target(kind, level, mode, weights):
    loss, target = PerceptualLoss(mode=mode, weights=weights), as_kind(TRUTH + noise_like(TRUTH, level), kind)
    assert loss(as_kind(TRUTH, kind), target) < loss(target, target)


def test_minimising_the_loss_removes_noise():
    loss, target = PerceptualLoss(), TRUTH[:1] + noise_like(TRUTH[:1], 0.04)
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
def test_by_the_metric_the_truth_wins_and_noise_never_helps(kind, level, correlation):
    reference = as_kind(TRUTH + noise_like(TRUTH, level, 0, correlation), kind)
    fresh = noise_like(TRUTH, level, 1, correlation)

    def distance(images):
        return FeatureDistance()(as_kind(images, kind), reference)

    assert (distance(TRUTH) < distance(blurred(TRUTH) + fresh)).all()
    assert (distance(TRUTH) < distance(TRUTH + fresh)).all()
    assert distance(blurred(TRUTH)).mean() < distance(blurred(TRUTH) + fresh).mean()


@pytest.mark.parametrize("mode", ["dense", "patch"])
def test_the_metric_is_exactly_zero_for_equal_images(mode, weights):
    noisy = TRUTH[:1] + noise_like(TRUTH[:1], 0.03)
    for image in (noisy, noisy.abs(), noisy * (torch.arange(128) < 60), 0 * noisy):
        value, gradient = value_and_gradient(FeatureDistance(mode=mode, weights=weights), image, image)
        assert not value.any()
        assert not gradient.any()


def test_with_no_encoder_nothing_is_downloaded_or_drawn(monkeypatch):
    monkeypatch.setattr(Encoder, "pretrained", None)
    state = torch.get_rng_state()
    assert PerceptualLoss()(blurred(TRUTH), TRUTH) > 0
    assert torch.equal(state, torch.get_rng_state())


def _patterns():
    rng, waves = np.random.default_rng(0), torch.cos(2 * torch.pi * torch.arange(128) / torch.tensor([[3], [4], [7]]))
    mesh = blurred(torch.from_numpy(rng.standard_normal((128, 128))).float(), 1)
    return {
        "dots": -0.3 * torch.from_numpy(rng.random((128, 128)) < 0.003),
        "trabeculae": 0.1 * mesh / mesh.std(),
        "lines": 0.08 * waves[2].expand(128, -1),
        **{f"tags {number}": 0.2 * wave * wave[:, None] for number, wave in enumerate(waves)},
    }


@pytest.mark.parametrize("kind", ["complex", "magnitude"])
@pytest.mark.parametrize("level", [0, 0.005])
@pytest.mark.parametrize("name", _patterns())
def test_fine_structure_is_no_noise(kind, level, name):
    body = blurred((TRUTH[0].abs() > 0.1).float(), 0.7)
    pattern = _patterns()[name] * (body > 0.99)
    image = (0.7 * body + pattern).to(torch.complex64)
    kept = denoise(as_kind(image + noise_like(image, level), kind)).abs() - 0.7 * body
    assert (kept * pattern).sum() / pattern.square().sum() > 0.9


@pytest.mark.parametrize("kind", ["complex", "magnitude"])
@pytest.mark.parametrize("correlation", [0, 0.5])
def test_denoising_comes_closer_to_the_truth(kind, correlation):
    truth = head(2, coarseness=6)
    noisy, truth, body = (
        as_kind(truth + noise_like(truth, 0.04, 0, correlation), kind),
        as_kind(truth, kind),
        truth.abs() > 0.2,
    )
    assert relative_error(denoise(noisy)[body], truth[body]) < 0.8 * relative_error(noisy[body], truth[body])


@given(st.floats(-9, 6), st.floats(0, 6.3))
def test_denoising_keeps_the_units_and_the_phase(exponent, angle):
    noisy = images(1, (45, 50)) + noise_like(images(1, (45, 50)), 0.03)
    factor = 10**exponent * torch.tensor(1j * angle).exp()
    assert relative_error(denoise(factor * noisy) / factor, denoise(noisy)) < 1e-3
    assert (
        relative_error(denoise(10**exponent * (noisy.abs() - angle)) / 10**exponent + angle, denoise(noisy.abs()))
        < 1e-3
    )


def test_denoising_keeps_the_layout_and_the_type():
    noisy = images(3, 40) + noise_like(images(3, 40), 0.03)
    parts, magnitudes = torch.view_as_real(denoise(noisy)), denoise(noisy.abs())
    torch.testing.assert_close(denoise(torch.view_as_real(noisy)), parts)
    torch.testing.assert_close(
        denoise(torch.view_as_real(noisy).movedim(-1, 1), layout="channels"), parts.movedim(-1, 1)
    )
    torch.testing.assert_close(denoise(noisy.abs().movedim(0, -1), spatial_dims=3), magnitudes.movedim(0, -1))
    for given_type, returned in (("f8", "f8"), ("f2", "f2"), ("u2", "f4")):
        cleaned = denoise((1000 * noisy.abs()).numpy().astype(given_type))
        assert cleaned.dtype == returned
        assert relative_error(cleaned.astype(float), 1000 * magnitudes) < 5e-3
    assert not denoise(torch.zeros(32, 32)).any()


@pytest.mark.parametrize("kind", ["complex", "magnitude"])
def test_targets_can_be_cleaned_once(kind):
    target, prediction = as_kind(TRUTH + noise_like(TRUTH, 0.03), kind), as_kind(blurred(TRUTH, 1), kind)
    plain = PerceptualLoss(denoise=False, data_range=1)
    assert plain(target, target) == 0
    assert plain(prediction, denoise(target)) == pytest.approx(float(PerceptualLoss()(prediction, target, 1)), rel=0.02)


def test_the_metric_prefers_a_readable_noisy_image_to_a_smear_or_a_blank():
    target = 0.35 * TRUTH.abs()
    target[:, 50:56, 50:58] = 1
    noisy, smeared, blank = (
        FeatureDistance()(prediction, target)
        for prediction in (target + noise_like(target, 0.04), blurred(target, 8), 0 * target)
    )
    assert ((noisy < smeared) & (smeared < blank)).all()
