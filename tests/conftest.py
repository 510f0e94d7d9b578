import os
from types import SimpleNamespace

import pytest
import torch
import torchvision
from hypothesis import HealthCheck, settings
from safetensors.torch import save_file

import mrifeat
from mrifeat.cli import main

from factories import write_scan

settings.register_profile(
    "quick", max_examples=15, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")
os.environ["HF_HUB_OFFLINE"] = "1"


@pytest.fixture(scope="session", autouse=True)
def _own_state(tmp_path_factory):
    """The notes of what was written stay out of the home folder."""
    os.environ["XDG_STATE_HOME"] = str(tmp_path_factory.mktemp("state"))


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.fixture(scope="session")
def weights(tmp_path_factory):
    """Stands in for the ImageNet weights: random filters, with BatchNorm statistics and offsets to match."""
    torch.manual_seed(0)
    network = torchvision.models.resnet18()
    for module in network.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0
            torch.nn.init.normal_(module.bias, 0.1, 0.2)
    with torch.no_grad():
        window = torch.hann_window(9, periodic=False)[1:-1]
        network.conv1.weight *= window[:, None] * window  # trained filters taper
        network(torch.nn.functional.interpolate(torch.randn(8, 1, 16, 16), 64, mode="bilinear").expand(-1, 3, -1, -1))
    path = tmp_path_factory.mktemp("weights") / "resnet18.safetensors"
    save_file(network.state_dict(), path)
    return path


@pytest.fixture(scope="session")
def root(tmp_path_factory):
    """Three subjects to train on, and four of two contrasts to validate on."""
    root = tmp_path_factory.mktemp("scans")
    for seed in range(7):
        folder = root / ("multicoil_train" if seed < 3 else "multicoil_val")
        write_scan(folder / f"scan{seed}.h5", seed=seed, acquisition=("AXT1", "AXT2")[seed % 2])
    return root


@pytest.fixture(scope="session")
def tiny_config(tmp_path_factory):
    path = tmp_path_factory.mktemp("config") / "tiny.toml"
    path.write_text("patches_per_slice = 4\nbatch_size = 4\nblends = 2\nsteps = 2\n")
    return path


@pytest.fixture(scope="session")
def run(tmp_path_factory, root, weights, tiny_config):
    """The folder of a finished adaptation."""
    out = tmp_path_factory.mktemp("run")
    mrifeat.adapt(root, out=out, config=tiny_config, weights=weights, device="cpu")
    return out


@pytest.fixture(scope="session")
def encoder(run):
    return mrifeat.Encoder.load(run)


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Run a command in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def call(*arguments, main=main):
        capsys.readouterr()
        status = main([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        return SimpleNamespace(status=status, out=out, err=err)

    return call
