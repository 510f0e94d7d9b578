"""The most that each count may be. All lie far beyond real use, and `docs/files.md` lists them."""

from collections.abc import Mapping

from mrifeat._core.errors import require

LIMITS = {
    "seed": 2**63 - 1,
    "steps": 10_000_000,
    "subjects": 1_000_000,
    "slices": 1_000_000,
    "epochs": 100_000,
    "patches": 100_000,
    "rows": 100_000,
    "patches_per_slice": 10_000,
    "batch_size": 8192,
    "channels": 1024,
    "jitter": 1024,
    "max_coils": 1024,
    "count": 1000,
    "k": 1000,
    "seeds": 1000,
    "panels": 1000,
    "iterations": 1000,
    "workers": 256,
    "acceleration": 64,
    "blends": 64,
    "cascades": 64,
    "layers": 64,
}


def check_limits(values: Mapping[str, object]) -> None:
    """Refuse any count that is over the limit for its name, before it can exhaust memory or time.

    Args:
        values: by name. Names with no limit, and values that are not numbers, pass.
    """
    for name, value in values.items():
        if name in LIMITS and isinstance(value, int | float):
            require(value <= LIMITS[name], f"got {name} = {value}: the limit is {LIMITS[name]:,}")
