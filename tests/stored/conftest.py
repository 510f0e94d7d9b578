import json
import tarfile
from pathlib import Path

import pytest

from mrifeat import PatchSet


@pytest.fixture(scope="module")
def folder(tmp_path_factory, request):
    """The unpacked archive of the test module's `VERSION`."""
    name = f"version-{request.module.VERSION}"
    folder = tmp_path_factory.mktemp(name)
    with tarfile.open(Path(__file__).with_name(f"{name}.tar.xz")) as packed:
        packed.extractall(folder, filter="data")
    return folder


@pytest.fixture(autouse=True)
def expected(folder, monkeypatch):
    monkeypatch.chdir(folder)
    return json.loads(Path("expected.json").read_text())


@pytest.fixture
def patches():
    return PatchSet.load("patches.safetensors")
