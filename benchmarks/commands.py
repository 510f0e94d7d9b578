"""Seconds and peak memory of each workflow in a new process, as a command and in Python, at one and ten times a size.

Needs `brain/` under --data, and `brain/` and `recon/brain-base/` under --runs. The inputs, 60 and 600 files of one
640×640 slice, are made in a temporary folder of 7 GB. Later parts use what earlier ones write.
"""

import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from harness import arguments, record
from workloads import slices_of, write_set

_PEAK = "import atexit, sys; atexit.register(lambda: print(open('/proc/self/status').read(), file=sys.stderr))"
# `{zero}` is empty at the usual size and 0 at ten times it.
WORKFLOWS = {
    "inspect": ("mrifeat inspect scans", "mrifeat.inspect_scans('scans')"),
    "patches": (
        "mrifeat patches --data scans --out patches --max-subjects 50{zero} --patches-per-slice 20",
        "mrifeat.collect_patches('scans', mrifeat.Selection(subjects=50{zero}, patches_per_slice=20))[0].save('p')",
    ),
    "adapt": ("mrifeat adapt --anatomy brain --data patches --steps 5", "mrifeat.adapt('patches', steps=5)"),
    "evaluate": (
        "mrifeat evaluate encoder --data scans --max-subjects 60{zero} --patches 1000{zero}",
        "mrifeat.evaluate('encoder', 'scans', subjects=60{zero}, patches=1000{zero})",
    ),
    "index": (
        "mrifeat index encoder --data scans --patches-per-slice 334 --out bank",
        "mrifeat.index('encoder', 'scans', 'b', selection=mrifeat.Selection(patches_per_slice=334))",
    ),
    "retrieve": (
        "mrifeat retrieve bank --query others/000.h5 --at 320 320 --figure found.png",
        "mrifeat.retrieve('bank', 'others/000.h5', at=(320, 320))",
    ),
    "probe": (
        "mrifeat probe encoder --source scans --target others",
        "mrifeat.probe_scans('encoder', 'scans', 'others')",
    ),
    "recon-train": (
        "recon train --data scans --encoder encoder --steps 50 --out network",
        "from recon.training import train; train([Path('scans')], Path('n'), encoder=Path('encoder'), steps=50)",
    ),
    "recon-apply": (
        "recon apply base --data others --out applied",
        "from recon.applying import apply; apply('base', [Path('others')], Path('a'))",
    ),
    "score": ("mrifeat score encoder images --target scans", "mrifeat.score('encoder', 'images', 'scans')"),
}
ONCE = {
    "help": "mrifeat --help",
    "recon-help": "recon --help",
    "demo": "mrifeat adapt --anatomy brain",
    "brain-patches": "mrifeat patches --data brain --out brain.patches",
    "brain-adapt": "mrifeat adapt --anatomy brain --data brain --out adapted",
    "brain-evaluate": "mrifeat evaluate encoder --data brain",
    "brain-index": "mrifeat index encoder --data brain --split val --patches-per-slice 40 --out brain.bank",
}
IMPORTS = {
    "import": "import mrifeat",
    "import-torchvision": "import torchvision",
    "first-loss": "import torch; mrifeat.PerceptualLoss('encoder')(*torch.rand(2, 320, 320))",
}


def _measure(code: str, words: list[str], folder: Path) -> dict[str, float]:
    """Linux only."""
    started = time.perf_counter()
    result = subprocess.run(
        [sys.executable, "-c", f"{_PEAK}; {code}", *words], cwd=folder, capture_output=True, text=True
    )
    seconds = time.perf_counter() - started
    if result.returncode:
        raise RuntimeError(f"{code} {shlex.join(words)} failed: {result.stderr.partition('Name:')[0]}")
    return {"seconds": seconds, "megabytes": int(result.stderr.split("VmHWM:")[1].split()[0]) * 1024 / 1e6}


def command(line: str, folder: Path) -> dict[str, float]:
    module, *words = shlex.split(line)
    return _measure(f"import runpy; runpy.run_module({module!r}, run_name='__main__')", words, folder)


def python(code: str, folder: Path) -> dict[str, float]:
    return _measure(f"from pathlib import Path; import mrifeat; {code}", [], folder)


if __name__ == "__main__":
    args = arguments(__doc__, parts=[*IMPORTS, *ONCE, *WORKFLOWS])
    links = {"brain": args.data / "brain", "encoder": args.runs / "brain", "base": args.runs / "recon/brain-base"}
    slices = slices_of(args.data)
    with tempfile.TemporaryDirectory() as scratch:
        folders = {zero: Path(scratch, f"1{zero}×") for zero in ("", "0")}
        for zero, folder in folders.items():
            write_set(folder, slices, int(f"60{zero}"))
            for name, target in links.items():
                (folder / name).symlink_to(target.resolve())
        for name in args.parts:
            if name in WORKFLOWS:
                result = {
                    f"{run.__name__} {folder.name}": run(text.format(zero=zero), folder)
                    for run, text in zip((command, python), WORKFLOWS[name], strict=True)
                    for zero, folder in folders.items()
                }
            else:
                result = command(ONCE[name], folders[""]) if name in ONCE else python(IMPORTS[name], folders[""])
            record("commands", {name: result})
