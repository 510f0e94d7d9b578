import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from mrifeat import Origin, PatchSet
from mrifeat.adaptation import views
from mrifeat.adaptation.views import Views

from factories import images, relative_error


def patch_set(slices, origins):
    positions = torch.tensor([[1, 0, 10]] * 32)
    return PatchSet(slices.flatten(), torch.tensor([slices.shape[1:]] * len(slices)), origins, positions)


@pytest.fixture
def unvaried(monkeypatch):
    for name in ("_ROTATION", "_ZOOM", "_WARP", "_SHIFT", "_BIAS", "_GAMMA"):
        monkeypatch.setattr(views, name, 0.0)


@pytest.mark.usefixtures("unvaried")
@pytest.mark.parametrize(
    ("files", "expected"), [(["a"] * 4, {0, 1, 2}), (["b", "a", "a", "a"], {1, 2}), (["tensor"] * 4, {1})]
)
def test_a_view_is_of_the_same_place_in_its_own_or_an_adjacent_slice(files, expected):
    patches = patch_set(images(4, (100, 120)), tuple(Origin("s", file, index) for index, file in enumerate(files)))
    candidates = patches.crop(torch.tensor([[number, 0, 10] for number in range(4)]))
    candidates = candidates / candidates.abs().amax((1, 2), keepdim=True)
    errors = np.array(
        [
            [relative_error(view, candidate) for candidate in candidates]
            for view in Views(patches)(patches.positions, np.random.default_rng(0))
        ]
    )
    assert errors.min(1).max() < 1e-3
    assert set(errors.argmin(1)) == expected


@given(st.integers(0, 99), st.integers(-8, 4))
def test_views_follow_the_seed_at_any_scale_and_keep_the_centre(seed, exponent):
    slices = torch.zeros(2, 100, 120, dtype=torch.complex64)
    slices[1, 42:48, 52:58] = 1j
    origins = Origin("s", "a", 0), Origin("s", "b", 0)
    first, second = (
        Views(scaled := patch_set(scale * slices, origins))(scaled.positions, np.random.default_rng(seed))
        for scale in (1, 10.0**exponent)
    )
    assert relative_error(second, first) < 0.01
    power = first.abs().square()
    assert (power[:, 20:70, 20:70].sum((1, 2)) > 0.99 * power.sum((1, 2))).all()
    assert power[:, 35:55, 35:55].sum() > 0.9 * power.sum()
    assert relative_error(first[0], first[1]) > 0.05
