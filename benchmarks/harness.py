"""What the benchmarks share: their arguments, timing, peak memory, and where results go."""

import argparse
import json
import platform
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch

from mrifeat._core.storage import write_json

RESULTS = Path(__file__).parent / "results"


def arguments(description: str | None, **choices: list[str]) -> argparse.Namespace:
    """The common flags, and one for each of `choices` that takes any of its values and defaults to all."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, default=Path("data"), help="holds brain/, knee/ and the other sets")
    parser.add_argument("--runs", type=Path, default=Path("runs"), help="holds encoders, networks and caches")
    parser.add_argument("--device", type=torch.device, default="cuda" if torch.cuda.is_available() else "cpu")
    for name, values in choices.items():
        parser.add_argument(f"--{name}", nargs="+", choices=values, default=values)
    return parser.parse_args()


def halves(root: Path) -> tuple[list[Path], list[Path]]:
    """A set's val files, one a subject, as those to tune on and those to report on."""
    files = sorted(root.glob("*_val/*.h5"))
    return files[: len(files) // 2], files[len(files) // 2 :]


def race(calls: Mapping[str, Callable[[], object]], *, rounds: int = 5, budget: float = 4.0) -> dict[str, float]:
    """Median seconds of each call, after a warm-up. They take turns, and a slow one stops at `budget` seconds."""
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(rounds + 1):
        for name, call in calls.items():
            if len(times[name]) < 2 or sum(times[name]) < budget:
                started = time.perf_counter()
                call()
                if torch.cuda.is_available():
                    torch.cuda.synchronize()
                times[name].append(time.perf_counter() - started)
    return {name: statistics.median(seconds[1:]) for name, seconds in times.items()}


def peak_megabytes() -> float:
    """This process's peak resident memory. Linux only."""
    line = next(line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith("VmHWM"))
    return int(line.split()[1]) * 1024 / 1e6


def in_child(code: str) -> Any:
    """Run `code` in a new interpreter beside this file, and return the JSON on its last line."""
    output = subprocess.check_output([sys.executable, "-c", code], cwd=Path(__file__).parent, text=True)
    return json.loads(output.splitlines()[-1])


def record(name: str, results: Mapping[str, Any], device: torch.device | None = None) -> None:
    """Merge `results` into `results/NAME.json`, with the hardware that they came from, and print them."""
    on_gpu = device is not None and device.type == "cuda"
    path = RESULTS / f"{name}{'-cuda' if on_gpu else ''}.json"
    info = Path("/proc/cpuinfo")
    names = (
        [line.split(": ")[1] for line in info.read_text().splitlines() if "model name" in line] if info.exists() else []
    )
    processor = torch.cuda.get_device_name(device) if on_gpu else (names or [platform.machine()])[0]
    hardware = {"processor": processor, "threads": torch.get_num_threads(), "torch": torch.__version__}
    write_json(path, (json.loads(path.read_text()) if path.exists() else {}) | {"hardware": hardware, **results})
    for key, value in results.items():
        print(key, str(value)[:2000], flush=True)
