"""The flags that several commands share, each with its help."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter, Token, convert

from mrifeat._core.choices import Backbone
from mrifeat.scans.options import ReadOptions


def _whole_numbers(kind: Any, tokens: Sequence[Token]) -> Any:
    """cyclopts would round 2.7 to 3."""
    for token in tokens:
        if not token.value.lstrip("+-").replace("_", "").isdecimal():
            raise ValueError(f"got {token.value}: it must be a whole number.")
    return convert(kind, tokens)


WHOLE = Parameter(converter=_whole_numbers)
Whole = Annotated[int, WHOLE]
PLAIN_FLAGS = Parameter(negative=(), consume_multiple=True)  # so that --data *.h5 works

Reading = Annotated[ReadOptions | None, Parameter(name="*", group="Reading scans")]
Json = Annotated[bool, Parameter(help="Print the results as JSON.")]
Device = Annotated[str | None, Parameter(help="cpu, cuda or cuda:N. By default CUDA when there is one.")]
EncoderPath = Annotated[Path, Parameter(help="An encoder file or a run's folder.")]
Weights = Annotated[
    Path | None, Parameter(help="A safetensors file of ImageNet weights, for machines with no network.")
]
Resume = Annotated[bool, Parameter(help="Continue the run in the output folder.")]
OverwriteRun = Annotated[bool, Parameter(help="Replace the run in the output folder.")]
Overwrite = Annotated[bool, Parameter(help="Replace files that this command did not write. Never a scan or an input.")]
Names = Annotated[bool, Parameter(help="Show file names in the figure. They may identify patients.")]
Labels = Annotated[Path | None, Parameter(help="A CSV of file and label, or a folder of label maps: adds precision.")]
Quick = Annotated[bool, Parameter(help="Leave out the convolutional decoder.")]


@Parameter(name="*", group="Recipe")
@dataclass(frozen=True, kw_only=True)
class RecipeFlags:
    """A recipe, and what the command line changes in it.

    Attributes:
        config: paper, large, layout, or a TOML file of settings.
        backbone: By default resnet18.
        steps: Train for this many steps. 0 gives the closed-form initialisation.
        epochs: Train for this many passes over the patches.
    """

    config: str | None = None
    backbone: Backbone | None = None
    steps: Whole | None = None
    epochs: Whole | None = None
