import csv
import json

import numpy as np

from mrifeat import Encoder, ProjectAndProbe, label_scans, probe_scans

from factories import phantom, write_scan


def test_probe_then_label(cli, run, encoder, tmp_path):
    rows = ["Site labels", "File;Label", "lost.h5;fine"]
    for seed in range(8):
        name, coarseness = (("=fine", 1.0), ("coarse", 6.0))[seed % 2]
        folder = tmp_path / ("source" if seed < 4 else "target")
        write_scan(folder / f"{seed}.h5", phantom(1, (150, 150), seed, coarseness), coils=1, seed=seed)
        rows.append(f"{seed}.h5;{name}")
    (tmp_path / "labels.csv").write_text("\n".join(rows))
    arguments = "probe", run, "--source", "source", "--target", "target", "--seeds", 2
    assert "pass --labels" in cli(*arguments).err

    result = cli(*arguments, "--source", "target", "--labels", "labels.csv", "--predict", "target", "--json")
    assert "lost.h5" in result.err
    assert "Left out 4 source file(s)" in result.err
    assert list(json.loads(result.out)["by_method"]) == [
        "pro2-shrink",
        "pro2",
        "random",
        "dfr",
        "teney",
        "no-orthogonality",
    ]
    predictions = (tmp_path / "runs/probe/predictions.csv").read_text("utf-8-sig")
    assert [row["label"] for row in csv.DictReader(predictions.splitlines())] == ["'=fine", "coarse"] * 2
    assert "--overwrite" in cli(*arguments).err

    assert cli("label", run, "runs/probe/probe.safetensors", "--data", "target", "--out", "again.csv").status == 0
    assert (tmp_path / "again.csv").read_text("utf-8-sig") == predictions
    Encoder(encoder.architecture).save(tmp_path / "other")
    assert "another encoder" in cli("label", "other", "runs/probe/probe.safetensors", "--data", "target").err


def test_one_csv_of_subjects_covers_source_and_target(cli, run, tmp_path):
    for seed in range(9):
        path = tmp_path / ("source" if seed < 5 else "target") / f"{seed}.h5"
        write_scan(path, phantom(1, (150, 150), seed), coils=1, seed=seed, acquisition=("T1", "T2")[seed % 2])
    (tmp_path / "subjects.csv").write_text("file,subject\n0.h5,repeat\n8.h5,repeat\n")
    result = cli("probe", run, "--source", "source", "--target", "target", "--seeds", 1, "--subjects", "subjects.csv")
    assert (result.status, result.err) == (0, "Left out 1 source file(s) of subjects that are in the target.\n")


def test_python_writes_the_commands_folder(encoder, tmp_path):
    for seed in range(8):
        path = tmp_path / ("source" if seed < 4 else "target") / f"{seed}.h5"
        write_scan(path, phantom(1, (150, 150), seed), coils=1, seed=seed, acquisition=("T1", "T2")[seed % 2])
    target, out = tmp_path / "target", tmp_path / "out"
    _, probe = probe_scans(encoder, tmp_path / "source", target, seeds=1, out=out, predict=target)
    assert {path.name for path in out.iterdir()} == {
        "probe.safetensors",
        "results.json",
        "accuracy.png",
        "predictions.csv",
    }
    assert (ProjectAndProbe.load(out / "probe.safetensors").coef_ == probe.coef_).all()


def test_a_scan_unlike_the_training_data_is_flagged(encoder, tmp_path):
    for seed in range(12):
        path = tmp_path / ("source", "target", "new")[min(seed // 5, 2)] / f"{seed}.h5"
        write_scan(path, phantom(3, (150, 150), seed), coils=1, seed=seed, acquisition=("T1", "T2")[seed % 2])
    stripes = np.cos(np.arange(150) / 2) > 0
    write_scan(tmp_path / "new/z.h5", phantom(1, (150, 150), coarseness=30) * stripes, coils=1, seed=99)
    probe_scans(encoder, tmp_path / "source", tmp_path / "target", seeds=1, out=tmp_path / "out")
    predictions = label_scans(encoder, tmp_path / "out/probe.safetensors", tmp_path / "new")
    assert [prediction.unfamiliar for prediction in predictions] == [False, False, True]
