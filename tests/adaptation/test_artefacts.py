import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import mrifeat
from mrifeat.adaptation.artefacts import from_degraded, line_masks, with_artefacts
from mrifeat.adaptation.objective import max_degradation_loss
from mrifeat.adaptation.pooled_start import fit_pooled_head
from mrifeat.encoder.heads import PooledHead

from factories import head, images, relative_error


@given(st.integers(0, 99), st.sampled_from([2, 4, 8]))
def test_a_mask_keeps_its_centre_and_its_share(seed, acceleration):
    masks = line_masks(np.random.default_rng(seed), [acceleration] * 200, 320)
    assert masks[:, [-2, -1, 0, 1, 2]].all()
    assert masks.mean() == pytest.approx(1 / acceleration, rel=0.06)


@given(st.integers(0, 99), st.integers(-8, 4))
def test_damage_follows_the_seed_and_the_scale_and_leaves_the_anatomy(seed, exponent):
    patches = images(16, 90)
    first, second = (
        with_artefacts(scale * patches, np.random.default_rng(seed)) / scale for scale in (1, 10.0**exponent)
    )
    assert relative_error(second, first) < 1e-4
    assert 0.03 < relative_error(first, patches) < 0.4


def test_patches_are_cut_from_their_own_spoilt_slices(root):
    patches, _ = mrifeat.collect_patches(root / "multicoil_train")
    chosen = torch.tensor([71, 3, 40, 4])
    assert torch.equal(from_degraded(patches, patches.positions[chosen], lambda x, _: 2 * x, None), 2 * patches[chosen])


def test_each_samples_worst_view_is_the_one_that_counts():
    views = [torch.tensor([[1.0], [5.0]]), torch.tensor([[3.0], [2.0]])]
    assert max_degradation_loss(torch.clone, torch.clone, views, torch.zeros(2, 1)).tolist() == [9, 25]


def test_the_start_leaves_out_what_a_nuisance_changes():
    fitted, generator = PooledHead((64, 64, 128, 256, 512)), torch.Generator().manual_seed(0)
    pooled = torch.randn(1200, sum(fitted.sizes), generator=generator)
    changed = pooled + 3 * torch.randn(pooled.shape, generator=generator) * (torch.arange(pooled.shape[1]) < 400)

    def moved(nuisances):
        fit_pooled_head(fitted, pooled, nuisances)
        return relative_error(fitted(changed).detach(), fitted(pooled).detach())

    assert moved([changed]) < 0.3 * moved([])


def test_training_brings_damaged_patches_nearer_to_their_originals(weights):
    scans, unseen = head(8, 160, seed=1), mrifeat.collect_patches(head(4, 160))[0][:]
    recipe = mrifeat.Recipe(
        damage=True,
        views="plain",
        head="pooled",
        early_rate=1.0,
        batch_size=8,
        steps=25,
        patches_per_slice=4,
        learning_rate=1.5e-4,
    )
    degraded = with_artefacts(unseen, np.random.default_rng(0))
    start, trained = (mrifeat.adapt(scans, config=recipe, steps=steps, weights=weights) for steps in (0, None))
    wanted = start.embed(unseen)
    assert relative_error(trained.embed(degraded), wanted) < relative_error(start.embed(degraded), wanted)
