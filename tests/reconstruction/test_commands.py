import json
import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import fastmri
import h5py
import numpy as np
import pytest
import torch

import mrifeat
import recon.cli
from recon.applying import apply, problems_of
from recon.networks import build_network, load_network
from recon.settings import Settings
from recon.training import train

from factories import header, kspace_of, phantom, relative_error, write_h5, write_scan

SMALL = {"cascades": 2, "channels": 8, "layers": 3, "rows": 32, "device": "cpu"}


@pytest.fixture(scope="module")
def trained(tmp_path_factory, root):
    out = tmp_path_factory.mktemp("recon")
    train([root], out, steps=60, learning_rate=0.01, **SMALL)
    return out


@pytest.fixture
def command(cli):
    return partial(cli, main=recon.cli.main)


def read(path):
    with h5py.File(path) as file:
        return file["reconstruction"][()]


def test_from_scans_to_a_table_of_l1_against_perceptual(command, cli, trained, root, run):
    result = command("train", "--data", root, "--out", "more", "--init", trained, "--encoder", run, "--steps", 2)
    assert "balanced at every step" in result.out
    assert "validation at step 2: NRMSE" in result.out
    for name, network in (("zero", "zero-filled"), ("l1", trained), ("ours", "more")):
        assert command("apply", network, "--data", root, "--out", name).status == 0
    scores = json.loads(cli("score", run, "zero", "l1", "ours", "--target", root, "--json").out)
    assert scores["paired"]["l1"]["nrmse"]["high"] < 0
    assert scores["sets"]["ours"]["overall"]["nrmse"] < 0.25


@pytest.mark.parametrize("model", ["modl", "varnet"])
def test_resuming_ends_as_an_unbroken_run(root, run, tmp_path, model):
    start = partial(train, [root], steps=3, model=model, encoder=run, **SMALL)
    with pytest.raises(KeyboardInterrupt):
        start(tmp_path / "a", progress=lambda *_: signal.raise_signal(signal.SIGINT))
    assert start(tmp_path / "a", resume=True)["losses"] == start(tmp_path / "b")["losses"]
    torch.testing.assert_close(*(load_network(tmp_path / name).state_dict() for name in "ab"), rtol=0, atol=0)


def test_a_turn_of_the_data_turns_the_image_alike(trained, root):
    network, problem = load_network(trained), next(problems_of(mrifeat.find_scans(root).files[0], Settings()))
    with torch.no_grad():
        assert relative_error(network(replace(problem, data=1j * problem.data)), 1j * network(problem)) < 1e-3


def test_without_the_refiner_one_coils_image_keeps_the_measured_data(tmp_path):
    path = write_scan(tmp_path / "a.h5", phantom(1, (40, 90)), coils=1)
    problem = next(problems_of(mrifeat.open_scan(path), Settings()))
    misfits = {}
    for refine in (True, False):
        network = build_network(Settings(refine=refine)).eval().requires_grad_(False)
        for parameter in network.parameters():
            parameter.fill_(-12 if parameter is network.log_damping else 0.01)
        misfits[refine] = relative_error(problem.sense.forward(network(problem)), problem.measured)
    assert misfits[False] < 1e-3 < misfits[True]


def test_single_coil_mixed_sizes_and_bad_files(tmp_path, caplog):
    write_scan(tmp_path / "data/a.h5", phantom(2, (40, 90)), coils=1)
    write_scan(tmp_path / "data/b.h5", phantom(1, (48, 77)), coils=2, seed=1)
    write_h5(tmp_path / "data/bad.h5", kspace=np.full((1, 2, 40, 90), np.nan, np.complex64))
    write_scan(tmp_path / "data/c.h5", phantom(1, (40, 90)), seed=2)
    record = train([tmp_path / "data"], tmp_path / "run", steps=4, **SMALL)
    assert 0 < record["validation"]["nrmse"] < 0.5
    assert "bad.h5 has NaN" in caplog.text
    written, skipped = apply(tmp_path / "run", [tmp_path / "data"], tmp_path / "out", training_subjects=True)
    assert [read(path).shape for path in written] == [(2, 40, 90), (1, 48, 77), (1, 40, 90)]
    assert len(skipped) == 1


def test_a_test_file_is_taken_as_it_is(trained, tmp_path):
    volume = 1e-4 * phantom(2)
    full = write_scan(tmp_path / "full/a.h5", volume, subject="new")
    mask = next(problems_of(mrifeat.open_scan(full), Settings())).mask.numpy()
    kspace = kspace_of(volume, oversample=True) * mask
    kspace[1] = 0
    test = write_h5(tmp_path / "test/a.h5", kspace=kspace, mask=mask, ismrmrd_header=header(104, 104))
    (first,), (second,) = (apply(trained, [path], path.parent / "out")[0] for path in (full, test))
    assert relative_error(read(second)[0], read(first)[0]) < 0.05
    assert relative_error(read(second)[0], np.abs(volume[0])) < 0.25
    assert not read(second)[1].any()
    with pytest.raises(ValueError, match="undersampled"):
        train([test], tmp_path / "run")


