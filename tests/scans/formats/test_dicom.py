import gzip
import subprocess
from pathlib import Path

import dcm2niix
import nibabel
import numpy as np
import pydicom
import pytest
import SimpleITK

import mrifeat
from mrifeat import ReadOptions, find_scans, read_scan
from mrifeat.scans.formats import dicom

from dicoms import AXIAL, CORONAL, PHASE, SAGITTAL, siemens_phase, write_series
from factories import phantom, relative_error

VOLUME = 1000 * phantom(3, (96, 100))
MAGNITUDE = np.abs(VOLUME).round()
SAMPLES = Path(nibabel.__file__).parent / "nicom/tests/data"


def converted(folder, out):
    out.mkdir()
    subprocess.run([dcm2niix.bin, "-g", "i", "-f", "%s", "-o", out, folder], check=True, capture_output=True)
    return out


@pytest.mark.parametrize(("folders", "name"), [(("study", "study"), None), (("gre_0006", "gre_0007"), "IM{}")])
def test_magnitude_and_phase_are_one_scan(tmp_path, folders, name):
    write_series(tmp_path / folders[0], MAGNITUDE, 6, name=name)
    write_series(tmp_path / folders[1], siemens_phase(VOLUME), 7, name=name, **PHASE)
    (file,) = find_scans(tmp_path).files
    assert (file.subject, file.acquisition, file.path.parent) == ("p1", "gre", tmp_path / folders[0])
    for path in (file.path, tmp_path / folders[1], max((tmp_path / folders[1]).iterdir())):
        assert relative_error(read_scan(path).images, VOLUME) < 0.003


@pytest.mark.parametrize("plane", [AXIAL, CORONAL, SAGITTAL])
def test_slices_are_those_acquired_upright_and_where_other_readers_put_them(tmp_path, plane):
    volume = np.abs(1000 * phantom(20, (40, 36))).round()
    folder = write_series(tmp_path / "a", volume, plane=plane, MRAcquisitionType="3D", PixelSpacing=[2.5, 3])
    scan = read_scan(folder)
    assert np.array_equal(scan.images, volume)
    assert np.array_equal(scan.standardised(), volume)
    image = SimpleITK.ReadImage(SimpleITK.ImageSeriesReader.GetGDCMSeriesFileNames(str(folder)))
    in_lps = image.TransformIndexToPhysicalPoint((5, 7, 11))
    assert (scan.affine @ (11, 7, 5, 1))[:3] == pytest.approx(np.multiply(in_lps, (-1, -1, 1)))
    assert mrifeat.score({"a": converted(folder, tmp_path / "b") / "1.nii"}, folder).overall("a")["nrmse"] == 0


def test_patients_in_one_folder_are_told_apart_and_origins_name_their_files(tmp_path):
    for patient, number in (("p1", 2), ("p1", 12), ("p2", 2)):
        write_series(tmp_path, MAGNITUDE, number, study=patient)
    patches, account = mrifeat.collect_patches(tmp_path)
    assert (sorted(patches.subjects), len(account.found.files)) == (["p1", "p2"], 3)
    assert all(Path(origin.file).parent == tmp_path and Path(origin.file).exists() for origin in patches.origins)


def test_a_disc_of_anonymous_patients(tmp_path):
    for study in "ab":
        write_series(tmp_path / study, MAGNITUDE, study=study, PatientID="Anonymous", name="IM{:04}.dcm")
    (tmp_path / "DICOMDIR").write_bytes(bytes(128) + b"DICM")
    (tmp_path / "people.csv").write_text("file,subject\na,Ann\nb,Ann\n")
    found = find_scans(tmp_path / "DICOMDIR")
    assert (len(found.by_subject()), [mrifeat.scan_stem(file.path) for file in found.files]) == (2, ["a", "b"])
    assert "each study counts as a subject" in found.files[0].source.notes[0]
    assert list(find_scans(tmp_path, options=ReadOptions(subjects=tmp_path / "people.csv")).by_subject()) == ["Ann"]


