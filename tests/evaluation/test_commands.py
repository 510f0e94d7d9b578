import json
import shutil
from functools import partial

import pytest

from mrifeat.evaluation import bench

from factories import phantom, write_scan


@pytest.fixture(autouse=True)
def short_instruments(monkeypatch):
    monkeypatch.setattr(bench, "conv_decoder", partial(bench.conv_decoder, steps=3))
    monkeypatch.setattr(bench, "loss_landscape", partial(bench.loss_landscape, points=3))


def test_evaluate_leaves_out_the_training_subjects(cli, run, root):
    folders = ["--data", root / "multicoil_train", root / "multicoil_val"]
    result = cli("evaluate", run / "encoder.safetensors", *folders, "--patches", 40, "--json", "--landscape", "l.svg")
    record = json.loads(result.out)
    assert (record["n_subjects"], record["n_patches"]) == (4, 40)
    assert "Left out 3 subject(s)" in result.err
    assert record["references"]["pca"]["mean"] < record["references"]["mean_patch"]["mean"]
    metrics = record["encoders"]["encoder.safetensors"]
    assert metrics["recall_gain"]["mean"] == 1
    assert {"decoder_nrmse", "ridge_nrmse", "e2", "roughness", "neighbour_ssim", "neighbour_acquisition"} <= set(
        metrics
    )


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
    assert list(json.loads(results)["encoders"]) == ["unadapted", "finetune"]

    monkeypatch.setattr(bench.Bench, "measure", lambda *_, **__: pytest.fail("measured again"))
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
