"""The rules for outputs, tried on every command that writes."""

import errno
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import mrifeat
import recon.cli
from mrifeat._core.kinds import SCAN_FORMATS, UNREAD_FORMATS
from mrifeat._core.outputs import stored_kind
from mrifeat.cli import main

from factories import write_scan

ADAPT = "--anatomy brain --config {config} --weights {weights} --data {root}"
SCORE = "score {zero_filled} --target {root}"
PROBE = "probe {run} --source {root}/multicoil_train --target {root}/multicoil_val --seeds 1 --out ."
COMPARE = f"compare {ADAPT} --steps 0 --methods finetune --quick --no-landscape --patches 40 --out ."
# Each command, a file that it writes, and whether it replaces that file unasked.
WRITERS = [
    ("inspect {root}/multicoil_train --figure a.png", "a.png", True),
    ("patches --data {root} --out a", "a", False),
    ("index {run} --data {root}/multicoil_train --out a", "a", False),
    ("retrieve {bank} --query {root}/multicoil_val/scan3.h5 --count 1 --figure a.svg", "a.svg", True),
    (f"{SCORE} --csv a.csv", "a.csv", True),
    (f"{SCORE} --latex a.tex", "a.tex", True),
    (f"{SCORE} --figure a.pdf", "a.pdf", True),
    (f"{PROBE} --predict {{root}}/multicoil_val/scan3.h5", "predictions.csv", False),
    (COMPARE, "report.html", True),
]
MORE = [
    (PROBE, "results.json"),
    (PROBE, "accuracy.png"),
    (COMPARE, "results.json"),
    (COMPARE, "results.txt"),
    ("label {run} probe.safetensors --data {root} --out a.csv", "a.csv"),
    ("evaluate {run} --data {root} --landscape a.png", "a.png"),
    (f"adapt {ADAPT} --out .", "run.json"),
    ("recon train --data {root} --out .", "run.json"),
    ("recon apply zero-filled --data {root} --out .", "scan4.h5"),
]
EVERY = [row[:2] for row in WRITERS] + MORE


@pytest.fixture(scope="module")
def places(tmp_path_factory, root, run, weights, tiny_config):
    folder = tmp_path_factory.mktemp("inputs")
    mrifeat.index(run, root / "multicoil_train", folder / "bank")
    recon.cli.main(["apply", "zero-filled", "--data", str(root), "--out", str(folder / "zero_filled")])
    made = {name: folder / name for name in ("bank", "zero_filled")}
    return made | {"root": root, "run": run, "weights": weights, "config": tiny_config}


@pytest.fixture
def call(cli, places):
    def run(line):
        first, *rest = shlex.split(line.format(**places))
        return cli(*rest, main=recon.cli.main) if first == "recon" else cli(first, *rest, main=main)

    return run


def refused(result, cause):
    return result.status == 1 and result.err.count("\n") == 1 and cause in result.err


@pytest.mark.parametrize(("line", "name"), EVERY)
def test_a_users_file_is_kept(call, line, name):
    Path(name).write_text("file,label\n")
    assert refused(call(line), name)
    assert [(path.name, path.read_text()) for path in Path().iterdir()] == [(name, "file,label\n")]


@pytest.mark.parametrize(("line", "name"), EVERY)
@pytest.mark.parametrize("precious", ["{root}/multicoil_val/scan6.h5", "{run}/encoder.safetensors"])
def test_a_scan_or_another_kind_is_kept_even_with_overwrite(call, places, line, name, precious):
    content = Path(precious.format(**places)).read_bytes()
    Path(name).write_bytes(content)
    assert refused(call(f"{line} --overwrite"), name)
    assert Path(name).stat().st_size == len(content)


