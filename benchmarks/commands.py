"""Seconds and peak memory of everything that users call, from a cold start, at the usual size and at ten times it.

Needs `brain/` under --data, and the default encoder in `brain/` under --runs. Large inputs are made in a
temporary folder: 600 single-coil files of 640×640 images.
"""

import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import h5py
import nibabel
import numpy as np
import scipy.io
import torch

import mrifeat
from mrifeat import to_kspace

from harness import arguments, race, record

PEAK = "import atexit, sys; atexit.register(lambda: print(open('/proc/self/status').read(), file=sys.stderr))"
COMMANDS = {
    "help": "mrifeat --help",
    "inspect, 60 files": "mrifeat inspect {brain} --figure read.png",
    "inspect, 600 files": "mrifeat inspect many",
    "patches, 1,000": "mrifeat patches --data {brain} --out small.patches",
    "patches, 10,000": "mrifeat patches --data {brain} --out large.patches --patches-per-slice 100",
    "adapt, 1,000 patches, 5 steps": "mrifeat adapt --anatomy brain --data small.patches --steps 5 --out a",
    "adapt, 10,000 patches, 5 steps": "mrifeat adapt --anatomy brain --data large.patches --steps 5 --out b",
    "adapt, demo": "mrifeat adapt --anatomy brain",
    "evaluate": "mrifeat evaluate {encoder} --data {brain}",
    "evaluate --quick": "mrifeat evaluate {encoder} --data {brain} --quick",
    "index, 20,000 patches": "mrifeat index {encoder} --data {brain} --split val --patches-per-slice 40 --out a.bank",
    "index, 200,000 patches": "mrifeat index {encoder} --data many --patches-per-slice 334 --out b.bank",
    "retrieve, 20,000": "mrifeat retrieve a.bank --query {scan} --slice 5 --at 160 160 --figure found.png",
    "retrieve, 200,000": "mrifeat retrieve b.bank --query {scan} --slice 5 --at 160 160 --figure found.png",
    "probe, 14 files": "mrifeat probe {encoder} --source {contrasts}_val --target {contrasts}_train",
    "recon apply, 100 slices": "recon apply {network} --data {brain}/multicoil_train --out images",
    "score, 100 slices": "mrifeat score {encoder} images --target {brain} --figure score.png",
}


def run(command: str, folder: Path) -> dict[str, float]:
    """Time one command in a new process. Linux only."""
    module, *words = shlex.split(command)
    code = f"{PEAK}; import runpy; runpy.run_module({module!r}, run_name='__main__')"
    started = time.perf_counter()
    result = subprocess.run([sys.executable, "-c", code, *words], cwd=folder, capture_output=True, text=True)
    seconds = time.perf_counter() - started
    if result.returncode:
        raise RuntimeError(f"{command} failed: {result.stderr.partition('Name:')[0]}")
    return {"seconds": seconds, "megabytes": int(result.stderr.split("VmHWM:")[1].split()[0]) * 1024 / 1e6}


def write_many(folder: Path, images: torch.Tensor) -> None:
    """600 files of one 640×640 slice, each a different subject."""
    folder.mkdir()
    large = to_kspace(images.repeat_interleave(2, 1).repeat_interleave(2, 2)).numpy()
    for number in range(600):
        with h5py.File(folder / f"{number:03}.h5", "w") as file:
            file["kspace"] = large[number % len(large)][None] * np.float32(1 + number / 600)


def formats(folder: Path, images: torch.Tensor) -> dict[str, float]:
    """Seconds for `read_scan` on the same complex images in each array format."""
    first = images.numpy()
    last = first.transpose(1, 2, 0)
    np.save(folder / "a.npy", first)
    np.savez_compressed(folder / "a.npz", images=first)
    scipy.io.savemat(folder / "a.mat", {"images": last}, do_compression=True)
    last.T.tofile(folder / "a.cfl")
    (folder / "a.hdr").write_text("# Dimensions\n{} {} {}\n".format(*last.shape))
    for name in ("a.nii", "a.nii.gz"):
        nibabel.save(nibabel.Nifti1Image(last, np.eye(4)), folder / name)
    names = ("a.npy", "a.npz", "a.mat", "a.cfl", "a.nii", "a.nii.gz")
    return race({name[1:]: lambda name=name: mrifeat.read_scan(folder / name, domain="image") for name in names})


if __name__ == "__main__":
    args = arguments(__doc__, parts=[*COMMANDS, "formats"])
    brain = (args.data / "brain").resolve()
    places = {
        "brain": brain,
        "scan": min(brain.glob("*_train/*.h5")),
        "contrasts": args.data.resolve() / "brain-contrasts/multicoil",
        "encoder": (args.runs / "brain").resolve(),
        "network": (args.runs / "recon/brain-base").resolve(),
    }
    quoted = {name: shlex.quote(str(path)) for name, path in places.items()}
    slices = mrifeat.read_scan(places["scan"]).images
    with tempfile.TemporaryDirectory() as scratch:
        write_many(Path(scratch, "many"), slices)
        for name in args.parts:
            if name == "formats":
                larger = slices.repeat(3, 2, 2)
                result = {"×".join(map(str, own.shape)): formats(Path(scratch), own) for own in (slices, larger)}
            else:
                result = run(COMMANDS[name].format(**quoted), Path(scratch))
            record("commands", {name: result})
