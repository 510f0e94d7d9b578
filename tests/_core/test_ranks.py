"""Two real processes on the CPU, against one."""

import json
import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
import torch

import mrifeat
from recon.networks import build_network, load_network
from recon.settings import Settings
from recon.stream import Stream

RECIPE = {"optimizer": "sgd", "learning_rate": 0.5, "batch_size": 4, "blends": 2, "steps": 3, "patches_per_slice": 2}
RECIPE |= {"head": "grid", "paper_weight": 0.5}
RECON = {"cascades": 1, "channels": 4, "layers": 2, "rows": 32, "steps": 2}
JOB = """
import os, signal, sys
from pathlib import Path
import mrifeat
from mrifeat._core import loop
from mrifeat.adaptation import start
from recon.training import train

root, weights, out, stage = map(Path, sys.argv[1:])
loop.CHECKPOINT_SECONDS = 0

def die(done, *_):
    if stage.name == "kill" and done == 2 and mrifeat.rank() == 1:
        os.kill(os.getpid(), signal.SIGKILL)

def stop(done, *_):
    if done == 1 + mrifeat.rank():
        signal.raise_signal(signal.SIGTERM)

with mrifeat.process_group("cpu"):
    # As on a GPU that nothing seeds: each process, and each start of the job, would fit another head.
    if mrifeat.rank() == 1 or stage.name == "finish":
        start.seeded = lambda seed: mrifeat.seeded(os.getpid())
    recipe = mrifeat.Recipe(**{recipe})
    options = dict(weights=weights, device="cpu", precision="float32", resume=True, progress=die)
    mrifeat.adapt(root, out=out / "adapt", config=recipe, **options)
    mrifeat.index(out / "adapt", root / "multicoil_train", out / "bank", device="cpu")
    assert (out / "bank").exists()
    loop.CHECKPOINT_SECONDS = 60
    try:
        train([root], out / "recon", device="cpu", progress=stop, **{recon})
        sys.exit("it did not stop")
    except KeyboardInterrupt:
        assert (out / "recon/checkpoint.safetensors").exists()
    mrifeat.barrier()
    train([root], out / "recon", device="cpu", resume=True, **{recon})
"""


@pytest.fixture(scope="module")
def job(tmp_path_factory, root, weights):
    """A job that lost a rank at step 2 and was started again, and whose ranks later saw SIGTERM a step apart."""
    out = tmp_path_factory.mktemp("ranks")
    (out / "job.py").write_text(JOB.format(recipe=RECIPE, recon=RECON))
    command = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    command += ["--nproc-per-node=2", out / "job.py", root, weights, out]
    environment = os.environ | {"PYTHONPATH": str(Path(mrifeat.__file__).parents[1])}
    start = partial(subprocess.run, capture_output=True, text=True, timeout=240, env=environment)
    assert start([*command, "kill"]).returncode != 0
    assert sorted(path.name for path in (out / "adapt").glob("[!.]*")) == ["checkpoint.safetensors"]
    resumed = start([*command, "finish"])
    assert resumed.returncode == 0, resumed.stderr
    return out


def test_adaptation_matches_one_process(job, root, weights, tmp_path):
    adapt = partial(
        mrifeat.adapt, root, config=mrifeat.Recipe(**RECIPE), weights=weights, precision="float32", device="cpu"
    )
    start, one, two = adapt(steps=0), adapt(out=tmp_path), mrifeat.Encoder.load(job / "adapt")
    records = [json.loads((folder / "run.json").read_text()) for folder in (tmp_path, job / "adapt")]
    assert records[1]["hardware"]["processes"] == 2
    assert records[1]["losses"] == pytest.approx(records[0]["losses"], rel=1e-2)
    start, one, two = (torch.cat([p.flatten() for p in encoder.trunk.parameters()]) for encoder in (start, one, two))
    assert (two - one).norm() < 0.02 * (one - start).norm()


def test_the_bank_matches_one_process(job, root, tmp_path):
    mrifeat.index(job / "adapt", root / "multicoil_train", tmp_path / "bank", device="cpu")
    one, two = (mrifeat.MemoryBank.load(folder / "bank") for folder in (tmp_path, job))
    assert one.file.origins == two.file.origins
    assert (one.features * two.features).sum(1).min() > 0.99


def test_reconstruction_averages_two_problems_a_step(job, root):
    settings = Settings(**RECON)
    network, stream = build_network(settings), Stream(mrifeat.find_scans(root, split="train").files, settings)

    def loss_at(step):
        pairs = (stream[2 * step], stream[2 * step + 1])
        return sum(network.usual_loss(network(e), e.truth(rss=False), peak) for e, peak in pairs) / 2

    optimizer = torch.optim.Adam(network.parameters(), settings.learning_rate)
    mrifeat.train(network, optimizer, loss_at, steps=2, warmup=settings.warmup, max_gradient_norm=1.0)
    torch.testing.assert_close(load_network(job / "recon").state_dict(), network.state_dict(), atol=2e-4, rtol=0)


def test_a_users_own_group_is_left_alone(root, monkeypatch):
    """Any collective call would fail, since no such group exists."""
    for name, value in {"is_initialized": True, "get_world_size": 2, "get_rank": 1}.items():
        monkeypatch.setattr(torch.distributed, name, lambda value=value: value)
    assert (mrifeat.rank(), len(mrifeat.collect_patches(root / "multicoil_train")[0].subjects)) == (0, 3)
    with mrifeat.process_group("cpu"):
        assert (mrifeat.rank(), mrifeat.world_size()) == (1, 2)
    assert mrifeat.world_size() == 1
