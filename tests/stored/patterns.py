"""What the scripts that write the archives share. Files pack small if their large tensors repeat a short pattern."""

import signal
import tarfile
import tempfile
from contextlib import chdir
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch

import mrifeat

PATTERN = torch.from_numpy(np.random.default_rng(0).standard_normal(509).astype(np.float32))


def repeating(like):
    return PATTERN.repeat(like.numel() // len(PATTERN) + 1)[: like.numel()].view(like.shape)


@torch.no_grad()
def fill(module, gain=1.0):
    for name, tensor in module.state_dict().items():
        if tensor.ndim > 1:
            tensor.copy_(gain * repeating(tensor) / tensor[0].numel() ** 0.5)
        elif tensor.is_floating_point():
            tensor.copy_(0.1 * repeating(tensor) + name.endswith(("weight", "running_var", "scale")))
    return module


def interrupt(*_):
    signal.raise_signal(signal.SIGINT)


def patterned_checkpoints():
    save = mrifeat.RunFolder.save

    def save_patterned(run, model, optimizer, *rest):
        fill(model, gain=1.0625)
        for state in optimizer.state.values():
            state["exp_avg"].copy_(1e-2 * repeating(state["exp_avg"]))
            state["exp_avg_sq"].copy_(1e-3 + 1e-4 * repeating(state["exp_avg"]))
        save(run, model, optimizer, *rest)

    return patch.object(mrifeat.RunFolder, "save", save_patterned)


def anonymous(member):
    return member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)


def pack(name, write_all):
    archive = Path(__file__).absolute().with_name(name)
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        write_all()
        with tarfile.open(archive, "w:xz") as packed:
            packed.add(".", filter=anonymous)
