"""The `mrifeat` command. Each subcommand imports its workflow when it runs, so that `--help` is quick."""

from collections.abc import Callable, Sequence

from cyclopts import App

from mrifeat.cli import adaptation, auditing, bank, evaluation, patches, probing, scoring
from mrifeat.cli.options import PLAIN_FLAGS, Device, Json, OverwriteRun, Reading, Resume, Whole
from mrifeat.cli.terminal import report, run, training_progress

__all__ = [
    "PLAIN_FLAGS",
    "Device",
    "Json",
    "OverwriteRun",
    "Reading",
    "Resume",
    "Whole",
    "main",
    "report",
    "run",
    "training_progress",
]

app = App(name="mrifeat", help="Perceptual features for MRI.", default_parameter=PLAIN_FLAGS)
_COMMANDS: list[Callable[..., None]] = [
    adaptation.adapt,
    patches.inspect,
    patches.patches,
    scoring.score,
    auditing.audit,
    evaluation.evaluate,
    evaluation.compare,
    bank.index,
    bank.retrieve,
    probing.probe,
    probing.label,
]
for order, command in enumerate(_COMMANDS):
    app.command(command, sort_key=order)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status."""
    return run(app, arguments)
