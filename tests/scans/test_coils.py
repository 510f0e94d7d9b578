import numpy as np
import pytest
import torch

from mrifeat import compress_coils, open_scan, read_scan, to_image
from recon.applying import problems_of
from recon.settings import Settings

from factories import coil_maps, fft, head, noise, phantom, relative_error, write_h5


def coil_images(kind, level):
    """Eight coils' images of tissue that folds over, touches the border, or lies well inside."""
    image = head(size=160)[0].numpy() if kind == "inside" else phantom(1, (160, 160))[0]
    coils = image * coil_maps(8, image.shape)
    if kind == "folded":
        coils = coils[..., 20:140] + np.pad(coils[..., 140:], [(0, 0), (0, 0), (0, 100)])
    elif kind == "border":
        coils = coils[:, 30:130, 30:130]
    return coils, coils + level * noise(np.random.default_rng(0), coils.shape)


@pytest.mark.parametrize("kind", ["folded", "border"])
def test_no_tissue_is_lost_where_a_pixel_has_two_sensitivities(tmp_path, kind):
    _, coils = coil_images(kind, 0.002)
    path = write_h5(tmp_path / "a.h5", kspace=fft(coils[None]).astype(np.complex64))
    (problem,) = problems_of(open_scan(path), Settings())
    level = np.linalg.norm(coils, axis=0)
    for image in (read_scan(path).images[0], problem.truth(rss=False) * problem.scale):
        assert np.abs(image.abs().numpy() / level - 1)[level > 0.15 * level.max()].max() < 0.03
    through_maps = (problem.maps.conj() * to_image(problem.data, (-1,))).sum(0) * problem.scale
    assert relative_error(through_maps.abs(), level) < 0.03


def test_elsewhere_the_noise_stays_below_the_root_sum_of_squares(tmp_path):
    clean, coils = coil_images("inside", 0.02)
    (image,) = read_scan(write_h5(tmp_path / "a.h5", kspace=fft(coils[None]).astype(np.complex64))).images
    air = np.abs(clean).sum(0) < 1e-6
    assert image.abs().numpy()[air].mean() < 0.4 * np.linalg.norm(coils, axis=0)[air].mean()


def test_compression_uses_the_whole_width_that_it_is_given():
    kspace = torch.zeros((2, 64, 64), dtype=torch.complex64)
    kspace[0, 32, 32], kspace[1, 10, 10] = 1, 5
    assert [float(compress_coils(kspace, 1, width=width).abs().max()) for width in (24, 64)] == [1, 5]
