"""What dcm2niix and BIDS really write."""

import json
from pathlib import Path

import nibabel
import numpy as np
import pytest

from mrifeat import collect_patches, find_scans, open_scan, read_scan

from factories import phantom, relative_error

VOLUME = phantom(2, (96, 100))
MAGNITUDE, PHASE = np.abs(VOLUME), np.angle(VOLUME)
SIEMENS = np.round(PHASE * 4096 / np.pi).astype(np.int16)


def write(path, volume, sidecar=None, *, scaling=None, zooms=(1, 1, 3), order=(1, 2, 0)):
    path.parent.mkdir(parents=True, exist_ok=True)
    image = nibabel.Nifti1Image(volume.transpose(order), np.diag([*zooms, 1]))
    if scaling:
        image.header.set_slope_inter(*scaling)
    nibabel.save(image, path)
    if sidecar:
        path.with_suffix(".json").write_text(json.dumps(sidecar))
    return path


def sidecar(series, kind, echo=1):
    timing = {"AcquisitionTime": "10:00:00", "EchoTime": 0.002 * echo}
    return {"SeriesNumber": series, "ImageType": ["ORIGINAL", "PRIMARY", kind], "ProtocolName": "gre", **timing}


def test_siemens_phase_is_the_next_series_and_echoes_are_one_subject(tmp_path):
    for echo in (1, 2):
        write(tmp_path / f"gre_6_e{echo}.nii", MAGNITUDE / echo, sidecar(6, "M", echo))
        write(tmp_path / f"gre_7_e{echo}_ph.nii", SIEMENS * (-1) ** (echo - 1), sidecar(7, "P", echo))
    found = find_scans(tmp_path)
    assert (len(found.by_subject()), found.skipped) == (1, [])
    for file, expected in zip(found.files, (VOLUME, VOLUME.conj() / 2), strict=True):
        assert relative_error(file.read().images, expected) < 0.002


@pytest.mark.parametrize(
    "names", [("cine_t35", "cine_ph_t35"), ("gre_e1a", "gre_e1_pha"), ("Mag", "Phase"), ("x_magnitude1", "x_phase1")]
)
def test_pairs_by_name(tmp_path, names):
    write(tmp_path / f"{names[0]}.nii", MAGNITUDE)
    write(tmp_path / f"{names[1]}.nii", PHASE)
    (file,) = find_scans(tmp_path).files
    assert relative_error(file.read().images, VOLUME) < 1e-5


def test_both_parts_in_one_file(tmp_path):
    path = write(tmp_path / "a_phMag.nii", np.stack([PHASE, MAGNITUDE]), order=(2, 3, 1, 0))
    assert relative_error(read_scan(path).images, VOLUME) < 1e-5


def test_only_anatomy_is_taken_from_a_bids_root(tmp_path):
    wrapped, mask = np.angle(np.exp(9j * PHASE)), (MAGNITUDE > 0.2).astype(np.uint8)
    others = {
        "sub-01/fmap/sub-01_phasediff": wrapped,
        "sub-01/fmap/sub-01_magnitude1": MAGNITUDE,
        "sub-01/anat/sub-01_desc-brain_mask": mask,
        "sub-01/anat/sub-01_TB1map": MAGNITUDE,
        "sub-01/anat/sub-01_brainonly": mask,
        "sub-01/anat/sub-01_angles": wrapped,
        "derivatives/fast/sub-01/anat/sub-01_T1w": MAGNITUDE,
    }
    for name, volume in (others | {"sub-01/anat/sub-01_T1w": MAGNITUDE}).items():
        write(tmp_path / f"{name}.nii", volume)
    patches, account = collect_patches(tmp_path)
    assert {Path(origin.file) for origin in patches.origins} == {tmp_path / "sub-01/anat/sub-01_T1w.nii"}
    assert len(account.found.skipped) == len(others)


@pytest.mark.parametrize(
    ("stored", "description", "scaling"),
    [
        ((SIEMENS + 4096) // 2, None, (2, -4096)),
        (SIEMENS, sidecar(7, "P") | {"Units": "rad"}, None),
        (1000 * PHASE + 3141.6, None, (1, -3141.6)),
    ],
)
def test_a_masked_phase_takes_its_units_from_the_scaling_or_the_sidecar(tmp_path, stored, description, scaling):
    inside = MAGNITUDE > 0.2
    zero = -scaling[1] / scaling[0] if scaling else 0
    write(tmp_path / "a_ph.nii", np.where(inside, stored, zero).round().astype(np.int16), description, scaling=scaling)
    assert relative_error(read_scan(write(tmp_path / "a.nii", MAGNITUDE * inside)).images, VOLUME * inside) < 0.003


def test_a_masked_phase_of_unknown_units_is_refused(tmp_path):
    write(tmp_path / "a_ph.nii", SIEMENS * (MAGNITUDE > 0.2))
    with pytest.raises(ValueError, match="unknown units"):
        read_scan(write(tmp_path / "a.nii", MAGNITUDE))


@pytest.mark.parametrize(("order", "zooms"), [((0, 1, 2), (4, 1, 1)), ((1, 0, 2), (1, 4, 1))])
def test_slices_run_across_the_coarsest_axis(tmp_path, order, zooms):
    volume = np.abs(phantom(20, (40, 36)))
    file = open_scan(write(tmp_path / "a.nii", volume, order=order, zooms=zooms))
    assert np.array_equal(file.read().images.real, volume)
    assert file.source.pixel_size == (1, 1)


@pytest.mark.parametrize("name", ["sub-0{}_part-{}_T2starw", "case{}_{}"])
def test_one_subject_never_gets_anothers_phase(tmp_path, name):
    for number, volume in enumerate((VOLUME, VOLUME.conj())):
        for step, (part, values) in enumerate((("mag", np.abs(volume)), ("phase", np.angle(volume)))):
            tags = {"SeriesNumber": 6 + number + step, "ImageType": ["ORIGINAL", "PRIMARY", "MP"[step]], "Units": "rad"}
            write(tmp_path / f"{name.format(number, part)}.nii", values, tags)
    for file, expected in zip(find_scans(tmp_path).files, (VOLUME, VOLUME.conj()), strict=True):
        assert relative_error(file.read().images, expected) < 1e-5
