import json
import subprocess
import sys

import huggingface_hub
import pytest

from mrifeat import Encoder, read_scan
from mrifeat.adaptation import workflow
from mrifeat.scans.synthetic import write_synthetic_scans

from factories import phantom, write_scan


def test_adapt_from_a_saved_set_equals_adapt_from_scans(cli, root, weights, tiny_config, encoder):
    assert cli("patches", "--data", root, "--out", "set", "--config", tiny_config).status == 0
    assert "--overwrite" in cli("patches", "--data", root, "--out", "set").err
    result = cli(
        "adapt", "--anatomy", "brain", "--data", "set", "--config", tiny_config, "--weights", weights, "--device", "cpu"
    )
    assert (
        result.out.index("3 subject(s), 9 slices, 36 patches")
        < result.out.index("on cpu")
        < result.out.index("step 1/2")
    )
    namespace = {}
    exec("\n".join(line.strip() for line in result.out.splitlines()[-2:]), namespace)
    assert namespace["loss"].mode == "dense"
    assert Encoder.load("runs/brain").fingerprint() == encoder.fingerprint()


def test_the_demo_is_marked(cli, weights, tiny_config, tmp_path):
    (tmp_path / "demo.toml").write_text(tiny_config.read_text().replace("slice = 4", "slice = 1") + "slices = 1\n")
    result = cli("adapt", "--anatomy", "knee", "--config", "demo.toml", "--weights", weights, "--json")
    assert all(word in result.err for word in ("SYNTHETIC", "fastMRI", "M4Raw"))
    assert json.loads(result.out)["steps"] == 2
    assert (tmp_path / "runs/knee-demo/DEMO.txt").exists()
    assert (tmp_path / "runs/knee-demo/demo.png").stat().st_size > 10_000
    assert Encoder.load("runs/knee-demo").provenance.demo


def test_synthetic_subjects_differ(tmp_path):
    write_synthetic_scans(tmp_path, "brain", subjects=2, slices=1)
    first, second = (read_scan(path).images for path in sorted(tmp_path.iterdir()))
    assert (first.abs() - second.abs()).norm() > 0.2 * first.norm()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--data", "nowhere"], "nowhere does not exist"),
        (["--data", "."], "no scan files"),
        (["--config", "papr"], "paper"),
        (["--device", "cuda:99"], "--device cpu"),
        (["--device", "gpu"], "unknown device"),
        (["--out", "file/run"], "cannot write"),
        (["--steps", "1", "--epochs", "1"], "give one"),
        (["--steps", "-1"], "at least 0"),
        (["--epochs", "2.7"], "2.7"),
        (["--method", "fewmax"], "few-max"),
        (["--stepz", "1"], "--stepz"),
        (["--anchor", "file"], "give one"),
    ],
)
def test_bad_input_is_one_line_before_any_work(cli, weights, tmp_path, monkeypatch, arguments, message):
    (tmp_path / "file").touch()
    monkeypatch.setattr(workflow, "_demo_patches", lambda *_: pytest.fail("started work"))
    result = cli("adapt", "--anatomy", "brain", "--weights", weights, *arguments)
    assert result.status != 0
    assert (result.out, result.err.count("\n")) == ("", 1)
    assert message in result.err


def test_no_network_is_an_error_and_not_random_weights(cli, root, monkeypatch):
    def offline(*_, **__):
        raise ConnectionError

    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_, **__: None)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", offline)
    result = cli("adapt", "--anatomy", "brain", "--data", root)
    assert (result.status, result.out) == (1, "")
    assert "--weights FILE" in result.err


def test_inspect(cli, tmp_path):
    write_scan(tmp_path / "[bold]$a^$.h5", subject="ann")
    write_scan(tmp_path / "small.h5", phantom(1, (40, 40)))
    result = cli("inspect", ".", "--figure", "f.png")
    for words in ("[bold]$a^$.h5", "ann", "3×104×104", "0.50×0.50", "skipped: has 40×40 images"):
        assert words in result.out
    assert (tmp_path / "f.png").stat().st_size > 10_000
    assert [file["coils"] for file in json.loads(cli("inspect", ".", "--json").out)["files"]] == [3, None, 3]
    assert cli("inspect", "small.h5").status == 1
    assert ".png" in cli("inspect", ".", "--figure", "small.h5").err


def test_a_command_says_nothing_as_it_exits():
    # An optimiser imports triton, where torch has it.
    code = "import mrifeat.cli, torch; mrifeat.cli.main(['--help']); torch.optim.SGD([torch.zeros(1)])"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stderr == b""


def test_help_imports_nothing_heavy():
    code = "import sys, mrifeat.cli, recon.cli; mrifeat.cli.main(['--help']); sys.exit('numpy' in sys.modules)"
    assert "adapt" in subprocess.check_output([sys.executable, "-c", code], text=True)