@pytest.mark.parametrize(("line", "name", "replaces_its_own"), WRITERS)
def test_overwrite_keeps_links_and_permissions_and_a_repeat_knows_its_own(call, line, name, replaces_its_own):
    real = Path("elsewhere", name)
    real.parent.mkdir()
    real.write_text("old")
    real.chmod(0o600)
    Path(name).symlink_to(real)
    assert call(f"{line} --overwrite").status == 0
    assert (Path(name).is_symlink(), real.stat().st_mode & 0o777, real.stat().st_size > 3) == (True, 0o600, True)
    assert not list(Path().rglob(".*"))
    if name.endswith((".png", ".svg", ".pdf", ".html")):
        assert not any(word in real.read_bytes() for word in (b".h5", b"patient-", b"multicoil_"))
    assert call(line).status == (0 if replaces_its_own else 1)


def test_an_edited_table_is_the_users(call):
    assert call(f"{SCORE} --latex a.tex --csv a.csv --figure a.svg").status == 0
    Path("poster.svg").write_text("<svg><text>we ran mrifeat score</text></svg>")
    for name, flag in (("a.tex", "--latex"), ("a.csv", "--csv"), ("a.svg", "--figure"), ("poster.svg", "--figure")):
        Path(name).write_bytes(Path(name).read_bytes() + b"mine,1,2\r\n")
        assert refused(call(f"{SCORE} {flag} {name}"), "--overwrite")


@pytest.mark.parametrize("number", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, 524])
def test_a_file_system_without_locks(call, monkeypatch, number):
    def flock(*_):
        raise OSError(number, "no locks")

    monkeypatch.setattr(pytest.importorskip("fcntl"), "flock", flock)
    Path(".checkpoint.safetensors.lock").write_text("1\nanother-node\n")  # as a killed job leaves it
    result = call(f"adapt {ADAPT} --steps 0 --out . --resume")
    assert (result.status, result.err.count("without locks")) == (0, 1)
    assert sorted(path.name for path in Path().iterdir()) == ["encoder.safetensors", "run.json"]


def test_apply_holds_its_folder_and_continues_where_it_stopped(call):
    line = "recon apply zero-filled --data {root} --out out"
    with subprocess.Popen([sys.executable, "-c", HOLD.replace('"a"', '"out/.apply"')], stdin=-1, stdout=-1) as holder:
        holder.stdout.readline()
        assert refused(call(f"{line} --overwrite"), "another process")
        holder.kill()
    assert call(line).status == 0
    Path("out/scan5.h5").unlink()
    assert refused(call(line), "--resume")
    assert refused(call(f"{line} --resume --seed 1"), "--overwrite")
    assert [text for text in call(f"{line} --resume").out.splitlines() if "Wrote" in text] == ["Wrote out/scan5.h5"]


def test_stray_ranks_change_nothing(call, monkeypatch):
    for name, value in {"RANK": "3", "WORLD_SIZE": "4", "MASTER_ADDR": "127.0.0.1"}.items():
        monkeypatch.setenv(name, value)
    assert "Added" in call("index {run} --data {root}/multicoil_train --out a").out


@pytest.mark.parametrize("line", [line for line, _ in EVERY if not line.startswith(("inspect", "patches", "label"))])
def test_commands_refuse_mps(call, monkeypatch, line):
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    assert refused(call(f"{line} --device mps"), "mps serves only")


def test_an_input_is_never_written_over(call, run):
    Path("s.csv").write_text("file,subject\nscan3,a\n")
    shutil.copytree(run, "run")
    assert call("patches --data {root} --out set").status == 0
    os.link("s.csv", "same.csv")
    for line in (
        f"{SCORE} --subjects s.csv --csv same.csv",
        "patches --data set --out ./set",
        "adapt --anatomy brain --data {root} --anchor run --out run",
    ):
        assert refused(call(f"{line} --overwrite"), "is an input too")


def test_one_kind_of_run_never_replaces_another(call, run):
    shutil.copytree(run, "run")
    assert refused(call("recon train --data {root} --out run --overwrite"), "another kind of run")
    assert Path("run/run.json").read_bytes() == (run / "run.json").read_bytes()


