import csv
import json

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

import mrifeat
from mrifeat import SetDistance, audit
from mrifeat.auditing.distance import separation
from mrifeat.auditing.matching import Gallery, kind_of, thumbnails
from mrifeat.auditing.texture import Texture

from factories import blurred, head, noise_like, write_nifti, write_scan


def scan(seed, size=128):
    truth = head(3, size, seed=seed, coarseness=3)
    return (truth + noise_like(truth, 0.005, seed)).abs()


def moved(volume, degrees, shift):
    return ndimage.shift(ndimage.rotate(volume, degrees, (1, 2), reshape=False, order=1), (0, *shift), order=1)


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cohort")
    for seed in range(10):
        write_nifti(folder / f"good/{seed}.nii", scan(seed))
    noisy = scan(20)
    noisy[:, 70:110, 40:90] += noise_like(noisy, 0.2)[:, 70:110, 40:90].abs()
    scans = {f"stranger{seed}": scan(seed) for seed in range(30, 36)}
    scans |= {"noisy": noisy, "blurred": blurred(scan(21), 2), "copy": 900 * moved(scan(3), 6, (3, -2))[:, :, ::-1]}
    scans |= {"rescan": 0.56 * scan(5) + 0.44 * scan(22)}
    for name, volume in scans.items():
        write_nifti(folder / f"new/{name}.nii", volume)
    return folder


@pytest.fixture(scope="module")
def found(cohort):
    return audit(cohort / "new", cohort / "good")


def by_name(results):
    return {finding.file.stem: finding for finding in results.scans}


def test_unusual_scans_are_flagged_and_mapped(found):
    flagged = {name for name, finding in by_name(found).items() if finding.flagged}
    assert {"noisy", "blurred"} <= flagged
    assert sum(name.startswith("stranger") for name in flagged) <= 1
    assert [finding.unusual for finding in found.scans] == sorted(
        (finding.unusual for finding in found.scans), reverse=True
    )
    row, column = divmod(int(found.where(by_name(found)["noisy"])[1].argmax()), 128)
    assert (70 <= row < 110, 40 <= column < 90) == (True, True)


@pytest.mark.parametrize(("shift", "axis"), [(48, 1), (21, 2)])
def test_a_ghost_is_flagged_where_tissue_fills_the_image(tmp_path, shift, axis):
    # A sum of two such fields has the local texture of one.
    fields = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(11, 3, 96, 96)), (0, 0, 1, 1))
    ghosted = (fields[10] + 0.2 * np.roll(fields[10], shift, axis)) / np.hypot(1, 0.2)
    scans = {f"good/{seed}": fields[seed] for seed in range(10)} | {"new/clean": fields[10], "new/ghosted": ghosted}
    for name, field in scans.items():
        write_nifti(tmp_path / f"{name}.nii", 2 + field)
    findings = by_name(audit(tmp_path / "new", tmp_path / "good"))
    assert (findings["ghosted"].flagged, findings["clean"].flagged) == (True, False)


def test_copies_and_rescans_are_matched_and_strangers_are_not(found):
    matched = {name: (finding.nearest.stem, finding.match) for name, finding in by_name(found).items() if finding.match}
    assert matched == {"copy": ("3", "copy"), "rescan": ("5", "same subject")}


@given(st.floats(-10, 10), st.tuples(st.floats(-5, 5), st.floats(-5, 5)), st.booleans(), st.floats(0, 1.2))
def test_a_copy_is_found_in_any_pose(degrees, shift, mirrored, sigma):
    gallery = Gallery([thumbnails(scan(seed)) for seed in range(4)])
    copy = torch.from_numpy(ndimage.gaussian_filter(moved(scan(2), degrees, shift), (0, sigma, sigma)))
    match = gallery.nearest(thumbnails(1e-6 * (copy.flip(2) if mirrored else copy)[1:2]))
    assert (match.scan, match.slices, kind_of(match, 0.5)) == (2, (0, 1), "copy")


def test_a_set_is_compared_with_itself(cohort):
    results = by_name(audit([cohort / "good", cohort / "new"]))
    assert (results["3"].nearest.stem, results["3"].match, results["noisy"].flagged) == ("copy", "copy", True)


def test_a_bank_is_a_reference_and_formats_and_sizes_may_differ(cohort, encoder, tmp_path):
    mrifeat.index(encoder, cohort / "good", tmp_path / "good.bank")
    write_scan(tmp_path / "new/raw.h5")
    np.save(tmp_path / "new/signed.npy", 2 * ndimage.zoom(scan(7), (1, 1.5, 1.5), order=1) - 1)
    (tmp_path / "new/damaged.nii").write_bytes(b"nothing")
    results = audit(tmp_path / "new", tmp_path / "good.bank", encoder)
    assert {name: finding.match for name, finding in by_name(results).items()} == {"raw": None, "signed": "copy"}
    assert (results.distance, len(results.skipped)) == (None, 1)
    assert len(results.figure().axes) == 8


def test_too_few_scans_give_a_message(cohort):
    with pytest.raises(ValueError, match=r"the reference has 4 usable subject\(s\)"):
        audit(cohort / "new", sorted((cohort / "good").iterdir())[:4])
    with pytest.raises(ValueError, match="needs 5 subjects in each"):
        SetDistance().compute()


def test_the_distance_is_unbiased_and_its_interval_and_floor_hold():
    generator, results = torch.Generator().manual_seed(0), []
    for _ in range(150):
        first, second = (
            [Texture(row, torch.eye(4)) for row in torch.randn(n, 4, generator=generator)] for n in (8, 20)
        )
        results.append(separation(first, range(8), second, range(20)))
    assert abs(np.mean([result.distance for result in results])) < 0.02
    assert np.mean([result.interval[0] < 0 < result.interval[1] for result in results]) > 0.9
    assert 0.01 < np.mean([result.distance > result.floor for result in results]) < 0.12


def test_the_metric_rises_with_artefacts_and_with_lost_variety():
    real, others = (torch.stack([scan(seed, 96)[0] for seed in range(first, first + 16)]) for first in (0, 16))
    metric, found = SetDistance(), {}
    metric.update(real[:, None], real=True)
    sets = {"clean": others, "slight": blurred(others, 0.5), "strong": blurred(others, 1), "alike": others[[0, 1] * 8]}
    for name, images in sets.items():
        metric.update(2 * images - 1, real=False)
        found[name] = metric.separation()
        assert float(metric.compute()) == pytest.approx(found[name].distance)
        metric.reset(keep_real=True)
    assert found["clean"].distance < found["clean"].floor < found["slight"].distance < found["strong"].distance
    assert found["alike"].distance > found["alike"].floor
    assert found["strong"].precision < 0.5 < found["clean"].precision
    assert found["alike"].recall < 0.5 < found["clean"].recall


def test_the_command(cli, cohort, tmp_path):
    command = "audit", "--data", cohort / "new", "--reference", cohort / "good", "--csv", "a.csv", "--figure", "a.svg"
    record = json.loads(cli(*command, "--json").out)
    assert record["interval"][0] < record["distance"] < record["interval"][1]
    assert record["scans"][0].keys() >= {"file", "unusual", "nearest", "match"}
    rows = list(csv.DictReader((tmp_path / "a.csv").read_text("utf-8-sig").splitlines()))
    assert [row["file"] for row in rows] == [scan["file"] for scan in record["scans"]]
    assert ".nii" not in (tmp_path / "a.svg").read_text()
    assert "unlike the reference" in cli(*command).out
    assert "--overwrite" in cli(*command[:-4], "--csv", (tmp_path / "a.csv").rename(tmp_path / "mine.csv")).err
