import re
import runpy
import sys
from functools import wraps
from pathlib import Path

import pytest
import torch

from mrifeat import PerceptualLoss

PROJECT = Path(__file__).parents[1]


@pytest.mark.parametrize(
    "name",
    [
        "plain_loop",
        "varnet",
        "lightning_module",
        "deepinv_suploss",
        "sigpy_scoring",
        "fastmri_unet",
        "monai_3d",
        "torchmetrics_validation",
    ],
)
def test_each_example_lowers_its_loss(name, run, monkeypatch, capsys, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(PROJECT / "examples")
    monkeypatch.setattr(sys, "argv", [name, str(run)])
    # MONAI 1.6 needs this decorator to import, and torch 2.16 has dropped it.
    monkeypatch.setattr(torch.jit, "interface", lambda cls: cls, raising=False)
    script = str(PROJECT / "examples" / f"{name}.py")

    def losses():
        torch.manual_seed(0)
        runpy.run_path(script)
        return [float(value) for value in re.findall(r"loss (\S+)", capsys.readouterr().out)]

    values = losses()
    assert 0 < values[-1] < values[0]
    if name not in ("sigpy_scoring", "torchmetrics_validation"):
        # With the same values and none of the perceptual gradient, training must go otherwise.
        forward = PerceptualLoss.forward
        monkeypatch.setattr(
            PerceptualLoss,
            "forward",
            wraps(forward)(lambda self, p, *a, **k: forward(self, p.detach() + 0 * p, *a, **k)),
        )
        assert losses()[-1] != pytest.approx(values[-1], rel=0.01)


def test_only_the_complex_loss_repairs_phase(monkeypatch, capsys):
    monkeypatch.syspath_prepend(PROJECT / "examples")
    monkeypatch.setattr(sys, "argv", ["phase_repair"])
    runpy.run_path(str(PROJECT / "examples/phase_repair.py"))
    on_magnitudes, on_complex = map(float, re.findall(r"off by (\S+)", capsys.readouterr().out))
    assert on_complex < 0.25 * on_magnitudes


def test_the_readmes_code_runs_with_no_data(tmp_path, monkeypatch):
    (code,) = re.findall(r"```python\n(.*?)```", (PROJECT / "README.md").read_text("utf-8"), re.DOTALL)
    monkeypatch.chdir(tmp_path)
    exec(code, names := {})
    assert names["criterion"].terms["weight"] > 0
    assert 0 < names["prediction"].grad.abs().sum() < torch.inf
