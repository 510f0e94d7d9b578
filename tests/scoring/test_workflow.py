import csv
import json
import os
import shutil
import subprocess

import h5py
import nibabel
import numpy as np
import pytest
import scipy.io
from scipy import ndimage, stats

from mrifeat import Estimate, ReadOptions, image_metrics, score
from mrifeat._core.intervals import holm

from factories import blurred, head, noise_like, phantom, write_h5, write_scan

TARGET = np.abs(phantom(4, (64, 64)))
PREDICTION = ndimage.gaussian_filter(TARGET, (0, 0.7, 0.7))


def write_set(folder, root, level, suffix=""):
    for number, path in enumerate(sorted((root / "multicoil_val").iterdir())):
        with h5py.File(path) as file:
            target = file["reconstruction_rss"][()]
        noise = level * np.random.default_rng(number).standard_normal(target.shape)
        write_h5(folder / f"{path.stem}{suffix}.h5", reconstruction=target + noise)
    return folder


def overall(*arguments, **options):
    scores = score(*arguments, **options)
    return scores.overall(next(iter(scores.sets)))


def test_intervals_and_tests_are_paired_and_over_subjects():
    first, second = Estimate.over("aabc", [1, 3, 5, 9]), Estimate.over("aabc", [1, 1, 3, 8.5])
    expected, difference = stats.ttest_rel([2, 5, 9], [1, 3, 8.5]), first - second
    assert (difference.low, difference.high) == pytest.approx(tuple(expected.confidence_interval()))
    assert difference.p_value == pytest.approx(expected.pvalue)
    assert first.with_deviation(".1f") == "5.3 ± 3.5"
    assert Estimate.of([1]).low is Estimate.of([1]).p_value is None
    assert holm({"a": 0.04, "b": 0.01, "c": 0.03, "d": 0.9}) == pytest.approx(
        {"b": 0.04, "c": 0.09, "a": 0.09, "d": 0.9}
    )


def test_the_command_compares_sets(cli, run, root, tmp_path):
    sets = write_set(tmp_path / "good", root, 0.01, "_recon"), write_set(tmp_path / "=$bad$", root, 0.05)
    result = cli("score", run, *sets, "--target", root, "--json", "--csv", "s.csv", "--figure", "s.png")
    scores = json.loads(result.out)
    assert scores["paired"]["=$bad$"]["distance"]["low"] > 0 > scores["paired"]["=$bad$"]["ssim"]["high"]
    assert scores["p_values"]["=$bad$"]["psnr"] < 0.01
    assert result.err == "Only magnitudes are compared where a prediction has no phase.\n"
    rows = list(csv.DictReader((tmp_path / "s.csv").read_text("utf-8-sig").splitlines()))
    assert [(row["set"], row["slice"]) for row in rows[16:20]] == [("'=$bad$", n) for n in ("all", "0", "1", "2")]
    assert float(rows[0]["ssim"]) == pytest.approx(np.mean([float(row["ssim"]) for row in rows[1:4]]))
    assert (tmp_path / "s.png").read_bytes().startswith(b"\x89PNG")


