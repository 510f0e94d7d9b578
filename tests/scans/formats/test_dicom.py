import gzip
import tempfile
from pathlib import Path

import nibabel
import numpy as np
import pydicom
import pytest
from pydicom.uid import ExplicitVRLittleEndian, MRImageStorage, generate_uid

import mrifeat
from mrifeat.scans.formats import dicom

from factories import phantom, relative_error

VOLUME = 1000 * phantom(3, (96, 100))


def write_series(folder, volume, number, kind="M", patient="p1", echo=1, suffix=".dcm"):
    folder.mkdir(parents=True, exist_ok=True)
    for index, image in enumerate(volume):
        file = pydicom.Dataset()
        file.file_meta = pydicom.dataset.FileMetaDataset()
        file.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
        file.SOPClassUID, file.SOPInstanceUID = MRImageStorage, generate_uid()
        file.StudyInstanceUID = generate_uid(entropy_srcs=[patient])
        file.SeriesInstanceUID = generate_uid(entropy_srcs=[patient, str(number)])
        file.PatientID, file.Modality, file.Manufacturer, file.ProtocolName = patient, "MR", "SIEMENS", "gre"
        file.ImageType, file.StudyDate, file.StudyTime = ["ORIGINAL", "PRIMARY", kind, "ND"], "20200101", "100000"
        file.SeriesNumber, file.InstanceNumber, file.AcquisitionTime = number, index + 1, "100500"
        file.EchoTime, file.EchoNumbers, file.RepetitionTime = 2.0 * echo, echo, 20
        file.ImageOrientationPatient, file.ImagePositionPatient = [1, 0, 0, 0, 1, 0], [0, 0, 4 * index]
        file.PixelSpacing, file.SliceThickness = [1, 1], 4
        if kind == "P":
            file.RescaleSlope, file.RescaleIntercept = 2, -4096
        pixels = (np.angle(image) / np.pi + 1) * 2048 if kind == "P" else np.abs(image)
        file.set_pixel_data(pixels.round().clip(0, 4095).astype(np.uint16), "MONOCHROME2", 12)
        file.save_as(folder / f"{patient}_{number}_{echo}_{index}{suffix}", enforce_file_format=True)
    return folder


def as_stored(images):
    """dcm2niix puts DICOM's columns first, and reverses its rows."""
    return images.numpy().transpose(0, 2, 1)[:, ::-1]


@pytest.fixture
def private(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("private")
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


@pytest.mark.parametrize(("folders", "suffix"), [(("study", "study"), ".dcm"), (("gre_0006", "gre_0007"), "")])
def test_magnitude_and_phase_are_one_scan_and_nothing_is_left_behind(tmp_path, private, folders, suffix):
    for folder, number, kind in zip(folders, (6, 7), "MP", strict=True):
        write_series(tmp_path / folder, VOLUME, number, kind, suffix=suffix)
    before = set(tmp_path.rglob("*"))
    (file,) = mrifeat.find_scans(tmp_path).files
    assert (file.subject, file.acquisition, file.path.parent) == ("p1", "gre", tmp_path / folders[0])
    for path in (file.path, tmp_path / folders[1], tmp_path / folders[1] / f"p1_7_1_2{suffix}"):
        assert relative_error(as_stored(mrifeat.read_scan(path).images), VOLUME) < 0.003
    assert set(tmp_path.rglob("*")) == before
    assert not list(private.iterdir())


def test_patients_in_one_folder_are_told_apart_and_origins_name_their_files(tmp_path):
    for patient, number in (("p1", 2), ("p1", 12), ("p2", 2)):
        write_series(tmp_path, VOLUME, number, patient=patient)
    patches, account = mrifeat.collect_patches(tmp_path)
    assert (sorted(patches.subjects), len(account.found.files)) == (["p1", "p2"], 3)
    assert all(Path(origin.file).parent == tmp_path and Path(origin.file).exists() for origin in patches.origins)


def test_echoes_are_further_slices(tmp_path):
    for echo in (1, 2):
        write_series(tmp_path, VOLUME / echo, 3, echo=echo)
    expected = np.abs(np.stack([VOLUME, VOLUME / 2], 1)).reshape(6, 96, 100)
    assert relative_error(as_stored(mrifeat.read_scan(tmp_path).images), expected) < 0.003


def test_enhanced(tmp_path):
    sample = Path(nibabel.__file__).parent / "nicom/tests/data/philips_mprage.dcm.gz"
    (tmp_path / "a.dcm").write_bytes(gzip.decompress(sample.read_bytes()))
    file = mrifeat.open_scan(tmp_path)
    assert sorted([file.n_slices, *file.image_shape]) == [176, 256, 256]


def test_a_series_is_scored(tmp_path):
    write_series(tmp_path / "target", VOLUME, 2)
    np.save(tmp_path / "guess.npy", 1.1 * mrifeat.read_scan(tmp_path / "target").images.abs())
    (volume,) = mrifeat.score(tmp_path / "guess.npy", tmp_path / "target").sets["guess.npy"]
    assert volume.metrics["nrmse"] == pytest.approx(0.1, abs=1e-4)


def test_without_the_extra_one_line_says_how_to_get_it(tmp_path, monkeypatch):
    for number in (1, 2):
        write_series(tmp_path / str(number), VOLUME, number)
    monkeypatch.setattr(dicom, "is_installed", lambda: False)
    (error,) = mrifeat.find_scans(tmp_path).skipped
    assert "[dicom]" in str(error)


def test_a_damaged_series_is_named(tmp_path):
    (tmp_path / "a.dcm").write_bytes(bytes(128) + b"DICM" + bytes(50))
    (error,) = mrifeat.find_scans(tmp_path).skipped
    assert "a.dcm is DICOM in which dcm2niix finds no image" in str(error)
