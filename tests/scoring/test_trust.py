"""Cases in which a score could be wrong in silence, or right input refused."""

import json

import nibabel
import numpy as np
import piq
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from mrifeat import ReadOptions, image_metrics, score

from dicoms import write_series
from factories import head, kspace_of, noise_like, write_h5, write_nifti

TARGET = (1000 * head(4).abs()).round().numpy()
TARGET[:, 0, 0] = 0
PREDICTION = ndimage.gaussian_filter(TARGET, (0, 0.7, 0.7))
REGION = np.zeros(TARGET.shape, bool)
REGION[1:3, 30:70, 60:95] = True


def overall(prediction, target, **options):
    return score({"a": prediction}, target, **options).overall("a")


@pytest.mark.parametrize("order", [[[0, 1], [1, -1], [2, 1]], [[1, -1], [0, 1], [2, -1]], [[2, 1], [0, 1], [1, 1]]])
def test_masks_and_predictions_are_aligned_by_geometry(tmp_path, order):
    target, halved = write_series(tmp_path / "t", TARGET), TARGET * (1 - REGION / 2)
    for name, volume in (("p.nii", np.pad(halved, [(0, 0), (0, 8), (0, 8)])), ("m.nii", REGION[:, :80].astype("u1"))):
        stored = nibabel.load(write_nifti(tmp_path / f"plain-{name}", volume))
        nibabel.save(stored.as_reoriented(np.array(order)), tmp_path / name)
    assert overall(tmp_path / "p.nii", target, mask=tmp_path / "m.nii", match_scale=True)["nrmse"] < 1e-6
    assert overall(tmp_path / "p.nii", target) == pytest.approx(overall(halved, TARGET))


def test_a_contradicting_affine_is_refused_unless_overridden(tmp_path):
    shifted = np.diag([-1.0, -1, 3, 1])
    shifted[0, 3] = 0.5
    files = write_nifti(tmp_path / "p/a.nii", PREDICTION, shifted), write_nifti(tmp_path / "a.nii", TARGET)
    with pytest.raises(ValueError, match=r"another grid.*--as-is"):
        overall(*files)
    assert overall(*files, as_is=True)["psnr"] == pytest.approx(overall(PREDICTION, TARGET)["psnr"])
    with pytest.raises(ValueError, match="has no geometry"):
        overall(
            files[1],
            write_series(tmp_path / "t", TARGET),
            mask=write_nifti(tmp_path / "m.nii", 1.0 * REGION, np.eye(4)),
        )


@pytest.mark.parametrize("degrade", [lambda x: x[:, ::-1], lambda x: x[::-1], lambda x: 3 * x, lambda x: 0 * x])
def test_every_guess_can_be_overridden(degrade):
    with pytest.raises(ValueError, match="--as-is"):
        overall(degrade(PREDICTION), TARGET)
    assert overall(degrade(PREDICTION), TARGET, as_is=True)["nrmse"] > 0.1


def test_series_are_paired_by_their_folders(tmp_path):
    for number, case in enumerate(("caseA", "caseB")):
        write_series(tmp_path / "t" / case, TARGET + number, study=case, name="IM{}.dcm")
        write_series(tmp_path / "p" / case, TARGET + number, study=case, name="out{}.dcm")
        write_nifti(tmp_path / f"n/{case}.nii", TARGET + number)
    write_nifti(tmp_path / "n/caseB.nii", TARGET[:, ::-1] + 1, np.eye(4))  # dcm2niix's order, without its affine
    scores = score([tmp_path / "p", tmp_path / "n"], tmp_path / "t")
    found = [
        (volume.prediction.name, volume.metrics["nrmse"]) for volumes in scores.sets.values() for volume in volumes
    ]
    assert found == [("caseA", 0), ("caseB", 0), ("caseA.nii", 0), ("caseB.nii", 0)]


def test_the_named_dataset_is_the_one_that_is_scored(tmp_path):
    raw = kspace_of(TARGET.astype(np.complex64), 1)
    both = write_h5(tmp_path / "p/a.h5", kspace=raw, ours=PREDICTION)
    target = write_h5(tmp_path / "t/a.h5", reconstruction=PREDICTION, truth=TARGET)
    keys = {"options": ReadOptions(key="truth"), "prediction_options": ReadOptions(key="ours")}
    assert overall(both, target, **keys) == overall(PREDICTION, TARGET)
    for options, message in ((ReadOptions(key="other"), "no dataset named"), (None, "--prediction-key")):
        with pytest.raises(ValueError, match=message):
            overall(both, target, prediction_options=options)


