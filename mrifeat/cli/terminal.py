"""What the commands share: messages, progress bars, results and errors."""

import atexit
import gc
import io
import logging
import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

from cyclopts import App, CycloptsError

from mrifeat._core.errors import InputError
from mrifeat._core.launch import launched_rank
from mrifeat._core.text import printable

if TYPE_CHECKING:
    from matplotlib.figure import Figure

logger = logging.getLogger("mrifeat")


def _is_first_process() -> bool:
    return not launched_rank()


class _Messages(logging.Handler):
    """News goes to standard output, unless that is kept for JSON; warnings go to standard error."""

    def __init__(self, *, json: bool) -> None:
        super().__init__()
        self.json = json

    def emit(self, record: logging.LogRecord) -> None:
        if _is_first_process():
            print(
                printable(record.getMessage()),
                file=sys.stderr if self.json or record.levelno > logging.INFO else sys.stdout,
                flush=True,
            )


def report(record: object, lines: Iterable[object], *, json: bool) -> None:
    """Print a command's result: `record` as JSON, or else `lines` as text."""
    from mrifeat._core.storage import to_json

    if _is_first_process():
        print(to_json(record) if json else printable("\n".join(map(str, lines))))


@contextmanager
def training_progress() -> Iterator[Callable[[int, int, float], None]]:
    """Yield a `progress` callback that shows the loss and the time left: a bar on a terminal, else ten lines."""
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    console = Console(stderr=True)
    live = console.is_terminal and _is_first_process()
    bar = Progress(
        *Progress.get_default_columns(),
        MofNCompleteColumn(),
        console=console,
        disable=not live,
        redirect_stdout=sys.stdout.isatty(),
    )

    def update(done: int, total: int, loss: float) -> None:
        if not bar.tasks or bar.tasks[-1].finished:
            bar.start()
            bar.add_task("", total=total, completed=done)
        task = bar.tasks[-1]
        bar.update(task.id, completed=done, description=f"loss {loss:.4f}")
        if not live and (done % max(total // 10, 1) == 0 or done == total):
            left = (
                "" if task.time_remaining is None else ", {}:{:02} left".format(*divmod(int(task.time_remaining), 60))
            )
            logger.info("step %d/%d, loss %.4f%s", done, total, loss, left)

    try:
        yield update
    finally:
        if live:
            bar.stop()


@contextmanager
def counting(what: str) -> Iterator[Callable[[int, int], None]]:
    """Yield a `progress` callback of the items done and in all: a bar on a terminal, else a line a minute."""
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    console, said_at = Console(stderr=True), time.monotonic()
    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    bar = Progress(*columns, console=console, transient=True, redirect_stdout=False)
    with bar if console.is_terminal else nullcontext():
        task = bar.add_task(what, total=None)

        def update(done: int, total: int) -> None:
            nonlocal said_at
            bar.update(task, completed=done, total=total)
            if not console.is_terminal and time.monotonic() - said_at > 60:
                print(f"{done}/{total} {what}", file=sys.stderr, flush=True)
                said_at = time.monotonic()

        yield update


@contextmanager
def drawing(
    command: str, path: Path | None, overwrite: bool, *inputs: object
) -> Iterator[Callable[[Callable[[], Figure]], None]]:
    """Reserve a command's figure, if one is wanted. Yields a function that then draws and saves it."""
    if path is None:
        yield lambda draw: None
        return
    from mrifeat._core.canvas import figure_output, save_figure
    from mrifeat._core.outputs import reserved

    with reserved([(path, figure_output(command))], overwrite=overwrite, inputs=inputs):
        yield lambda draw: save_figure(draw(), path, command)


def _skip_the_last_collection() -> None:
    """As it exits, the interpreter searches all of torch's objects for cycles, which is a fifth of a short command."""
    if "triton" not in sys.modules:  # it would report its uncollected objects as leaks
        gc.freeze()


def run(app: App, arguments: Sequence[str] | None) -> int:
    """Run `app`. Whatever the user can put right becomes one line on standard error and a non-zero status."""
    arguments = sys.argv[1:] if arguments is None else arguments
    handler, level = _Messages(json="--json" in arguments), logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")  # its retries would bury the one line
    if isinstance(sys.stdout, io.TextIOWrapper):  # a result is not lost to a terminal that lacks one character
        sys.stdout.reconfigure(errors="backslashreplace")
    app.suppress_keyboard_interrupt = False
    atexit.register(_skip_the_last_collection)
    try:
        app(arguments, exit_on_error=False, print_error=False, result_action="return_value")
    except (InputError, OSError, CycloptsError) as error:
        remedy = " See --help." if isinstance(error, CycloptsError) else ""
        print(printable(f"error: {' '.join(str(error).splitlines())}{remedy}"), file=sys.stderr)
        return 2 if remedy else 1
    except KeyboardInterrupt:
        print("Stopped. A training run continues from its checkpoint with --resume.", file=sys.stderr)
        return 130
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
    return 0
