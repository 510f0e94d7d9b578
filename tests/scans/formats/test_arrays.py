import itertools
import json
import re
import subprocess
import sys

import h5py
import nibabel
import numpy as np
import pytest
import scipy.io
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from mrifeat import ReadOptions, Selection, collect_patches, find_scans, open_scan, read_scan

from factories import coil_maps, fft, head, kspace_of, phantom, relative_error, write_h5


def npy(folder, array):
    np.save(folder / "a.npy", array)
    return folder / "a.npy"


def npz(folder, array):
    np.savez_compressed(folder / "a.npz", te=np.arange(3), scan=array, note="x")
    return folder / "a.npz"


def mat(folder, array):
    scipy.io.savemat(folder / "a.mat", {"te": 3.0, "scan": array, "note": "x"})
    return folder / "a.mat"


def mat73(folder, array):
    with h5py.File(folder / "b.mat", "w", userblock_size=512) as file:
        file["scan"] = np.rec.fromarrays([array.real.T, array.imag.T], names="real,imag")
        file["scan"].attrs["MATLAB_class"] = np.bytes_("single")
        file["te"] = [[3.0]]
    return folder / "b.mat"


def cfl(folder, array):
    (folder / "a.hdr").write_text(f"# Dimensions\n{' '.join(map(str, array.shape))} 1 1 \n# Command\nfft\n")
    array.astype(np.complex64).T.tofile(folder / "a.cfl")
    return folder / "a.cfl"


def nii(folder, array, name="a.nii.gz"):
    nibabel.save(nibabel.Nifti1Image(array, np.diag([-0.5, 0.7, 3, 1])), folder / name)
    return folder / name


@settings(max_examples=4)
@given(st.integers(0, 99), st.integers(92, 110), st.integers(92, 110))
def test_every_format_gives_the_same_patches(tmp_path_factory, seed, height, width):
    folder, volume = tmp_path_factory.mktemp("formats"), phantom(2, (height, width), seed)
    last = volume.transpose(1, 2, 0)
    expected, _ = collect_patches(write_h5(folder / "a.h5", kspace=fft(volume).astype(np.complex64)))
    files = [npy(folder, volume), npz(folder, volume), *(write(folder, last) for write in (mat, mat73, cfl))]
    files.append(nii(folder, last[::-1].transpose(1, 0, 2)))  # its axes run to the left and to the front
    for file in files:
        patches, _ = collect_patches(file, Selection(options=ReadOptions(domain="image")))
        assert torch.equal(patches.positions, expected.positions)
        torch.testing.assert_close(patches[:], expected[:])


@settings(max_examples=6)
@given(st.permutations(range(4)), st.sampled_from([npy, mat, mat73, cfl]))
def test_named_axes_in_any_order(tmp_path_factory, order, write):
    volume = phantom(2, (40, 36))
    path = write(tmp_path_factory.mktemp("axes"), kspace_of(volume).transpose(order))
    axes = [("slices", "coils", "rows", "columns")[axis] for axis in order]
    assert relative_error(read_scan(path, domain="kspace", axes=axes).images.abs(), np.abs(volume)) < 0.01


def test_default_axes_of_multi_coil_kspace(tmp_path):
    volume = phantom(2, (40, 36))
    kspace = kspace_of(volume)
    bart = kspace.transpose(2, 3, 1, 0).reshape(40, 36, 1, 3, *[1] * 9, 2)
    for path in (npy(tmp_path, kspace), cfl(tmp_path, bart), tmp_path / "a.hdr"):
        assert relative_error(read_scan(path, domain="kspace").images.abs(), np.abs(volume)) < 0.01


def test_3d_kspace(tmp_path):
    volume = phantom(19, (40, 36))
    kspace = fft(kspace_of(volume), (0,)).transpose(2, 3, 0, 1)
    scan = read_scan(cfl(tmp_path, kspace), [4, 17], domain="kspace")
    assert relative_error(scan.images.abs(), np.abs(volume[[4, 17]])) < 0.01
    sampled = np.random.default_rng(0).random((36, 19, 1)) < 0.5
    with pytest.raises(ValueError, match="undersampled"):
        read_scan(cfl(tmp_path, kspace * sampled), 4, domain="kspace")


def test_real_and_imaginary_as_an_axis(tmp_path):
    volume = phantom(2, (40, 36))
    path = npy(tmp_path, np.stack([volume.real, volume.imag], -1))
    with pytest.raises(ValueError, match="--axes"):
        read_scan(path)
    assert np.array_equal(read_scan(path, domain="image", axes="slices,rows,columns,complex").images, volume)


VOLUME = phantom(3, (48, 40))


