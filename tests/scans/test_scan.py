import h5py
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import mrifeat
from mrifeat import classify_sampling, read_scan, to_image, to_kspace
from mrifeat.scans import scan

from factories import fft, phantom, write_scan

KSPACE = torch.from_numpy(fft(phantom(1, (128, 128)))).to(torch.complex64)
COLUMNS = torch.arange(128) - 64


@given(st.integers(2, 8), st.integers(-10, 6))
def test_rounding_noise_does_not_fill_the_gaps(step, exponent):
    kspace = 10.0**exponent * KSPACE
    undersampled = kspace * ((COLUMNS % step == 0) | (COLUMNS.abs() < 6))
    assert classify_sampling(to_kspace(to_image(undersampled))) == "undersampled"
    assert classify_sampling(to_kspace(to_image(kspace))) == "full"


@pytest.mark.parametrize(("lines", "kind"), [(8, "undersampled"), (40, "low resolution"), (100, "full")])
def test_central_lines_alone(lines, kind):
    assert classify_sampling(KSPACE * ((COLUMNS + 0.5).abs() < lines / 2)) == kind


def test_a_file_that_the_process_has_open_is_sound(tmp_path):
    with h5py.File(write_scan(tmp_path / "a.h5")):
        assert read_scan(tmp_path / "a.h5").images.shape == (3, 104, 104)


@pytest.mark.parametrize("error", [torch.OutOfMemoryError, MemoryError, IndexError, RuntimeError])
def test_a_failure_that_is_not_the_files_skips_no_subject(tmp_path, monkeypatch, error):
    def fail(*_):
        raise error("not the file's fault")

    monkeypatch.setattr(scan, "combine_coils", fail)
    with pytest.raises(error):
        mrifeat.collect_patches(write_scan(tmp_path / "a.h5"))


@pytest.mark.parametrize("zeroed", ["strips", "background"])
def test_air_beside_zeros_is_still_air(tmp_path, zeroed):
    y, x = np.mgrid[-1:1:320j, -1:1:320j]
    body, rng = np.hypot(x, y) < 0.45, np.random.default_rng(0)
    image = np.linalg.norm(body / 4 + 0.01 * rng.standard_normal((16, 320, 320)), axis=0)
    np.save(tmp_path / "a.npy", image * (np.abs(x) < 0.85 if zeroed == "strips" else np.hypot(x, y) < 0.95))
    patches, _ = mrifeat.collect_patches(tmp_path / "a.npy", mrifeat.Selection(patches_per_slice=200))
    assert min(body[top : top + 90, left : left + 90].mean() for _, top, left in patches.positions.tolist()) > 0.35
