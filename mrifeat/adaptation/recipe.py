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

DEFAULT_STEPS = 200

# The defaults of earlier releases, where they differ from today's. A run that began under them resumes under them.
_BEFORE_0_3: dict[str, Any] = {"slices": 10, "views": "plain", "flip": True, "early_rate": 1.0}
_DEFAULTS_0_2 = dict[str, Any](_BEFORE_0_3, head="pooled", damage=True, epochs=6, batch_size=32, learning_rate=1e-3)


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
        damage: in place of Few-Max's terms, pull the worst of M degraded views to the anchor. This is not Few-Max.
        paper_weight: of Few-Max's terms, beside that one.
        layout_weight: of the term that asks a linear read-out for the patch's magnitude.
        views: `anatomy` makes a place's two views differ as two people do. `plain` views are of the same crop.
        gain: views get a gain of 1 ± this.
        phase: views get a phase of ± this many degrees.
        jitter: crops move by up to this many pixels.
        flip: flip and transpose `plain` crops at random.
        epochs: passes over the patches.
        steps: in place of `epochs`. With neither, 200. 0 gives the closed-form initialisation.
        batch_size: patches in a step, over all processes.
        optimizer: AdamW or SGD.
        learning_rate: the schedule's peak. Except on `plain` views under Few-Max's terms, a run shorter than
            180 steps scales it down in proportion.
        early_rate: the share of that rate for the stem and the first stage, whose features the loss compares.
        momentum: SGD's, or Adam's β₁.
        weight_decay: as that optimiser defines it.
        warmup: the share of the steps over which the rate rises.
    """

    method: MethodName = "few-max"
    seed: int = 0

    subjects: int = 10
    slices: int = 30
    patches_per_slice: int = 10

    backbone: Backbone = "resnet18"
    stem: Stem = "aligned"
    head: Head = "centred"
    head_start: Literal["layout", "pca"] = "layout"
    freeze_norm: bool = True

    temperature: float = 0.2
    blends: int = 2
    alpha: float = 1.0
    damage: bool = False
    paper_weight: float = 0.0
    layout_weight: float = 0.0

    views: Literal["anatomy", "plain"] = "anatomy"
    gain: float = 0.1
    phase: float = 10.0
    jitter: int = 16
    flip: bool = False

    epochs: int | None = None
    steps: int | None = None
    batch_size: int = 48
    optimizer: Optimizer = "adam"
    learning_rate: float = 5e-4
    early_rate: float = 0.1
    momentum: float = 0.9
    weight_decay: float = 0.0
    warmup: float = 0.1

    def __post_init__(self) -> None:
        check_types(self)
        check_limits(vars(self))
        check_minimum(self, 0, "seed", "gain", "phase", "jitter", "steps", "epochs")
        check_minimum(self, 0, "momentum", "weight_decay", "warmup", "paper_weight", "layout_weight", "early_rate")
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
        """Whether the worst degraded view replaces Few-Max's terms. The other five methods keep theirs."""
        return self.damage and self.method == "few-max"

    @property
    def name(self) -> str:
        """What the log, the files and the report call it. Only the paper's own terms go by the paper's names."""
        if self.steps == 0 or (self.steps is None and self.epochs == 0):
            return "closed-form"
        name: str = self.method
        if self.has_damage:
            name = "max-degradation+few-max" if self.paper_weight else "max-degradation"
        return f"{name}+layout" if self.layout_weight else name

    @property
    def description(self) -> str:
        """What it trains on, in words."""
        if self.name == "closed-form":
            return "ImageNet's trunk and, if the head is linear, a head fitted to the scans with no training"
        terms = [METHODS[self.method].description] * (not self.has_damage or bool(self.paper_weight))
        terms += [
            "the worst of M degraded views pulled to a frozen anchor, which is not in the paper"
        ] * self.has_damage
        terms += ["a linear read-out of the pixels, which is not in the paper"] * bool(self.layout_weight)
        return "; and ".join(terms)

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
    """`recipe` for resuming a run with the `stored` settings. Whatever is left at its default keeps that of its day."""
    if "views" in stored:
        return recipe
    then = _DEFAULTS_0_2 if "damage" in stored else vars(load_recipe("layout"))
    now, stored = vars(Recipe()), {"damage": False, **stored}
    kept = (name for name in then if getattr(recipe, name) == now[name] and stored.get(name, then[name]) == then[name])
    return replace(recipe, **{name: then[name] for name in kept})
