import h5py
import numpy as np
import pytest
import torch
from fastmri import ifft2c
from fastmri.data.transforms import complex_center_crop, to_tensor
from sigpy.mri.app import EspiritCalib

from mrifeat import open_scan, read_scan, to_image
from mrifeat.scans.formats import fastmri

from factories import header, kspace_of, noise, phantom, relative_error, write_h5, write_scan


@pytest.mark.parametrize(
    ("coils", "slices", "shape"), [(1, 2, (96, 96)), (2, 2, (100, 93)), (15, 1, (91, 120)), (28, 1, (96, 96))]
)
def test_magnitude_matches_the_stored_target(tmp_path, coils, slices, shape):
    volume = phantom(slices, shape)
    scan = read_scan(write_scan(tmp_path / "a.h5", volume, coils=coils, acquisition="AXT2"))
    assert (scan.images.dtype, scan.images.shape) == (torch.complex64, volume.shape)
    assert (scan.subject, scan.acquisition) == ("patient-0", "AXT2")
    assert relative_error(scan.images.abs(), np.abs(volume)) < 0.005


def test_single_coil_equals_fastmri_with_an_odd_crop(tmp_path):
    kspace = kspace_of(phantom(2, (100, 97)), 1)[:, 0]
    path = write_h5(tmp_path / "a.h5", kspace=kspace, reconstruction_esc=np.ones((2, 91, 92)))
    expected = torch.view_as_complex(complex_center_crop(ifft2c(to_tensor(kspace)), (91, 92)).contiguous())
    torch.testing.assert_close(read_scan(path).images, expected)


def test_agrees_with_full_size_espirit_and_takes_the_strongest_virtual_coils_phase(tmp_path):
    kspace = kspace_of(phantom(1, (64, 64)), 4) * np.array([3, 1, 1, 1], np.float32)[:, None, None]
    image = read_scan(write_h5(tmp_path / "a.h5", kspace=kspace)).images[0].numpy()
    coils = to_image(torch.from_numpy(kspace[0])).numpy()
    reference = (EspiritCalib(kspace[0], crop=0, show_pbar=False).run().conj() * coils).sum(0)
    assert relative_error(np.abs(image), np.abs(reference)) < 0.01
    strongest = np.linalg.svd(coils.reshape(4, -1), full_matrices=False)[2][0].reshape(64, 64)
    agreement = image * strongest.conj()
    assert abs(agreement.sum()) / np.abs(agreement).sum() > 0.995


@pytest.mark.parametrize(
    ("datasets", "expected"),
    [
        ({"reconstruction_rss": np.ones((1, 93, 93)), "ismrmrd_header": header(200, 160)}, (93, 93)),
        ({"ismrmrd_header": header(200, 160)}, (93, 93)),
        ({"ismrmrd_header": header(100, 90)}, (100, 90)),
        ({"ismrmrd_header": header(100, 90, prefix="ns0", extra="<encodingLimits/>")}, (100, 90)),
        ({"ismrmrd_header": np.bytes_(header(100, 90))}, (100, 90)),
        ({}, (200, 93)),
    ],
)
def test_crop(tmp_path, datasets, expected):
    path = write_h5(tmp_path / "a.h5", kspace=kspace_of(phantom(1, (100, 93)), 2, oversample=True), **datasets)
    assert read_scan(path).images.shape[1:] == expected


def test_attributes_as_bytes_and_pixel_size(tmp_path):
    attrs = {"patient_id": np.bytes_("abc"), "acquisition": np.bytes_("AXT1")}
    file = open_scan(write_h5(tmp_path / "a.h5", attrs, kspace=kspace_of(phantom(1)), ismrmrd_header=header(104, 104)))
    assert (file.subject, file.acquisition, file.source.pixel_size) == ("abc", "AXT1", (0.5, 0.5))