def test_overall_and_paired_rows_agree_when_subjects_have_unequal_volumes(tmp_path):
    for number, (first, second) in enumerate([(0.01, 0.02)] * 3 + [(0.03, 0.01)]):
        write_h5(tmp_path / f"t/{number}.h5", {"patient_id": "ab"[number // 3]}, reconstruction_rss=TARGET)
        for name, error in (("one", first), ("two", second)):
            write_h5(tmp_path / f"{name}/{number}.h5", reconstruction=TARGET * (1 + error))
    scores = score([tmp_path / "one", tmp_path / "two"], tmp_path / "t")
    assert (scores.overall("one")["nrmse"], scores.overall("two")["nrmse"]) == pytest.approx((0.02, 0.015), rel=1e-3)
    assert scores.paired()["two"]["nrmse"].mean == pytest.approx(-0.005, rel=1e-3)


def test_a_perfect_reconstruction_is_valid_json(cli, root, tmp_path):
    file = write_set(tmp_path, root, 0) / "scan3.h5"
    found = json.loads(cli("score", file, "--target", root, "--json", "--figure", "f.pdf").out)["sets"]["scan3.h5"]
    assert found["overall"] == {"distance": 0, "nrmse": 0, "psnr": None, "ssim": 1, "hfen": 0} | {
        name: pytest.approx(1, abs=1e-4) for name in ("haarpsi", "vif")
    }
    assert found["volumes"][0]["spots"] == []


def test_every_format_and_arrays_give_the_same(tmp_path):
    np.save(tmp_path / "a_gt.npy", TARGET)
    np.save(tmp_path / "a_recon.npy", PREDICTION)
    np.savez(tmp_path / "recon-a.npz", image=PREDICTION, other=TARGET)
    scipy.io.savemat(tmp_path / "A.mat", {"image": PREDICTION.transpose(1, 2, 0)})
    nibabel.save(nibabel.Nifti1Image(PREDICTION.transpose(1, 2, 0), np.eye(4)), tmp_path / "a.pred.nii.gz")
    expected = overall(PREDICTION, TARGET)
    assert {name: expected[name] for name in ("nrmse", "psnr", "ssim", "hfen")} == image_metrics(PREDICTION, TARGET)
    assert overall(None, {"ours": [PREDICTION] * 2}, np.stack([TARGET] * 2)) == expected
    for name in ("a_recon.npy", "recon-a.npz", "A.mat", "a.pred.nii.gz"):
        options = ReadOptions(key="image") if name.endswith("npz") else None
        assert overall(tmp_path / name, target=tmp_path / "a_gt.npy", prediction_options=options) == pytest.approx(
            expected
        )


def test_missing_foreign_and_differently_named_files_are_named(tmp_path, caplog):
    for name in ("s1", "s10", "s2", "s3"):
        write_h5(tmp_path / f"t/{name}/{name}.h5", reconstruction_rss=TARGET)
    for name, maker in {"s1": "old", "s10": "new", "s2": "new"}.items():
        write_h5(tmp_path / f"p/{name}_recon.h5", {"made_by": maker}, reconstruction=PREDICTION)
    os.utime(tmp_path / "p/s2_recon.h5", (0, 0))  # as copying leaves them, which means nothing
    scores = score(tmp_path / "p", tmp_path / "t")
    assert [(v.prediction.stem, v.target.stem) for v in scores.sets["p"]] == [
        (f"{n}_recon", n) for n in ("s10", "s1", "s2")
    ]
    score(tmp_path / "p/s1_recon.h5", tmp_path / "t/s3/s3.h5")
    for words in (
        "no prediction: s3.h5",
        "s1_recon.h5 was made by another network",
        "names differ",
    ):
        assert words in caplog.text
    assert "s2_recon" not in caplog.text
    shutil.copy(tmp_path / "p/s1_recon.h5", tmp_path / "p/s1_old.h5")
    with pytest.raises(ValueError, match=r"s1_old\.h5 and .*s1_recon\.h5 both match s1\.h5"):
        score(tmp_path / "p", tmp_path / "t")


@pytest.mark.parametrize(
    ("name", "datasets", "message"),
    [
        ("other.h5", {"reconstruction": np.ones((3, 104, 104))}, "no target of the same name"),
        ("scan3_2.h5", {"reconstruction": np.ones((3, 104, 104))}, "no target of the same name"),
        ("scan3.h5", {"reconstruction": np.ones((2, 104, 104))}, r"shape \(2, 104, 104\)"),
        ("scan3.h5", {"reconstruction": np.full((3, 104, 104), np.nan)}, "NaN"),
        ("scan3.h5", {"image": np.ones((3, 104, 104))}, "no 'reconstruction'"),
    ],
)
def test_bad_predictions_are_named(root, tmp_path, name, datasets, message):
    with pytest.raises(ValueError, match=f"{name}.*{message}"):
        score(write_h5(tmp_path / name, **datasets).parent, root)


def test_sets_must_hold_the_same_volumes(root, tmp_path):
    sets = write_set(tmp_path / "a", root, 0), write_set(tmp_path / "b", root, 0)
    (sets[1] / "scan4.h5").unlink()
    with pytest.raises(ValueError, match=r"b lacks scan4\.h5"):
        score(sets, root)


@pytest.mark.parametrize(
    ("degrade", "cause"),
    [
        (lambda x: 255 * x, "25. times its target's scale.*--match-scale"),
        (lambda x: x / 2, "0.49. times"),
        (lambda x: ndimage.zoom(x, (1, 2, 2)), "another grid"),
        (lambda x: x[:, ::2, ::2], "another grid"),
        (lambda x: x[:, 8:-8, 8:-8], "whole field of view"),
        (lambda x: x[:, ::-1], "upside down"),
        (lambda x: x[:, :, ::-1], "mirrored"),
        (lambda x: x.transpose(0, 2, 1), "transposed"),
        (lambda x: np.rot90(x, 1, (1, 2)), "rot90 three times"),
        (lambda x: np.fft.fftshift(x, (1, 2)), "fftshift"),
        (lambda x: x[::-1], "reverse order"),
        (lambda x: x[[0, 2, 1, 3]], "slice 1 is the target's slice 2"),
        (lambda x: x.transpose(1, 2, 0), "slice axis first"),
        (lambda x: 0 * x, "all zeros"),
    ],
)
def test_a_plain_mismatch_is_refused_with_its_cause(degrade, cause):
    with pytest.raises(ValueError, match=cause):
        score(degrade(PREDICTION), TARGET)


def test_a_bad_reconstruction_and_a_larger_field_of_view_are_scored():
    awful = ndimage.gaussian_filter(TARGET, (0, 5, 5)) + 0.3 * np.random.default_rng(0).standard_normal(TARGET.shape)
    assert overall(awful, TARGET)["nrmse"] > 0.5
    scores = score(np.pad(PREDICTION, [(0, 0), (32, 32), (3, 3)]), TARGET)
    assert scores.overall("prediction") == overall(PREDICTION, TARGET)
    assert "cropped" in " ".join(scores.record()["notes"])


def test_match_scale_fits_one_factor_for_each_volume():
    scores = score([255 * TARGET, 1e-9 * TARGET], [TARGET, TARGET], match_scale=True)
    assert [volume.factor for volume in scores.sets["prediction"]] == pytest.approx([1 / 255, 1e9], rel=1e-5)
    assert scores.overall("prediction")["nrmse"] < 1e-6
    assert "factor" in " ".join(scores.record()["notes"])


def test_masks_from_files_arrays_and_the_body(tmp_path):
    target = head(2).abs().numpy()
    body = target > 0.2
    degraded = 1.1 * target + 0.2 * (ndimage.distance_transform_edt(~body[0]) > 8)
    for folder, name, array in (("t", "a", target), ("p", "a", degraded), ("m", "a_mask", body)):
        (tmp_path / folder).mkdir()
        np.save(tmp_path / folder / name, array)
    files = tmp_path / "p", tmp_path / "t"
    assert overall(*files)["nrmse"] > 0.3
    for mask in ("body", tmp_path / "m", write_h5(tmp_path / "one.h5", mask=body[0]), body):
        found = overall(*files, mask=mask)
        assert found["nrmse"] == pytest.approx(0.1, rel=1e-3)
        assert found["ssim"] > 0.98
    with pytest.raises(ValueError, match="the mask has shape"):
        score(*files, mask=body[:, :100])
    with pytest.raises(ValueError, match=r"no mask for a\.npy"):
        score(*files, mask=write_h5(tmp_path / "other/b.h5", mask=body).parent)


@pytest.mark.parametrize("coils", [1, 3])
def test_complex_pairs_are_judged_as_complex(tmp_path, coils):
    volume = phantom()
    target = write_scan(tmp_path / "a.h5", volume, coils=coils)
    random_phase = volume * np.exp(2j * np.pi * np.random.default_rng(0).random(volume.shape))
    right, wrong = (
        overall(write_h5(tmp_path / "p/a.h5", reconstruction=images), target) for images in (volume, random_phase)
    )
    assert right["phase_error"] < 5 < 80 < wrong["phase_error"]
    assert right["nrmse"] < 0.1 < 1 < wrong["nrmse"]
    assert 10 * right["distance"] < wrong["distance"]


def test_one_set_of_magnitudes_makes_it_magnitudes_for_all():
    scores = score({"complex": phantom().conj(), "real": np.abs(phantom())}, phantom())
    assert scores.overall("complex")["nrmse"] < 1e-6
    assert "phase_error" not in scores.metrics


@pytest.fixture(scope="module")
def with_a_lesion(tmp_path_factory):
    folder, target = tmp_path_factory.mktemp("lesion"), head(3, coarseness=6).abs()
    outputs = {
        "ours & 100%_[a]": blurred(target, 0.7) + noise_like(target, 0.01),
        "bad": target + noise_like(target, 0.3),
    }
    outputs["ours & 100%_[a]"][2, 70:75, 50:55] += 0.2
    for subject in ("ann", "bob"):
        write_h5(folder / f"t/{subject}.h5", {"patient_id": subject}, reconstruction_rss=target)
        for name, images in outputs.items():
            write_h5(folder / name / f"{subject}.h5", reconstruction=images if subject == "ann" else blurred(target))
    return score([folder / name for name in outputs], folder / "t")


def test_the_worst_spot_is_listed_and_zoomed_on_and_no_name_is_drawn(with_a_lesion):
    spot = with_a_lesion.sets["ours & 100%_[a]"][0].spots[0]
    assert spot[:3] == pytest.approx((2, 72, 52), abs=1)
    figure = with_a_lesion.figure()
    assert [
        sum(bool(axes.images) for axes in drawn.axes) for drawn in (figure, with_a_lesion.figure(diagnostic=True))
    ] == [
        8,
        10,
    ]
    assert (figure.axes[0].get_title(), figure.get_figwidth()) == ("target", pytest.approx(7, abs=0.01))
    assert figure.axes[0].patches[0].get_bbox().contains(spot.column, spot.row)
    assert figure.axes[7].images[0].get_clim()[1] < 50  # the bad set's errors reach 100%
    chosen = with_a_lesion.figure(volume="bob", slice=1, zoom=(30, 40, 20), names=True).axes[0]
    assert (chosen.get_title(), chosen.patches[0].get_xy()) == ("target: bob.h5, slice 1", (29.5, 19.5))
    for options, message in (
        ({"volume": "eve"}, "named eve"),
        ({"slice": 3}, "no slice 3"),
        ({"zoom": (200, 3, 20)}, "128×128"),
    ):
        with pytest.raises(ValueError, match=message):
            with_a_lesion.figure(**options)


def test_the_latex_table_escapes_names(with_a_lesion, tmp_path):
    with_a_lesion.write_latex(tmp_path / "table.tex")
    text = (tmp_path / "table.tex").read_text("utf-8")
    assert r"ours \& 100\%\_{[}a] & " in text
    assert {
        line.replace(r"\&", "").count("&") for line in text.splitlines() if " & " in line and "multicolumn" not in line
    } == {7}
    assert all(part in text for part in (r"\caption{Mean $\pm$ SD", "whole image", r"PSNR (dB)$\uparrow$", r"\textbf{"))
    if shutil.which("pdflatex"):
        source = r"\documentclass{article}\usepackage{booktabs}\begin{document}\input{table}\end{document}"
        subprocess.run(["pdflatex", "-halt-on-error", source], cwd=tmp_path, check=True, capture_output=True)
