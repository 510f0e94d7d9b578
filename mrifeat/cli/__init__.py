"""The `mrifeat` command. Each subcommand imports its workflow when it runs, so that `--help` is quick."""

from collections.abc import Callable, Sequence

from cyclopts import App

from mrifeat.cli import adapting, judging, probing, searching
from mrifeat.cli.terminal import PLAIN_FLAGS, Device, Json, Reading, Whole, report, run, training_progress

__all__ = ["PLAIN_FLAGS", "Device", "Json", "Reading", "Whole", "main", "report", "run", "training_progress"]

app = App(name="mrifeat", help="Perceptual features for MRI.", default_parameter=PLAIN_FLAGS)
_COMMANDS: list[Callable[..., None]] = [
    adapting.adapt,
    adapting.inspect,
    adapting.patches,
    judging.score,
    judging.evaluate,
    judging.compare,
    searching.index,
    searching.retrieve,
    probing.probe,
    probing.label,
]
for order, command in enumerate(_COMMANDS):
    app.command(command, sort_key=order)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status."""
    return run(app, arguments)