@given(st.sampled_from([0, np.nan, 1e6]), st.booleans(), st.booleans())
def test_nothing_outside_a_mask_counts(fill, in_target, match_scale):
    pair = [PREDICTION, TARGET]
    expected = overall(*pair, mask=REGION, match_scale=match_scale)
    pair[in_target] = np.where(REGION, pair[in_target], np.float32(fill))
    assert overall(*pair, mask=REGION, match_scale=match_scale) == expected


@given(st.floats(1e-3, 1e3), st.floats(0.1, 2))
def test_units_and_offsets_change_nothing(gain, shift):
    moved = [gain * (images / TARGET.max() - shift) for images in (PREDICTION, TARGET)]
    assert overall(*moved) == pytest.approx(overall(PREDICTION, TARGET), rel=5e-3)
    matched = score(moved[0], TARGET, match_scale=True)
    assert matched.overall("prediction")["psnr"] >= overall(PREDICTION, TARGET)["psnr"]
    assert "an offset" in matched.caption()


def test_a_stated_range_and_the_libraries_figures():
    found, unit = (
        overall(PREDICTION, TARGET, data_range=2000),
        [torch.tensor(x[:, None]) / 2000 for x in (PREDICTION, TARGET)],
    )
    assert found["psnr"] == pytest.approx(peak_signal_noise_ratio(TARGET, PREDICTION, data_range=2000))
    assert found["ssim"] == pytest.approx(
        structural_similarity(TARGET, PREDICTION, data_range=2000, channel_axis=0), 1e-5
    )
    assert (found["haarpsi"], found["vif"]) == pytest.approx((float(piq.haarpsi(*unit)), float(piq.vif_p(*unit))), 1e-4)
    assert image_metrics(PREDICTION, TARGET, (0, 2000))["psnr"] == found["psnr"]


def test_a_volume_with_nothing_to_judge_is_an_error():
    noise = np.abs(noise_like(head(2), 1.0).numpy())
    with pytest.raises(ValueError, match=r"volume 1.*empty mask"):
        score([PREDICTION, noise], [TARGET, noise], mask="body")


def test_cubes_and_interpolated_slices_are_scored():
    cube = ndimage.gaussian_filter(np.random.default_rng(0).random((41, 41, 32), np.float32), 1)
    for prediction in (np.repeat(cube[::2], 2, 0)[:41], ndimage.zoom(cube[::4], (41 / 11, 1, 1), order=1)):
        assert 0 < overall(prediction, cube)["nrmse"] < 0.1


def test_every_spot_that_stands_out_is_flagged_with_its_side():
    targets = [head(3, seed=seed, coarseness=5).abs() for seed in range(3)]
    noisy = [target + noise_like(target, 0.01, seed) for seed, target in enumerate(targets)]
    clipped = [target.clamp(max=target.quantile(0.995)) for target in targets]  # an error that this method always makes
    noisy[1][1, 50:55, 50:55] += 0.2
    noisy[1][1, 80:85, 70:75] -= 0.2
    scores = score({"noisy": noisy, "clipped": clipped}, targets)
    flagged = [
        (name, number, spot.slice, spot.row // 10, spot.extra)
        for name, volumes in scores.sets.items()
        for number, volume in enumerate(volumes)
        for spot in volume.spots
        if spot.flagged
    ]
    assert sorted(flagged) == [("noisy", 1, 1, 5, "prediction"), ("noisy", 1, 1, 8, "target")]


def test_a_lesion_in_dark_anatomy_is_found():
    truth = head(1, 160).abs()
    truth[:, 55:105, 55:105] *= 0.03
    prediction = truth + noise_like(truth, 0.01, 1)
    prediction[0, 78:84, 78:84] += 0.3
    (volume,) = score(prediction, truth + noise_like(truth, 0.01)).sets["prediction"]
    assert volume.spots[0].flagged
    assert volume.spots[0][1:3] == pytest.approx((80.5, 80.5), abs=2)


def test_titles_a_baseline_and_a_summary_that_fits_a_screen(cli, tmp_path):
    for number in range(12):
        for folder, volume in (("t", TARGET), ("a", PREDICTION), ("b", (PREDICTION + TARGET) / 2)):
            write_h5(tmp_path / f"{folder}/{number}.h5", reconstruction=volume[:1] + number * (folder != "t"))
    command = "score", "a", "b", "--target", "t", "--titles", "L1", "Ours"
    lines = cli(*command, "--mask", "body").out.splitlines()
    assert (len(lines) <= 32, "in the body" in " ".join(lines)) == (True, True)
    assert list(json.loads(cli(*command, "--baseline", "Ours", "--json").out)["paired"]) == ["L1"]
    for flags in (["--baseline", "x"], ["--figure", "f.png", "--slice", 5], ["--figure", "f.png", "--volume", "x"]):
        assert cli(*command, "--csv", "s.csv", *flags).status == 1
        assert not (tmp_path / "s.csv").exists()