def test_every_echo_is_a_further_slice(tmp_path):
    for echo in range(12):
        write_series(tmp_path, MAGNITUDE[:2] + echo, first=2 * echo, EchoTime=2.0 * (echo + 1))
    assert np.array_equal(read_scan(tmp_path).images, [image + echo for image in MAGNITUDE[:2] for echo in range(12)])


@pytest.mark.parametrize("kinds", [("IN_PHASE", "OPP_PHASE", "FAT", "WATER"), ("IN_PHASE", "OUT_PHASE")])
def test_dixon_images_are_magnitudes_before_and_after_conversion(tmp_path, kinds):
    for number, kind in enumerate(kinds, 1):
        write_series(tmp_path / "a" / kind, MAGNITUDE, number, ImageType=["DERIVED", "PRIMARY", "DIXON", kind])
    for folder in (tmp_path / "a", converted(tmp_path / "a", tmp_path / "b")):
        assert [bool(file.read().images.imag.any()) for file in find_scans(folder).files] == [False] * len(kinds)


@pytest.mark.parametrize("numbers", [(6, 7, 8, 9), (5001, 6001, 7001, 8001)])
def test_without_times_a_phase_follows_its_magnitude(tmp_path, numbers):
    for volume, first, second in ((VOLUME, *numbers[:2]), (VOLUME.conj() / 2, *numbers[2:])):
        write_series(tmp_path / str(first), np.abs(volume), first, AcquisitionTime="")
        write_series(tmp_path / str(second), siemens_phase(volume), second, AcquisitionTime="", **PHASE)
    for file, expected in zip(find_scans(tmp_path).files, (VOLUME, VOLUME.conj() / 2), strict=True):
        assert relative_error(file.read().images, expected) < 0.003


def test_a_tie_is_refused(tmp_path):
    for number, tags in enumerate(({}, {}, PHASE)):
        write_series(tmp_path / str(number), MAGNITUDE, number, SeriesNumber=None, **tags)
    found = find_scans(tmp_path)
    assert [bool(file.read().images.imag.any()) for file in found.files] == [False, False]
    assert "ambiguous" in found.skipped[0].reason


@pytest.mark.parametrize("parts", [(0, 1), (0, 2, 3), (0, 1, 2, 3)])
def test_ges_parts_in_one_series(tmp_path, parts):
    for part in parts:

        def edit(file, part=part):
            file.private_block(0x43, "GEMS_PARM_01", create=True).add_new(0x2F, "SS", part)

        values = [MAGNITUDE, 1000 * np.angle(VOLUME), VOLUME.real, VOLUME.imag][part]
        tags = {"ImageType": ["ORIGINAL", "PRIMARY", "OTHER"], "Manufacturer": "GE MEDICAL SYSTEMS"}
        write_series(tmp_path, values, first=3 * part, edit=edit, **tags)
    assert relative_error(read_scan(tmp_path).images, VOLUME) < 0.003


