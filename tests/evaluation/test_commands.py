import json
import shutil
from functools import partial

import numpy as np
import pytest

from mrifeat import Estimate, Evaluation, Measured
from mrifeat.evaluation import held_out

from factories import phantom, write_scan


@pytest.fixture(autouse=True)
def short_instruments(monkeypatch):
    monkeypatch.setattr(held_out, "conv_decoder", partial(held_out.conv_decoder, steps=3))
    monkeypatch.setattr(held_out, "loss_landscape", partial(held_out.loss_landscape, points=3))


def test_evaluate_leaves_out_the_training_subjects(cli, run, root):
    folders = ["--data", root / "multicoil_train", root / "multicoil_val"]
    result = cli("evaluate", run / "encoder.safetensors", *folders, "--patches", 40, "--json", "--landscape", "l.svg")
    record = json.loads(result.out)
    assert (record["n_subjects"], record["n_patches"]) == (4, 40)
    assert "Left out 3 subject(s)" in result.err
    assert record["references"]["pca"]["mean"] < record["references"]["mean_patch"]["mean"]
    metrics = record["encoders"]["encoder.safetensors"]
    assert metrics["recall_gain"]["mean"] == 1
    assert ("decoder_nrmse" in metrics) != any("withheld" in note for note in record["notes"])
    assert "1 of 1" in result.err
    assert {"ridge_nrmse", "e2", "roughness", "neighbour_ssim", "neighbour_acquisition"} <= set(metrics)


def test_compare_writes_its_report_and_picks_up_where_it_stopped(
    cli, root, weights, tiny_config, tmp_path, monkeypatch
):
    shutil.copytree(root, tmp_path / "data")
    shutil.move(tmp_path / "data/multicoil_val/scan3.h5", tmp_path / "data/multicoil_val/<img onerror=x>.h5")
    arguments = ["compare", "--anatomy", "brain", "--data", "data", "--weights", weights, "--config", tiny_config]
    arguments += ["--patches", 12, "--out", "out", "--methods", "finetune", "--seeds", 0, 1]
    first = cli(*arguments)
    assert first.status == 0
    page = (tmp_path / "out/report.html").read_text()
    assert page.count('src="data:image/png') == page.count("<img ") == 4
    assert "onerror=" not in page
    assert all(words in page for words in ("Few-Shot Domain", "pixel correlation", "Difference from", "two augmented"))
    results = (tmp_path / "out/results.json").read_text()
    assert list(json.loads(results)["encoders"]) == ["unadapted", "closed-form", "finetune"]

    monkeypatch.setattr(held_out.HeldOut, "measure", lambda *_, **__: pytest.fail("measured again"))
    assert "Training" not in cli(*arguments).out
    assert (tmp_path / "out/results.json").read_text() == results
    assert "steps was 2, now 3" in cli(*arguments, "--steps", 3).err


def test_labels_add_precision_and_a_linear_probe(cli, run, tmp_path):
    for seed in range(7):
        write_scan(tmp_path / f"data/{seed}.h5", phantom(1, (150, 150), 30 + seed, (1, 6)[seed % 2]), seed=30 + seed)
    (tmp_path / "l.csv").write_text("file,label\n" + "".join(f"{n},{('fine', 'coarse')[n % 2]}\n" for n in range(6)))
    shutil.copytree(run, "twin")
    result = cli("evaluate", run, "twin", "--data", "data", "--labels", "l.csv", "--quick", "--patches", 60, "--json")
    record = json.loads(result.out)
    assert (record["n_subjects"], "Left out 1 file(s) with no label" in result.err) == (6, True)
    metrics = next(iter(record["encoders"].values()))
    assert min(metrics[key]["mean"] for key in ("precision_clean", "probe_accuracy")) > 0.9
    assert {"precision_noisy", "kept_undersampled", "recall_undersampling"} <= record["references"].keys()
    assert next(iter(record["differences"].values()))["precision_clean"]["mean"] == 0


def test_a_decoder_that_loses_to_its_shuffled_control_is_withheld():
    def measured(**values):
        return Measured({name: Estimate.of([value, value + 0.01]) for name, value in values.items()})

    encoders = {
        "good": measured(decoder_nrmse=0.3, ridge_nrmse=0.4),
        "bad": measured(decoder_nrmse=0.6, ridge_nrmse=0.5),
    }
    evaluation = Evaluation.of(None, measured(decoder_on_shuffled=0.5), encoders)
    assert [list(measured.metrics) for measured in evaluation.encoders.values()] == [
        ["decoder_nrmse", "ridge_nrmse"],
        ["ridge_nrmse"],
    ]
    assert ["of bad is withheld" in note for note in evaluation.notes] == [True]
    assert "0.605" not in "".join(map(str, evaluation.tables()))


def test_outlines_add_the_precision_for_organs(cli, run, tmp_path):
    (tmp_path / "outlines").mkdir()
    rows, columns = np.mgrid[:200, :200]
    for seed in range(4):
        organs = (columns > 100 + 4 * seed) + 1
        image = np.abs(phantom(1, (200, 200), seed)) * (1 + 0.8 * np.sin(np.where(organs == 1, rows, columns)))
        write_scan(tmp_path / f"data/case{seed}.h5", image + 0j, coils=1, seed=40 + seed)
        np.save(tmp_path / f"outlines/case{seed}_gt.npy", organs[None])
    arguments = ["evaluate", run, "--data", "data", "--labels", "outlines", "--quick", "--patches", 200, "--json"]

    def precision():
        return next(iter(json.loads(cli(*arguments).out)["encoders"].values()))["organ_precision"]["mean"]

    assert precision() > 0.8
    for seed in (0, 1):  # with half of the outlines swapped, one of a subject's three others agrees with it
        np.save(path := tmp_path / f"outlines/case{seed}_gt.npy", 3 - np.load(path))
    assert precision() < 0.5
    np.save(path, np.ones((1, 100, 100), int))
    assert "case1_gt.npy has shape (1, 100, 100)" in cli(*arguments).err


def test_compare_calls_each_row_what_it_is(cli, root, weights, tiny_config, tmp_path):
    (tmp_path / "other.toml").write_text(tiny_config.read_text() + "damage = true\n")
    arguments = [
        "--anatomy",
        "brain",
        "--data",
        root,
        "--weights",
        weights,
        "--patches",
        12,
        "--quick",
        "--no-landscape",
    ]
    assert cli("compare", *arguments, "--methods", "few-max", "--config", "other.toml", "--out", "out").status == 0
    assert list(json.loads((tmp_path / "out/results.json").read_text())["encoders"])[2:] == ["max-degradation"]
    assert "CutMix" not in (tmp_path / "out/report.html").read_text()
    assert json.loads((tmp_path / "out/few-max-seed0/run.json").read_text())["settings"]["method"] == "max-degradation"
