"""Seconds and peak memory of each workflow in a new process, as a command and in Python, at one and ten times a size.

Needs `brain/` under --data, and `brain/` and `recon/brain-modl/` under --runs. The inputs, 10 and 100 files of one
640×640 slice, are made in a temporary folder of 1 GB. Later parts use what earlier ones write.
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
        "mrifeat patches --data scans --out patches --max-subjects 10{zero} --patches-per-slice 100",
        "mrifeat.collect_patches('scans', mrifeat.Selection(subjects=10{zero}, patches_per_slice=100))[0].save('p')",
    ),
    "adapt": ("mrifeat adapt --anatomy brain --data patches --steps 5", "mrifeat.adapt('patches', steps=5)"),
    "evaluate": (
        "mrifeat evaluate encoder --data scans --max-subjects 10{zero} --patches 200{zero} --quick",
        "mrifeat.evaluate('encoder', 'scans', subjects=10{zero}, patches=200{zero}, quick=True)",
    ),
    "index": (
        "mrifeat index encoder --data scans --patches-per-slice 100 --out bank",
        "mrifeat.index('encoder', 'scans', 'b', selection=mrifeat.Selection(patches_per_slice=100))",
    ),
    "retrieve": (
        "mrifeat retrieve bank --query others/000.h5 --at 320 320 --figure found.png",
        "mrifeat.retrieve('bank', 'others/000.h5', at=(320, 320))",
    ),
    "probe": (
        "mrifeat probe encoder --source scans --target others --seeds 2",
        "mrifeat.probe_scans('encoder', 'scans', 'others', seeds=2)",
    ),
    "recon-train": (
        "recon train --data scans --encoder encoder --steps 20 --out network",
        "from recon.training import train; train([Path('scans')], Path('n'), encoder=Path('encoder'), steps=20)",
    ),
    "recon-apply": (
        "recon apply base --data others --out applied",
        "from recon.applying import apply; apply('base', [Path('others')], Path('a'))",
    ),
    "audit": ("mrifeat audit --data scans", "mrifeat.audit('scans')"),
    "score": ("mrifeat score encoder images --target scans", "mrifeat.score('encoder', 'images', 'scans')"),
}
ONCE = {
    "help": "mrifeat --help",
    "recon-help": "recon --help",
    "demo": "mrifeat adapt --anatomy brain",
    "demo-float32": "mrifeat adapt --anatomy brain --out demo",
    "brain-patches": "mrifeat patches --data brain --split val --max-subjects 50 --patches-per-slice 400 --out set",
    "brain-adapt": "mrifeat adapt --anatomy brain --data brain --out adapted",
    "brain-evaluate-float32": "mrifeat evaluate encoder --data brain --max-subjects 10",
    "brain-index": "mrifeat index encoder --data brain --split val --patches-per-slice 40 --out brain.bank",
}
IMPORTS = {
    "import": "import mrifeat",
    "import-torch": "import torch",
    "first-gradient": "import torch; a, b = torch.rand(2, 320, 320); "
    "mrifeat.PerceptualLoss()(a.requires_grad_(), b).backward()",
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


def command(line: str, folder: Path, *, float32: bool = False) -> dict[str, float]:
    """With `float32`, as on a processor that has no bfloat16."""
    module, *words = shlex.split(line)
    hiding = "import torch; torch.cpu.get_capabilities = dict; " * float32
    return _measure(f"{hiding}import runpy; runpy.run_module({module!r}, run_name='__main__')", words, folder)


def python(code: str, folder: Path) -> dict[str, float]:
    return _measure(f"from pathlib import Path; import mrifeat; {code}", [], folder)


if __name__ == "__main__":
    args = arguments(__doc__, parts=[*IMPORTS, *ONCE, *WORKFLOWS])
    links = {"brain": args.data / "brain", "encoder": args.runs / "brain", "base": args.runs / "recon/brain-modl"}
    slices = slices_of(args.data)
    with tempfile.TemporaryDirectory() as scratch:
        folders = {zero: Path(scratch, f"1{zero}×") for zero in ("", "0")}
        for zero, folder in folders.items():
            write_set(folder, slices, int(f"10{zero}"))
            for name, target in links.items():
                (folder / name).symlink_to(target.resolve())
        for name in args.parts:
            if name in WORKFLOWS:
                result = {
                    f"{run.__name__} {folder.name}": run(text.format(zero=zero), folder)
                    for run, text in zip((command, python), WORKFLOWS[name], strict=True)
                    for zero, folder in folders.items()
                }
            elif name in ONCE:
                result = command(ONCE[name], folders[""], float32=name.endswith("float32"))
            else:
                result = min((python(IMPORTS[name], folders[""]) for _ in range(5)), key=lambda run: run["seconds"])
            record("commands", {name: result})
