"""Recipes: every setting of an adaptation. The defaults here are the default recipe."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

from mrifeat._core.choices import Backbone, Head, MethodName, Optimizer, Stem
from mrifeat._core.errors import require
from mrifeat._core.limits import check_limits
from mrifeat._core.paths import PathLike
from mrifeat._core.settings import check_minimum, check_types, load_settings
from mrifeat.encoder.model import Architecture


class Method(NamedTuple):
    """One of the paper's label-free methods. `blends` of None means the recipe's number; 0 means two views."""

    pretrained: bool
    anchored: bool
    blends: int | None

    @property
    def description(self) -> str:
        """The method in words."""
        views = {0: "two augmented views", 1: "one CutMix blend", None: "the worst of M CutMix blends"}[self.blends]
        start = "ImageNet weights" if self.pretrained else "random weights"
        return f"from {start}, {'with' if self.anchored else 'without'} a frozen anchor, on {views}"


METHODS: dict[str, Method] = {
    "baseline": Method(pretrained=False, anchored=False, blends=0),
    "finetune": Method(pretrained=True, anchored=False, blends=0),
    "imix": Method(pretrained=True, anchored=False, blends=1),
    "un-csg": Method(pretrained=True, anchored=True, blends=0),
    "few-mix": Method(pretrained=True, anchored=True, blends=1),
    "few-max": Method(pretrained=True, anchored=True, blends=None),
}


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """The settings of an adaptation.

    Attributes:
        method: one of the paper's six.
        seed: decides the subjects, the patches and the training.
        subjects: the most to read.
        slices: central slices of each subject.
        patches_per_slice: patches of tissue from each.
        backbone: as in `Architecture`.
        stem: as in `Architecture`.
        head: as in `Architecture`.
        head_start: `layout` is a linear head's full closed-form fit, and `pca` a plain PCA of its input.
        freeze_norm: keep ImageNet's BatchNorm statistics.
        temperature: τ of equations 1 and 3.
        blends: M of equation 4.
        alpha: a blend's λ is drawn from Beta(α, α).
        damage: Few-Max takes the worst of M damaged views, in place of the paper's two terms.
        paper_weight: of those two terms, beside the damaged views.
        layout_weight: of the term that asks a linear read-out for the patch's magnitude.
        gain: views get a gain of 1 ± this.
        phase: views get a phase of ± this many degrees.
        jitter: crops move by up to this many pixels.
        flip: flip and transpose crops at random.
        epochs: passes over the patches.
        steps: in place of `epochs`. 0 gives the unadapted encoder.
        batch_size: patches in a step, over all processes.
        optimizer: AdamW or SGD.
        learning_rate: the schedule's peak. On damaged views, a run of under 180 steps takes that share of it.
        momentum: SGD's, or Adam's β₁.
        weight_decay: as that optimiser defines it.
        warmup: the share of the steps over which the rate rises.
    """

    method: MethodName = "few-max"
    seed: int = 0

    subjects: int = 10
    slices: int = 10
    patches_per_slice: int = 10

    backbone: Backbone = "resnet18"
    stem: Stem = "aligned"
    head: Head = "pooled"
    head_start: Literal["layout", "pca"] = "layout"
    freeze_norm: bool = True

    temperature: float = 0.2
    blends: int = 2
    alpha: float = 1.0
    damage: bool = True
    paper_weight: float = 0.0
    layout_weight: float = 0.0

    gain: float = 0.1
    phase: float = 10.0
    jitter: int = 16
    flip: bool = True

    epochs: int = 6
    steps: int | None = None
    batch_size: int = 32
    optimizer: Optimizer = "adam"
    learning_rate: float = 1e-3
    momentum: float = 0.9
    weight_decay: float = 0.0
    warmup: float = 0.1

    def __post_init__(self) -> None:
        check_types(self)
        check_limits(vars(self))
        check_minimum(self, 0, "seed", "gain", "phase", "jitter", "steps", "epochs")
        check_minimum(self, 0, "momentum", "weight_decay", "warmup", "paper_weight", "layout_weight")
        check_minimum(self, 0, "temperature", "alpha", "learning_rate", strict=True)
        check_minimum(self, 1, "subjects", "slices", "patches_per_slice", "blends")
        check_minimum(self, 2, "batch_size")
        for name in ("gain", "momentum", "warmup"):
            require(getattr(self, name) < 1, f"got {name} = {getattr(self, name)}: it must be below 1")

    @property
    def architecture(self) -> Architecture:
        """The shape of the encoder."""
        return Architecture(self.backbone, self.stem, self.head)

    @property
    def has_damage(self) -> bool:
        """Whether it trains on damaged views. The other five methods are their terms in the paper."""
        return self.damage and self.method == "few-max"

    @property
    def n_blends(self) -> int:
        """How many CutMix blends the method draws for each patch."""
        blends = METHODS[self.method].blends
        return self.blends if blends is None else blends


def load_recipe(config: PathLike | Recipe | None = None, **overrides: Any) -> Recipe:
    """Make a recipe.

    Args:
        config: a shipped config's name, a TOML file, another recipe, or None for the default.
        overrides: any of `Recipe`'s settings. Those that are None are ignored.

    Returns:
        The checked recipe.
    """
    given = {name: value for name, value in overrides.items() if value is not None}
    require(not {"steps", "epochs"} <= given.keys(), "got both steps and epochs: give one")
    recipe = replace(config, **given) if isinstance(config, Recipe) else load_settings(Recipe, config, given)
    return replace(recipe, steps=None) if "epochs" in given else recipe


def as_it_began(recipe: Recipe, stored: Mapping[str, Any]) -> Recipe:
    """`recipe` for resuming a run with the `stored` settings. One from version 0.1 keeps that version's defaults."""
    if "damage" in stored:
        return recipe
    now, then, stored = vars(Recipe()), vars(load_recipe("layout")), {"damage": False, **stored}
    kept = (name for name in now if getattr(recipe, name) == now[name] and stored.get(name, now[name]) == then[name])
    return replace(recipe, **{name: then[name] for name in kept})
