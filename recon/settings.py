"""The settings of a reconstruction run. The defaults suit a laptop's CPU; `configs/recon-gpu.toml` is full size."""

from dataclasses import asdict, dataclass
from typing import Any

from mrifeat import check_limits, check_minimum, check_types, require
from recon.choices import MaskKind, Model, Precision

_WIDEST = 4096


@dataclass(frozen=True, kw_only=True)
class Settings:
    """`docs/recon.md` explains each."""

    model: Model = "modl"
    cascades: int = 4
    channels: int = 32
    layers: int = 5
    iterations: int = 3
    refine: bool = True
    max_coils: int = 8

    mask: MaskKind = "random"
    acceleration: int = 4

    steps: int = 3000
    rows: int = 96
    learning_rate: float = 2e-3
    warmup: float = 0.03
    seed: int = 0
    workers: int = 0
    precision: Precision = "auto"

    def __post_init__(self) -> None:
        check_types(self)
        check_limits(vars(self))
        widest = self.channels * 2 ** (self.layers - 1) if self.model == "varnet" else self.channels
        require(
            widest <= _WIDEST, f"got layers = {self.layers}, so U-Nets of {widest} channels: the limit is {_WIDEST}"
        )
        check_minimum(self, 0, "steps", "rows", "warmup", "seed", "workers")
        check_minimum(self, 1, "cascades", "channels", "iterations", "max_coils")
        check_minimum(self, 2, "layers", "acceleration")
        check_minimum(self, 0, "learning_rate", strict=True)
        require(self.rows == 0 or self.rows >= 32, f"got rows = {self.rows}: use at least 32, or 0 for whole slices")
        require(self.warmup < 1, f"got warmup = {self.warmup}: it must be below 1")

    def stored(self) -> dict[str, Any]:
        """What files keep. The precision belongs to the machine, so a run may resume under another."""
        return {name: value for name, value in asdict(self).items() if name != "precision"}


VARNET_DEFAULTS = {"channels": 8, "layers": 4}  # its U-Nets double their channels at each level
ARCHITECTURE = ("model", "cascades", "channels", "layers", "iterations", "refine", "max_coils")