def test_each_acquired_image_once_and_nothing_else(tmp_path):
    def overlay(file):
        file.add_new(0x60003000, "OW", bytes([255]) * (96 * 100 // 8))

    write_series(tmp_path, MAGNITUDE[:2], depths=(0, 30), edit=overlay)
    write_series(tmp_path, MAGNITUDE[2:], first=2, plane=(1, 0, 0, 0, 0.8, 0.6), depths=[50])
    write_series(tmp_path, -MAGNITUDE[:2], first=3, ImageType=["ORIGINAL", "PRIMARY", "B0 MAP", "B0"], RescaleType="Hz")
    (tmp_path / "copy.dcm").write_bytes((tmp_path / "p1_1_0.dcm").read_bytes())
    scan = read_scan(tmp_path)
    assert np.array_equal(scan.images, MAGNITUDE)
    assert all(words in " ".join(scan.notes) for words in ("left out 2 image(s), each a field map", "angled"))


@pytest.mark.parametrize(
    ("tags", "kind"),
    [
        ({"ProtocolName": "AAHead_Scout"}, "localiser"),
        ({"ImageType": ["DERIVED", "PRIMARY", "DIFFUSION", "ADC"]}, "map"),
        ({"SeriesDescription": "T1Map_MOLLI"}, "map"),
        ({"ImageType": ["DERIVED", "PRIMARY", "PROJECTION IMAGE", "CSA MIP"]}, "projection"),
        ({"ImageType": ["DERIVED", "SECONDARY", "OTHER"]}, "secondary"),
        ({"BurnedInAnnotation": "YES"}, "burnt in"),
        ({"Modality": "CT"}, "CT"),
    ],
)
def test_what_is_no_anatomy_is_named_and_can_be_asked_for(tmp_path, tags, kind):
    write_series(tmp_path, MAGNITUDE, 1, SeriesDescription="t1_vibe_FA_15")
    write_series(tmp_path, MAGNITUDE, 2, **tags)
    found = find_scans(tmp_path)
    assert ([file.path.name for file in found.files], len(found.skipped)) == (["p1_1_0.dcm"], 1)
    assert kind in found.skipped[0].reason
    assert len(mrifeat.collect_patches(tmp_path, mrifeat.Selection(options=ReadOptions(all_images=True)))[0]) == 60


def test_enhanced(tmp_path):
    (tmp_path / "a.dcm").write_bytes(gzip.decompress((SAMPLES / "philips_mprage.dcm.gz").read_bytes()))
    scan = read_scan(tmp_path, 3)
    assert (mrifeat.open_scan(tmp_path).n_slices, scan.images.shape) == (176, (1, 256, 256))
    assert np.abs(scan.affine[:3, 0]) == pytest.approx((1, 0, 0), abs=0.05)  # sagittal


def test_a_mosaic_is_its_slices(tmp_path):
    (tmp_path / "a").mkdir()
    (tmp_path / "a/0.dcm").write_bytes(gzip.decompress((SAMPLES / "siemens_dwi_0.dcm.gz").read_bytes()))
    file = pydicom.dcmread(tmp_path / "a/0.dcm")
    file.PixelData = np.random.default_rng(0).integers(999, size=(896, 896), dtype=np.uint16).tobytes()
    file.save_as(tmp_path / "a/0.dcm")
    (theirs,) = converted(tmp_path / "a", tmp_path / "b").glob("*.nii")
    assert read_scan(tmp_path / "a").images.shape == (48, 128, 128)
    assert mrifeat.score({"a": theirs}, tmp_path / "a").overall("a")["nrmse"] == 0


def test_compressed(tmp_path):
    write_series(tmp_path / "plain", MAGNITUDE[:1], name="a.dcm")
    writer = SimpleITK.ImageFileWriter()
    writer.SetFileName(str(tmp_path / "a.dcm"))
    writer.UseCompressionOn()
    writer.Execute(SimpleITK.ReadImage(tmp_path / "plain/a.dcm"))
    assert pydicom.dcmread(tmp_path / "a.dcm").file_meta.TransferSyntaxUID.is_compressed
    assert np.array_equal(read_scan(tmp_path / "a.dcm").images, MAGNITUDE[:1])


def test_without_the_extra_one_line_says_how_to_get_it(tmp_path, monkeypatch):
    for number in (1, 2):
        write_series(tmp_path / str(number), MAGNITUDE, number)
    monkeypatch.setattr(dicom, "is_installed", lambda: False)
    (error,) = find_scans(tmp_path).skipped
    assert "[dicom]" in str(error)


def test_damaged_files_and_series_are_named(tmp_path):
    cut = write_series(tmp_path, MAGNITUDE, 2) / "p1_2_2.dcm"
    cut.write_bytes(cut.read_bytes()[:9000])
    (write_series(tmp_path, MAGNITUDE, 1) / "a.dcm").write_bytes(bytes(128) + b"DICM" + bytes(50))
    found = find_scans(tmp_path)
    assert [error.path.name for error in found.skipped] == ["a.dcm", "p1_2_0.dcm"]
    assert "p1_2_2.dcm cannot be decoded" in found.skipped[1].reason
    assert "1 damaged" in found.files[0].source.notes[0]
