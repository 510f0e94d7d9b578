"""Whether `torchrun` started this process. The CLI asks before it has imported torch."""

import os


def launched_rank() -> int | None:
    """This process's rank under `torchrun`, or None. Schedulers and shells leave RANK and WORLD_SIZE about too."""
    is_launched = all(os.environ.get(name) for name in ("TORCHELASTIC_RUN_ID", "RANK", "WORLD_SIZE", "MASTER_ADDR"))
    return int(os.environ["RANK"]) if is_launched else None
