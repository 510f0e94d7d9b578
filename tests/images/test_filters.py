import numpy as np
import torch
from hypothesis import example, given
from hypothesis import strategies as st
from scipy import ndimage

from mrifeat import smooth_phase
from mrifeat.images.filters import blur

from factories import images


@given(st.integers(1, 400), st.integers(1, 400), st.sampled_from([1.5, 6.0, 8.0]))
@example(161, 340, 6.0)
def test_blur_is_a_gaussian_that_ignores_what_lies_outside(height, width, sigma):
    def smooth(array):
        return ndimage.gaussian_filter(array, sigma, mode="constant", radius=int(4 * sigma) - 1)

    image = np.random.default_rng(0).random((height, width))
    np.testing.assert_allclose(blur(torch.from_numpy(image), sigma), smooth(image) / smooth(0 * image + 1), atol=1e-9)


def test_smooth_phase_follows_a_ramp():
    ramp = torch.exp(1j * torch.linspace(0, 3, 96))
    found = smooth_phase(images(1, 96)[0].abs() * ramp)
    assert (found / ramp).angle()[30:66, 30:66].abs().max() < 0.1
    torch.testing.assert_close(found.abs(), torch.ones(96, 96))