@pytest.mark.parametrize(
    ("write", "array", "options", "message"),
    [
        (npy, VOLUME, {}, r"complex \(3, 48, 40\).*--domain"),
        (mat, VOLUME[0], {}, "--domain"),
        *[(write, fft(VOLUME), {"domain": "kspace"}, "--axes") for write in (npy, npz)],
        *[(write, fft(VOLUME).T, {"domain": "kspace"}, "--axes") for write in (mat, mat73, cfl)],
        (npy, VOLUME.T, {"domain": "image"}, "3 columns"),
        (npy, VOLUME, {"domain": "image", "axes": "rows,columns"}, "names 2 axes"),
        (npy, VOLUME, {"domain": "image", "axes": "time,rows,columns"}, "name each axis"),
        (npy, np.abs(VOLUME[0]), {"domain": "kspace"}, "k-space is complex"),
        (npy, VOLUME[0], {"domain": "kspace"}, "looks like image"),
        (npy, fft(VOLUME[0]), {"domain": "image"}, "looks like kspace"),
        (npy, np.fft.fft2(VOLUME[0]), {"domain": "kspace"}, "fftshift"),
        (npy, fft(VOLUME[0], (0,)), {"domain": "kspace"}, "not Cartesian"),
        (npy, fft(VOLUME[0]) * (np.random.default_rng(0).random((48, 40)) < 0.6), {"domain": "kspace"}, "undersampled"),
        (npy, np.array([{"a": 1}]), {}, "pickled"),
        (npz, VOLUME, {"key": "nope"}, r"holds te.*scan complex \(3, 48, 40\)"),
    ],
)
def test_ambiguous_or_wrong_readings_are_errors(tmp_path, write, array, options, message):
    with pytest.raises(ValueError, match=message):
        read_scan(write(tmp_path, array), **options)


def test_several_variables_need_a_key(tmp_path):
    np.savez(tmp_path / "a.npz", image=VOLUME, maps=2 * VOLUME)
    with pytest.raises(ValueError, match=r"image complex.*maps complex.*--key"):
        read_scan(tmp_path / "a.npz", domain="image")
    assert np.array_equal(read_scan(tmp_path / "a.npz", domain="image", key="maps").images, 2 * VOLUME)


@pytest.mark.parametrize(
    ("name", "way"),
    [("a.dcm", "DICOM|no known kind"), ("meas.dat", "siemens_to_ismrmrd"), ("IM1", "DICOM|no known kind")],
)
def test_formats_to_convert_first(tmp_path, name, way):
    (tmp_path / name).write_bytes(bytes(200))
    with pytest.raises(ValueError, match=way):
        read_scan(tmp_path / name)


@pytest.mark.parametrize("write", [npy, npz, mat, mat73, cfl, nii, lambda folder, array: nii(folder, array, "a.nii")])
def test_a_truncated_file_is_named(tmp_path, write):
    path = write(tmp_path, phantom(20, (20, 20)))
    path.write_bytes(path.read_bytes()[:20000])
    with pytest.raises(ValueError, match=path.name):
        read_scan(path, domain="image")


def test_absurd_headers_are_refused_before_reading(tmp_path):
    with (tmp_path / "a.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<c8", "fortran_order": False, "shape": (10**6,) * 3})
    cfl(tmp_path, VOLUME)
    (tmp_path / "a.hdr").write_text("# Dimensions\n1000000 1000000 1 64\n")
    header = nibabel.Nifti1Header()
    header.set_data_shape((30000, 30000, 30000))
    (tmp_path / "a.nii").write_bytes(header.binaryblock + bytes(400))
    for name in ("a.npy", "a.cfl", "a.nii"):
        with pytest.raises(ValueError, match="over the limit"):
            open_scan(tmp_path / name, ReadOptions(domain="image"))


PAIRS = [
    ("sub-01_part-mag_T2w.nii.gz", "sub-01_part-phase_T2w.nii.gz"),
    ("gre_e1.nii", "gre_e1_ph.nii"),
    ("x_mag.nii", "x_phase.nii"),
]
UNITS = {
    "radians": lambda phase: phase,
    "degrees": np.degrees,
    "siemens": lambda phase: np.round(phase * 4096 / np.pi).astype(np.int16),
    "12 bits": lambda phase: np.round(phase % (2 * np.pi) * 2048 / np.pi).astype(np.int16),
    "milliradians": lambda phase: 1000 * phase,
    "rescaled": lambda phase: phase / 855,
}


@pytest.mark.parametrize(("names", "unit"), list(zip(itertools.cycle(PAIRS), UNITS)))
def test_nifti_magnitude_with_phase(tmp_path, names, unit):
    last = VOLUME.transpose(1, 2, 0)
    nii(tmp_path, np.abs(last), names[0])
    nii(tmp_path, UNITS[unit](np.angle(last)), names[1])
    for name in names:
        assert relative_error(read_scan(tmp_path / name).images, VOLUME) < 0.005
    assert len(find_scans(tmp_path).files) == 1


