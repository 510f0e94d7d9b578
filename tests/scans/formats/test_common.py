"""The formats that labs keep beside NIfTI and DICOM."""

import shutil
from pathlib import Path

import nibabel
import numpy as np
import pytest
import SimpleITK
import tifffile
import torch
from matplotlib.figure import Figure
from PIL import Image

from mrifeat import find_scans, open_scan, read_scan, score

from factories import phantom, write_h5, write_nifti

VOLUME = np.abs(1000 * phantom(11, (96, 100))).round().astype(np.float32)


def write_pictures(folder, name="{}.png"):
    folder.mkdir(exist_ok=True)
    for index, image in enumerate(VOLUME):
        Image.fromarray(image.astype(np.uint16)).save(folder / name.format(index))


def with_itk(path):
    SimpleITK.WriteImage(SimpleITK.GetImageFromArray(VOLUME), path)


WRITERS = {
    **dict.fromkeys(["a.nrrd", "a.nhdr", "a.mha", "a.mhd"], with_itk),
    "a.mgz": lambda path: nibabel.save(nibabel.MGHImage(VOLUME.transpose(1, 2, 0), np.eye(4)), path),
    "a.hdr": lambda path: nibabel.save(nibabel.AnalyzeImage(VOLUME.transpose(1, 2, 0), np.eye(4)), path),
    "a.tif": lambda path: tifffile.imwrite(path, VOLUME),
    "a.pt": lambda path: torch.save(torch.from_numpy(VOLUME), path),
    "b.pt": lambda path: torch.save({"image": torch.from_numpy(VOLUME), "label": torch.ones(11, 96, 100)}, path),
    "pngs": write_pictures,
    "tiffs": lambda path: write_pictures(path, "slice_{}.tiff"),
}


@pytest.mark.parametrize("name", WRITERS)
def test_each_is_one_scan(tmp_path, name):
    WRITERS[name](tmp_path / name)
    found = find_scans(tmp_path)
    assert (len(found.files), found.skipped) == (1, [])
    assert np.array_equal(read_scan(tmp_path / name).images, VOLUME)
    assert np.array_equal(found.files[0].read([10, 2]).images, VOLUME[[10, 2]])


@pytest.mark.parametrize("name", ["a.nrrd", "a.mha", "a.mgz", "a.tif", "a.pt"])
def test_a_truncated_file_is_named(tmp_path, name):
    WRITERS[name](path := tmp_path / name)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(ValueError, match=name):
        read_scan(path)


def test_plain_hdf5_needs_its_key(tmp_path):
    path = write_h5(tmp_path / "a.h5", {"patient_id": "p"}, **{"scan/image": VOLUME, "label": VOLUME > 700})
    with pytest.raises(ValueError, match=r"scan/image real \(11, 96, 100\).*--key"):
        read_scan(path)
    scan = read_scan(path, key="scan/image")
    assert (scan.subject, np.array_equal(scan.images, VOLUME)) == ("p", True)


def test_a_pickle_is_never_loaded(tmp_path):
    torch.save({"image": Path("a")}, tmp_path / "a.pt")
    with pytest.raises(ValueError, match="never loaded"):
        read_scan(tmp_path / "a.pt")


def test_par_rec(tmp_path):
    for file in (Path(nibabel.__file__).parent / "tests/data").glob("phantom_EPI_asc_CLEAR_2_1.*"):
        shutil.copy(file, tmp_path)
    (file,) = find_scans(tmp_path).files
    theirs = nibabel.load(file.path)
    assert open_scan(file.path.with_suffix(".REC")).path == file.path
    np.testing.assert_allclose(
        file.read().images.real, theirs.get_fdata().transpose(2, 3, 0, 1).reshape(-1, 64, 64), 1e-6
    )
    np.testing.assert_allclose(file.source.affine, theirs.affine[:, [2, 0, 1, 3]])


def test_itks_geometry_is_niftis(tmp_path):
    image = SimpleITK.GetImageFromArray(VOLUME)
    image.SetSpacing((0.5, 0.7, 4))
    image.SetOrigin((3, -20, 7))
    image.SetDirection((0, 0, -1, 1, 0, 0, 0, -1, 0))
    for name in ("a.nrrd", "a.nii"):
        SimpleITK.WriteImage(image, tmp_path / name)
    assert score({"a": tmp_path / "a.nii"}, tmp_path / "a.nrrd").overall("a")["nrmse"] == 0


def test_figures_and_unknown_files_are_counted_and_cases_kept_apart(tmp_path):
    for case in (1, 2):
        write_pictures(tmp_path, f"case_{case}_slice_{{}}.png")
    Figure().savefig(tmp_path / "overview.png")
    Image.new("RGB", (100, 100), "red").save(tmp_path / "logo.png")
    for name in ("scan.xyz", "notes.txt", "README"):
        (tmp_path / name).write_text("words")
    write_nifti(tmp_path / "a.nii", VOLUME)
    found = find_scans(tmp_path)
    assert [file.n_slices for file in found.files] == [11] * 3
    reasons = {error.path.name: error.reason.partition(":")[0] for error in found.skipped}
    assert reasons == {
        "scan.xyz": "is no known kind of scan",
        "logo.png": "is a colour picture, and no anatomy",
        "overview.png": "is a figure, and no anatomy",
    }
