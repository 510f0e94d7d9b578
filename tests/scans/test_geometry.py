import nibabel
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from mrifeat import read_scan
from mrifeat.scans.geometry import Reorientation, on_grid

from factories import phantom, write_nifti

VOLUME = np.abs(phantom(20, (40, 36))).astype(np.float32)
AFFINE = np.array([[-1.0, 0.1, 0, 30], [-0.1, -1, 0, 12], [0, 0, 3, -7], [0, 0, 0, 1]])


@given(st.permutations(range(3)), st.lists(st.sampled_from([1, -1]), min_size=3, max_size=3), st.booleans())
def test_any_voxel_order_is_the_same_scan(tmp_path_factory, axes, signs, compressed):
    folder = tmp_path_factory.mktemp("orders")
    plain = write_nifti(folder / "a.nii", VOLUME, AFFINE)
    other = folder / ("b.nii.gz" if compressed else "b.nii")
    nibabel.save(nibabel.load(plain).as_reoriented(np.transpose([axes, signs])), other)
    first, second = read_scan(plain), read_scan(other)
    assert torch.equal(on_grid(second.images, second.affine, first.affine, first.images.shape), first.images)
    assert np.array_equal(second.standardised(), VOLUME[:: signs[2]])
    turn = Reorientation.upright(second.affine)
    assert turn(second.images)[0][turn.point(3, 5, second.images.shape)] == second.images[0, 3, 5]


def test_an_identity_or_a_missing_affine_is_no_geometry(tmp_path):
    nibabel.save(nibabel.Nifti1Image(VOLUME.T, None), tmp_path / "none.nii")
    for path in (tmp_path / "none.nii", write_nifti(tmp_path / "eye.nii", VOLUME, np.eye(4))):
        assert read_scan(path).affine is None


@pytest.mark.parametrize(
    ("change", "message"),
    [((0, 3, 0.5), "another grid"), ((1, 1, 1), "another grid"), ((1, 3, 99), "elsewhere"), ((1, 3, 2), "part")],
)
def test_another_grid_is_refused(change, message):
    grid = np.eye(4)
    grid[change[:2]] += change[2]
    with pytest.raises(ValueError, match=message):
        on_grid(torch.ones(4, 4, 4), np.eye(4), grid, (4, 4, 4))