def test_every_format_of_scan_is_protected(tmp_path):
    paths = [tmp_path / name for name in ("a.NII.GZ", "a.cfl", "a.hdr", "a.npz", "a.mat", "a.dat", "a.IMA")]
    paths += [tmp_path / f"b{suffix}" for suffix in (*SCAN_FORMATS, *UNREAD_FORMATS)]
    for path in paths:
        path.write_bytes(b"damaged")
    for name in ("IM1", "DICOMDIR"):
        paths.append(tmp_path / name)
        paths[-1].write_bytes(bytes(128) + b"DICM")
    assert {stored_kind(path) for path in (*paths, write_scan(tmp_path / "a.bank"))} == {"scan"}


HOLD = """
import sys, mrifeat
with mrifeat.atomic("a") as first, mrifeat.atomic("checkpoint.safetensors"):
    first.write_bytes(bytes(1000))
    print(flush=True)
    sys.stdin.read()
"""


def test_a_second_writer_is_refused_and_a_killed_one_leaves_nothing(call):
    lines = ["index {run} --data {root}/multicoil_train --out a --add", f"adapt {ADAPT} --steps 0 --out ."]
    with subprocess.Popen([sys.executable, "-c", HOLD], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        results = [call(line) for line in lines]
        holder.kill()
    assert all(refused(result, "another process") for result in results)
    Path(".123.partial.a").touch()
    assert [call(line).status for line in lines] == [0, 0]
    assert sorted(path.name for path in Path().iterdir()) == ["a", "encoder.safetensors", "run.json"]


@pytest.mark.parametrize(
    ("line", "room"),
    [
        ("index {run} --data {root}/multicoil_val --out a --add", 30_000),
        ("index {run} --data {root}/multicoil_val --out a --overwrite", -5_000_000),
        ("patches --data {root} --out b", None),
        ("recon apply zero-filled --data {root} --out .", None),
        (f"{SCORE} --figure b.png", None),
    ],
)
def test_a_full_disk_is_one_line_and_leaves_the_old_file(call, places, line, room):
    resource = pytest.importorskip("resource")
    shutil.copy(places["bank"], "a")
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (Path("a").stat().st_size + room if room else 50_000, before[1]))
    try:
        result = call(line)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert refused(result, "make room")
    assert [path.name for path in Path().iterdir()] == ["a"]
    assert Path("a").read_bytes() == places["bank"].read_bytes()


@pytest.mark.parametrize(
    "line",
    [
        "retrieve {bank} --query {root} --count 1000000000",
        "retrieve {bank} --query {root} --count 500 --figure a.png",
        f"adapt {ADAPT} --seed {2**64}",
        f"adapt {ADAPT} --epochs 1000000000",
        "index {run} --data {root} --out a --patches-per-slice 1000000000",
        "evaluate {run} --data {root} --patches 1000000000",
        PROBE.replace("--seeds 1", "--seeds 1000000000"),
        "recon train --data {root} --out . --steps 1000000000000",
        f"recon apply zero-filled --data {{root}} --out . --seed {2**64}",
    ],
)
def test_absurd_numbers_are_refused(call, line):
    assert refused(call(line), "the limit is")


def test_odd_names_and_ids_are_shown_as_escapes(call):
    folder = Path(os.fsdecode(b"caf\xe9"))
    write_scan(folder / os.fsdecode(b"M\xfcller.h5"), subject="\x1b[31mred")
    lines = [
        f"inspect {folder} --figure {folder}/a.png --names",
        f"recon apply zero-filled --data {folder} --out out",
        f"score out --target {folder} --csv a.csv --latex a.tex --figure a.pdf --names",
        f"patches --data {folder} --out {folder}/set",
        f"index {{run}} --data {folder}/set --out {folder}/bank",
        f"retrieve {folder}/bank --query {{root}} --figure a.svg",
    ]
    results = [call(line) for line in lines]
    assert [result.status for result in results] == [0] * len(lines)
    shown = "".join(result.out + result.err for result in results) + Path("a.csv").read_text("utf-8")
    assert ("\x1b" in shown, r"M\xfcller" in shown, r"\x1b[31mred" in shown) == (False, True, True)