def test_m4raw_with_its_echo_off_centre(tmp_path):
    volume = 120 * phantom(2, (128, 128))
    path = write_h5(tmp_path / "2022061003_T201.h5", kspace=np.roll(kspace_of(volume, 4), (8, -8), (2, 3)))
    assert relative_error(read_scan(path).images.abs(), np.abs(volume)) < 0.005


@pytest.mark.parametrize(("left", "right", "noted"), [(12, 12, False), (30, 0, True)])
def test_zero_outer_columns_are_accepted(tmp_path, left, right, noted):
    kspace = kspace_of(phantom(1))
    kspace[..., :left] = kspace[..., 104 - right :] = 0
    scan = read_scan(write_h5(tmp_path / "a.h5", kspace=kspace))
    assert any("partial Fourier" in note for note in scan.notes) == noted


@pytest.mark.parametrize("declared", [True, False])
def test_undersampled_files_are_refused(tmp_path, declared):
    mask = (np.arange(104) % 2 == 0) | (abs(np.arange(104) - 52) < 8)
    path = write_h5(tmp_path / "a.h5", kspace=kspace_of(phantom(1)) * mask, mask=mask if declared else None)
    for read in (read_scan, lambda path: open_scan(path).target()):
        with pytest.raises(ValueError, match=r"a\.h5 is undersampled.*train and val"):
            read(path)


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [
        ((2, 2, 4, 32, 32), "complex64"),  # prostate
        ((2, 32, 32, 4, 20), "float32"),  # breast
        ((4, 32, 32, 24), "float32"),  # Calgary-Campinas
        ((32, 32, 20, 2, 8), "complex64"),  # SKM-TEA
        ((4, 32, 32, 12), "complex64"),
    ],
)
def test_other_sets_that_use_the_key_are_refused(tmp_path, shape, dtype):
    with pytest.raises(ValueError, match="not fastMRI") as error:
        read_scan(write_h5(tmp_path / "a.h5", kspace=np.ones(shape, dtype)))
    assert f"{dtype} {shape}" in str(error.value)


def test_dead_first_coil(tmp_path):
    volume = phantom(1)
    kspace = np.pad(kspace_of(volume), [(0, 0), (1, 0), (0, 0), (0, 0)])
    assert relative_error(read_scan(write_h5(tmp_path / "a.h5", kspace=kspace)).images.abs(), np.abs(volume)) < 0.005


def test_empty_and_noise_slices_read_as_they_are(tmp_path):
    kspace = np.stack([np.zeros((3, 48, 48)), noise(np.random.default_rng(0), (3, 48, 48))]).astype(np.complex64)
    empty, noisy = read_scan(write_h5(tmp_path / "a.h5", kspace=kspace)).images
    assert not empty.any()
    assert 0.5 < noisy.abs().mean() < 3


def test_reads_only_the_slices_asked_for(tmp_path, monkeypatch):
    path = write_scan(tmp_path / "a.h5")
    whole, asked, read = read_scan(path).images, [], fastmri.read_dataset
    monkeypatch.setattr(fastmri, "read_dataset", lambda *arguments: asked.append(arguments[2]) or read(*arguments))
    assert torch.equal(read_scan(path, [2, 0]).images, whole[[2, 0]])
    assert torch.equal(read_scan(path, slice(1, 2)).images, whole[1:2])
    assert torch.equal(read_scan(path, -1).images, whole[2:])
    assert asked == [2, 0, 1, 2]
    with pytest.raises(ValueError, match="slices 0 to 2"):
        read_scan(path, [3])


@pytest.mark.parametrize(
    ("shape", "message"), [((10**5, 32, 4096, 4096), "over the limit"), ((9, 4, 640, 320), "trunc")]
)
@pytest.mark.parametrize("chunks", [None, True])
def test_a_header_that_claims_too_much_is_refused(tmp_path, shape, message, chunks):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("kspace", shape, np.complex64, chunks=chunks)
    with pytest.raises(ValueError, match=message):
        open_scan(tmp_path / "a.h5")
