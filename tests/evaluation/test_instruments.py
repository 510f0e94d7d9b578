from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.linear_model import Ridge

from mrifeat import Selection, collect_patches
from mrifeat.adaptation.objective import contrastive_loss
from mrifeat.evaluation.controls import pixel_features, probe_hits
from mrifeat.evaluation.decoders import conv_decoder, patch_nrmse, pixel_pca, ridge_decoder
from mrifeat.evaluation.energies import energies
from mrifeat.evaluation.held_out import HeldOut
from mrifeat.evaluation.landscape import loss_landscape, roughness
from mrifeat.evaluation.recall import CHANGES, found_again, perturb
from mrifeat.patches.neighbours import nearest_of_others

from factories import images, relative_error


def unit(count, seed=0):
    return torch.nn.functional.normalize(torch.randn(count, 128, generator=torch.Generator().manual_seed(seed)))


def test_the_decoder_nears_pca_on_its_codes_and_learns_nothing_from_shuffled_ones():
    generator = torch.Generator().manual_seed(0)
    smooth = torch.nn.functional.interpolate(torch.rand(1100, 1, 4, 4, generator=generator), 90, mode="bilinear")[:, 0]
    fitted, scored = (smooth + 0.1 * torch.randn(smooth.shape, generator=generator)).split(1000)
    codes, queries, decoded = pixel_pca(fitted, scored)
    pca, mean = (patch_nrmse(guess, scored).mean() for guess in (decoded, fitted.mean(0)))
    assert patch_nrmse(conv_decoder(codes, fitted, queries, steps=150), scored).mean() < pca + 0.2 * (mean - pca)
    assert patch_nrmse(conv_decoder(codes.flip(0), fitted, queries, steps=50), scored).mean() > 0.99 * mean


def test_ridge_is_scikit_learns():
    features, magnitudes = unit(300), torch.rand(300, 3, 3, generator=torch.Generator().manual_seed(1))
    alpha = 0.01 * 250 * float(features[:250].var(0, correction=0).mean())
    expected = (
        Ridge(alpha).fit(features[:250].numpy(), magnitudes[:250].flatten(1).numpy()).predict(features[250:].numpy())
    )
    assert relative_error(ridge_decoder(features[:250], magnitudes[:250], features[250:]).flatten(1), expected) < 1e-4


@settings(max_examples=5)
@given(st.sampled_from([4, 300, 1100]), st.integers(2, 4))
def test_energies_are_means_over_pairs_from_different_subjects(count, n_subjects):
    features, subjects = unit(count), torch.arange(count) % n_subjects
    distances = torch.cdist(features.double(), features.double()).masked_fill(subjects[:, None] == subjects, torch.nan)
    expected = torch.stack([term.nanmean(1) for term in (-distances.log(), 1 / distances, distances**-2)], 1)
    torch.testing.assert_close(energies(features, subjects), expected, rtol=1e-4, atol=0)


def test_recall_is_one_for_the_same_features_and_zero_for_collapsed_ones():
    assert found_again(unit(50), unit(50)).all()
    assert found_again(unit(500), unit(500, 1)).float().mean() < 0.05
    assert not found_again(torch.ones(50, 1), torch.ones(50, 1)).any()


def test_perturbations_are_what_they_say(root):
    patches, _ = collect_patches(root / "multicoil_train" / "scan0.h5")
    clean = patches[:]
    changed = {name: perturb(patches, torch.arange(len(patches)), [name], np.random.default_rng(0)) for name in CHANGES}
    assert all(relative_error(images, clean) > 0.02 for images in changed.values())
    for name in ("phase", "smooth phase"):
        torch.testing.assert_close(changed[name].abs(), clean.abs())
    torch.testing.assert_close(changed["gain"].sgn(), clean.sgn())
    noise = (changed["noise"] - clean) / clean.abs().amax((1, 2), keepdim=True)
    assert noise.std() == pytest.approx(0.03, rel=0.02)
    inner = clean[:, 2:-2, 2:-2]
    matches = [(changed["shift"][:, r : r + 86, c : c + 86] == inner).all((1, 2)) for r in (0, 4) for c in (0, 4)]
    assert torch.stack(matches).any(0).all()


def test_the_landscape_is_centred_on_the_encoder_and_leaves_it_alone(encoder):
    first, before = images(4, 90), encoder.fingerprint()
    second = first.roll(3, 2)
    landscape = loss_landscape(encoder, first, second, points=3)
    expected = contrastive_loss(encoder.embed(first), encoder.embed(second), 0.07).mean()
    assert landscape[1, 1] == pytest.approx(float(expected), abs=0.02)
    assert len(landscape.unique()) == 9
    assert encoder.fingerprint() == before


def test_roughness():
    plane = torch.arange(5.0)[:, None] + 2 * torch.arange(5.0)
    assert roughness(plane) == 0
    assert roughness(plane + torch.arange(5) % 2) == 1


def test_the_linear_probe_never_sees_the_subject_that_it_scores():
    subjects = np.arange(200) // 10
    classes, rng = subjects % 2, np.random.default_rng(0)
    assert probe_hits(rng.standard_normal((200, 8)) + 4 * classes[:, None], classes, subjects).all()
    assert probe_hits(np.eye(20)[subjects], classes, subjects).mean() <= 0.5


def test_pixel_features_give_the_correlation_and_neighbours_are_of_others():
    patches, subjects = images(8, 90), torch.arange(8) // 2
    features = pixel_features(1e-9 * patches)
    np.testing.assert_allclose(features @ features.T, np.corrcoef(patches.abs().flatten(1)), atol=1e-4)
    assert (subjects[nearest_of_others(features, subjects, features, subjects)[1]] != subjects[:, None]).all()


@pytest.mark.parametrize(("names", "expected"), [(("T1", "T1", None, None), None), (("T1", "T2", None, None), 0.0)])
def test_scans_with_no_acquisition_are_no_class(root, names, expected):
    patches, _ = collect_patches(root / "multicoil_val", Selection(slices=1, patches_per_slice=6))
    origins = tuple(replace(origin, acquisition=name) for origin, name in zip(patches.origins, names, strict=True))
    bench = HeldOut(replace(patches, origins=origins), n_patches=24, device=torch.device("cpu"))
    found = bench.references(quick=True).metrics.get("neighbour_acquisition")
    assert (found and found.mean) == expected