def test_nifti_phase_that_is_unclear_or_alone(tmp_path):
    unwrapped = np.linspace(-20, 20, 48)[:, None] * np.ones((48, 40))
    nii(tmp_path, unwrapped, "a_ph.nii")
    with pytest.raises(ValueError, match="no magnitude"):
        read_scan(tmp_path / "a_ph.nii")
    path = nii(tmp_path, np.abs(VOLUME[0]), "a.nii")
    with pytest.raises(ValueError, match="unknown units"):
        read_scan(path)
    (tmp_path / "a_ph.json").write_text(json.dumps({"Units": "rad"}))
    assert relative_error(read_scan(path).images[0], np.abs(VOLUME[0]) * np.exp(1j * unwrapped)) < 1e-5


def test_nifti_magnitude_alone_with_echoes(tmp_path):
    echoes = np.abs(VOLUME).transpose(1, 2, 0)[..., None] * np.array([1, 0.5], np.float32)
    path = nii(tmp_path, echoes, "sub-07_ses-2_T1w.nii")
    scan = read_scan(path)
    assert (scan.subject, scan.acquisition) == ("sub-07", "T1w")
    assert "magnitude only, no phase" in scan.notes
    assert np.array_equal(scan.images[3].real, echoes[:, :, 1, 1])
    assert open_scan(path).source.pixel_size == pytest.approx((0.5, 0.7))


def test_libraries_load_only_when_needed(tmp_path):
    code = (
        "import sys; from mrifeat import PerceptualLoss, read_scan; read_scan(sys.argv[1], domain='image');"
        "print(*{'sigpy', 'fastmri', 'matplotlib', 'h5py', 'sklearn', 'nibabel', 'ismrmrd'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code, npy(tmp_path, VOLUME)], text=True).strip() == ""


def test_kspace_without_the_inner_shift_is_refused_with_the_remedy(tmp_path):
    kspace = np.fft.fftshift(np.fft.fft2(head()[0].numpy()))
    with pytest.raises(ValueError, match=r"four corners.*ifftshift"):
        read_scan(npy(tmp_path, kspace), domain="kspace")


def test_structs_and_cells_are_reachable_and_a_mask_is_never_the_scan(tmp_path):
    image, mask = VOLUME[0], np.abs(VOLUME[0]) > 0.2
    scipy.io.savemat(tmp_path / "a.mat", {"mask": mask.astype(float), "data": {"image": image, "te": 3}})
    with h5py.File(tmp_path / "b.mat", "w", userblock_size=512) as file:
        file["mask"] = mask.T.astype(float)
        file["#refs#/a"] = np.rec.fromarrays([image.real.T, image.imag.T], names="real,imag")
        file.create_dataset("scans", data=[[file["#refs#/a"].ref]], dtype=h5py.ref_dtype)
    for name, key in (("a.mat", "data.image"), ("b.mat", "scans{1}")):
        for chosen in (None, key):
            assert np.array_equal(read_scan(tmp_path / name, domain="image", key=chosen).images[0], image)
        with pytest.raises(ValueError, match=re.escape(key)):
            read_scan(tmp_path / name, key="nope")


def test_coil_images_are_not_taken_for_slices(tmp_path):
    path = mat(tmp_path, (VOLUME[0] * coil_maps(8, (48, 40))).transpose(1, 2, 0))
    with pytest.raises(ValueError, match="--axes rows,columns,coils"):
        read_scan(path, domain="image")


@pytest.mark.parametrize("order", [(0, 1, 2), (1, 2, 0)])
def test_the_first_error_gives_the_whole_command(tmp_path, order):
    kspace = kspace_of(VOLUME[:1])[0].transpose(order)
    scipy.io.savemat(tmp_path / "a.mat", {"raw": kspace, "sens": kspace, "mask": np.ones((48, 40))})
    with pytest.raises(ValueError, match="try --key") as caught:
        read_scan(tmp_path / "a.mat")
    advice = dict(re.findall(r"(\w+)='(.+?)'", str(caught.value)))
    assert relative_error(read_scan(tmp_path / "a.mat", **advice).images.abs(), np.abs(VOLUME[:1])) < 0.01


def test_slices_that_differ_in_their_smooth_anatomy_are_not_taken_for_coils(tmp_path):
    volume = phantom(4, (200, 200), coarseness=12) * np.linspace(0.2, 1, 200) ** np.arange(4)[:, None, None]
    assert read_scan(npy(tmp_path, volume * head(4, 200).numpy()), domain="image").images.shape == (4, 200, 200)
