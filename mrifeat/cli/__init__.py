"""The `mrifeat` command. Each subcommand imports its workflow when it runs, so that `--help` is quick."""

from collections.abc import Sequence

from cyclopts import App

from mrifeat.cli import adapting, judging, probing, searching
from mrifeat.cli.terminal import PLAIN_FLAGS, Device, Json, Reading, report, run, training_progress

__all__ = ["PLAIN_FLAGS", "Device", "Json", "Reading", "main", "report", "run", "training_progress"]

app = App(name="mrifeat", help="Perceptual features for MRI.", default_parameter=PLAIN_FLAGS)
for order, command in enumerate((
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
)):  # fmt: skip
    app.command(command, sort_key=order)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status."""
    return run(app, arguments)
