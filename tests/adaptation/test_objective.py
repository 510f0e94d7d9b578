import math

import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from mrifeat import Encoder
from mrifeat.adaptation.augment import draw_blends, gain_and_phase
from mrifeat.adaptation.objective import contrastive_loss, cutmix, fit_readout, layout_loss, max_task_loss, task_loss
from mrifeat.encoder.model import Architecture

TAU = 0.07
seeds, batches = st.integers(0, 999), st.integers(2, 6)


def unit(rng, count):
    return torch.nn.functional.normalize(torch.from_numpy(rng.standard_normal((count, 5))))


def slow(query, keys, positive):
    terms = [math.exp(float(query @ key) / TAU) for key in keys]
    return -math.log(terms[positive] / sum(terms))


@given(seeds, batches)
def test_equation_1(seed, batch):
    rng = np.random.default_rng(seed)
    student, anchor = unit(rng, batch), unit(rng, batch)
    expected = [slow(student[i], anchor, i) for i in range(batch)]
    np.testing.assert_allclose(contrastive_loss(student, anchor, TAU), expected, atol=1e-9)


@given(seeds, batches, st.sampled_from([0.2, 1.0, 5.0]))
def test_equation_2_pastes_another_patch_and_reports_the_true_share(seed, batch, alpha):
    images = torch.arange(batch).view(-1, 1, 1, 1).expand(-1, 2, 30, 30)
    for partner, box, share in zip(*draw_blends(np.random.default_rng(seed), 3, images, alpha), strict=True):
        for i, blended in enumerate(cutmix(images, partner, box)):
            assert partner[i] != i
            assert ((blended == i) | (blended == partner[i])).all()
            assert math.isclose((blended == i).double().mean(), share[i], abs_tol=1e-6)
            assert share[i] >= 0.5


@given(seeds, batches)
def test_equation_3(seed, batch):
    rng = np.random.default_rng(seed)
    blended, clean, share, partner = unit(rng, batch), unit(rng, batch), rng.random(batch), torch.arange(batch).roll(1)
    expected = [
        share[i] * slow(blended[i], clean, i) + (1 - share[i]) * slow(blended[i], clean, partner[i])
        for i in range(batch)
    ]
    np.testing.assert_allclose(task_loss(blended, clean, partner, torch.from_numpy(share), TAU), expected, atol=1e-9)


def test_the_worst_blend_alone_gives_the_gradient_of_the_full_maximum():
    rng = np.random.default_rng(0)
    encoder = Encoder(Architecture(stem="random", head="mlp")).double()
    images = torch.from_numpy(rng.standard_normal((5, 2, 32, 32)))
    blends, clean = draw_blends(rng, 4, images, 1.0), encoder(images)
    every = torch.stack(
        [
            task_loss(encoder(cutmix(images, j, box)), clean, j, share, TAU)
            for j, box, share in zip(*blends, strict=True)
        ]
    )
    assert len(every.argmax(0).unique()) > 1
    fast, full = max_task_loss(encoder, encoder, images, clean, blends, TAU), every.amax(0)
    torch.testing.assert_close(fast, full)
    gradients = [
        torch.autograd.grad(loss.mean(), list(encoder.parameters()), retain_graph=True) for loss in (fast, full)
    ]
    torch.testing.assert_close(*gradients, atol=1e-10, rtol=1e-7)


def test_gain_and_phase_are_one_factor_for_each_patch():
    channels = torch.randn(200, 2, 4, 4, generator=torch.Generator().manual_seed(0)).double()
    changed = gain_and_phase(channels, np.random.default_rng(0), gain=0.1, phase=180)
    factor = torch.complex(*changed.unbind(1)) / torch.complex(*channels.unbind(1))
    torch.testing.assert_close(factor, factor[:, :1, :1].expand_as(factor))
    assert 0.9 <= factor.abs().min() < 0.92 < 1.08 < factor.abs().max() <= 1.1
    assert factor.sgn().mean().abs() < 0.2


def test_the_layout_term_is_the_relative_error_of_the_best_linear_readout():
    rng = np.random.default_rng(0)
    features = unit(rng, 200)
    pixels = features @ torch.from_numpy(rng.standard_normal((5, 9))) + 3
    readout = fit_readout(features, pixels)
    assert layout_loss(features, pixels, readout).max() < 1e-3
    np.testing.assert_allclose(layout_loss(features, 2 * pixels, readout), 0.5, atol=1e-3)
