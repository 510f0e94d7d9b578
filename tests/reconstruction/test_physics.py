import numpy as np
import pytest
import sigpy.mri
import torch
from hypothesis import given
from hypothesis import strategies as st

from mrifeat import open_scan, to_kspace
from recon.masks import centre_lines, draw_mask, sampled_centre
from recon.physics import Sense
from recon.problem import make_problem
from recon.references import l1_wavelet, zero_filled

from factories import coil_maps, noise, phantom, relative_error, write_scan


def problem(coils, rows, columns):
    rng = np.random.default_rng(0)
    sense = Sense(torch.from_numpy(coil_maps(coils, (rows, columns)) + 0j), torch.from_numpy(rng.random(columns) < 0.5))
    return sense, torch.from_numpy(noise(rng, (rows, columns))), torch.from_numpy(noise(rng, (coils, rows, columns)))


@given(st.integers(1, 4), st.integers(2, 9), st.integers(2, 9))
def test_sense_is_adjoint_and_equals_sigpys(coils, rows, columns):
    sense, image, data = problem(coils, rows, columns)
    torch.testing.assert_close((sense.forward(image).conj() * data).sum(), (image.conj() * sense.adjoint(data)).sum())
    expected = sigpy.mri.linop.Sense(sense.maps.numpy(), weights=sense.mask.numpy().astype(float)) * image.numpy()
    np.testing.assert_allclose(to_kspace(sense.forward(image), (-2,)), expected, atol=1e-9)


@pytest.mark.parametrize(("coils", "columns"), [(1, 12), (3, 12), (3, 13)])
def test_conjugate_gradients_solve_the_normal_equations(coils, columns):
    sense, image, _ = problem(coils, 5, columns)
    right = sense.adjoint(sense.forward(image)) + 0.1 * image
    assert relative_error(sense.solve(right, 0 * image, torch.tensor(0.1), 20), image) < 1e-5


@pytest.mark.parametrize("kind", ["random", "equispaced"])
@pytest.mark.parametrize(("acceleration", "centre"), [(4, 29), (8, 15)])
def test_masks(kind, acceleration, centre):
    masks = torch.stack([draw_mask(368, kind, acceleration, np.random.default_rng(seed)) for seed in (0, *range(20))])
    assert masks.float().mean() == pytest.approx(1 / acceleration, rel=0.06)
    assert torch.equal(masks[0], masks[1])
    assert not (masks == masks[0]).all()
    assert min(map(sampled_centre, masks)) >= centre_lines(368, acceleration) == centre


@pytest.mark.parametrize("columns", [180, 183, 175])
def test_every_mask_holds_the_calibration_lines(columns):
    masks = [draw_mask(columns, "random", 4, np.random.default_rng(seed)) for seed in range(9)]
    assert min(map(sampled_centre, masks)) >= centre_lines(columns, 4)


def test_nothing_outside_the_mask_reaches_a_reconstruction(tmp_path):
    volume = phantom(1, (64, 188))
    file = open_scan(write_scan(tmp_path / "a.h5", volume, coils=6))
    (kspace,) = file.kspace()
    problem = make_problem(file, kspace, 4, 4).undersampled("random", 4, np.random.default_rng(0))
    assert problem.centre == 15
    degraded = make_problem(file, torch.where(problem.mask, kspace, 99 * kspace), 4, 4)
    torch.testing.assert_close((degraded.maps, degraded.data * problem.mask), (problem.maps, problem.measured))
    truth = problem.truth(rss=False)
    assert relative_error(truth.abs() * problem.scale, np.abs(volume[0])) < 0.02
    assert relative_error(l1_wavelet(problem), truth) < 0.8 * relative_error(zero_filled(problem), truth)