def test_apply_never_replaces_a_scan(command, root, tmp_path):
    scan = Path(shutil.copy(root / "multicoil_val/scan3.h5", tmp_path))
    before = scan.read_bytes()
    assert "never replaced" in command("apply", "zero-filled", "--data", scan, "--out", ".", "--overwrite").err
    assert scan.read_bytes() == before
    arguments = "apply", "zero-filled", "--data", scan, "--out", "out"
    assert [command(*arguments, *more).status for more in ([], [], ["--overwrite"])] == [0, 1, 0]


def test_without_the_extra_it_says_how_to_get_it(command, monkeypatch):
    monkeypatch.setattr(recon.cli, "find_spec", lambda name: None)
    assert 'pip install ".[recon]"' in command("train", "--data", ".", "--out", "x").err


def test_zero_filled_is_fastmris_and_the_phase_can_be_kept(trained, tmp_path):
    scan = write_scan(tmp_path / "a.h5", phantom(1), coils=12, subject="new")
    mask = next(problems_of(mrifeat.open_scan(scan), Settings())).mask
    with h5py.File(scan) as file:
        coils = fastmri.ifft2c(torch.view_as_real(torch.from_numpy(file["kspace"][()]) * mask))
    expected = mrifeat.center_crop(fastmri.rss_complex(coils, 1), (104, 104))
    assert relative_error(read(apply("zero-filled", [scan], tmp_path / "zero")[0][0]), expected) < 1e-5
    (plain,), (kept,) = (apply(trained, [scan], tmp_path / str(flag), complex=flag)[0] for flag in (False, True))
    np.testing.assert_allclose(np.abs(read(kept)), read(plain), rtol=1e-5)
    assert mrifeat.score(kept, scan).overall("a.h5")["phase_error"] < 5


@pytest.mark.skipif(sys.platform != "linux", reason="workers are forked only on Linux")
def test_workers_do_not_run_the_users_script_again(root, tmp_path):
    script = tmp_path / "script.py"
    call = f"train([Path({str(root)!r})], Path('run'), steps=2, workers=1, **{SMALL})"
    script.write_text(
        f"from pathlib import Path\nfrom recon.training import train\nprint('started', flush=True)\n{call}"
    )
    assert subprocess.check_output([sys.executable, script], cwd=tmp_path, text=True).count("started") == 1


def test_sigterm_to_the_whole_job_saves_a_checkpoint(root, tmp_path):
    def stop(done, *_):
        if done == 2:
            for process in (*multiprocessing.active_children(), multiprocessing.current_process()):
                os.kill(process.pid, signal.SIGTERM)
            time.sleep(0.3)

    with pytest.raises(KeyboardInterrupt):
        train([root], tmp_path, cascades=1, channels=4, layers=2, steps=9, workers=2, device="cpu", progress=stop)
    assert (tmp_path / "checkpoint.safetensors").exists()


def test_training_subjects_are_neither_reconstructed_nor_scored(cli, root, tmp_path):
    flat = shutil.copytree(root / "multicoil_val", tmp_path / "flat")
    record = train([flat], tmp_path / "run", steps=1, cascades=1, channels=4, precision="float32")
    (flat / "scan3.h5").rename(flat / "renamed.h5")
    assert len(record["data"]["subjects"]) == 3
    for method in ("run", "zero-filled"):
        cli("apply", method, "--data", flat, "--out", f"{method}-out", main=recon.cli.main)
    assert [path.name for path in (tmp_path / "run-out").iterdir()] == ["scan6.h5"]
    scores = mrifeat.score([tmp_path / "zero-filled-out", tmp_path / "run-out"], flat)
    assert [volume.name.name for volume in scores.volumes] == ["scan6.h5"]
    assert len(apply(tmp_path / "run", [flat], tmp_path / "all", training_subjects=True)[0]) == 4


def test_bfloat16_can_be_turned_off(root, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": True})
    settings = {"steps": 3, "cascades": 1, "channels": 4, "device": "cpu"}
    losses = [train([root], tmp_path / name, precision=name, **settings)["losses"] for name in ("auto", "float32")]
    monkeypatch.setattr(torch.cpu, "get_capabilities", dict)
    assert losses[0] != losses[1] == train([root], tmp_path / "plain", **settings)["losses"]
