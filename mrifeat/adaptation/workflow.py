"""Adapting an encoder to a few scans."""

import copy
import logging
import re
import tempfile
from contextlib import nullcontext, suppress
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mrifeat._core.choices import Backbone, MethodName
from mrifeat._core.devices import DeviceLike, Precision, choose_device, fast_dtype
from mrifeat._core.errors import InputError, require
from mrifeat._core.loop import History, Progress, train
from mrifeat._core.outputs import reserved
from mrifeat._core.paths import PathLike, as_path, as_paths
from mrifeat._core.ranks import from_first_process, rank, world_size
from mrifeat._core.runs import RunFolder
from mrifeat._core.storage import with_prefix, write_text
from mrifeat.adaptation.recipe import DEFAULT_STEPS, METHODS, Recipe, as_it_began, load_recipe
from mrifeat.adaptation.start import fit_start
from mrifeat.adaptation.step import Step
from mrifeat.encoder.model import FILE_NAME, Encoder, Provenance, as_encoder, seen_by
from mrifeat.patches.patchset import PatchSet
from mrifeat.patches.selection import Account, Data, Selection, collect_patches
from mrifeat.scans.identity import Subjects
from mrifeat.scans.options import ReadOptions

logger = logging.getLogger(__name__)

DEMO_FIGURE = "demo.png"
_DEMO_STEPS = 12  # enough for its picture to show a change
_DEMO_SLICES = 6  # half as many for a head whose closed-form fit sees each crop in several views
_FULL_RATE_STEPS = 180
_DEMO_NOTICE = (
    "The scans are SYNTHETIC, so the result is a demo, not an encoder for research. For real data pass --data "
    "(data=): fastMRI (https://fastmri.med.nyu.edu, by agreement) or M4Raw "
    "(https://doi.org/10.5281/zenodo.8056074, open)."
)


def training_selection(recipe: Recipe, anatomy: str | None, options: ReadOptions | None = None) -> Selection:
    """The patches that `recipe` trains on."""
    return Selection(
        subjects=recipe.subjects,
        slices=recipe.slices,
        patches_per_slice=recipe.patches_per_slice,
        seed=recipe.seed,
        split="train",
        anatomy=anatomy,
        options=options or ReadOptions(),
    )


def _demo_patches(anatomy: str, selection: Selection, slices: int) -> tuple[PatchSet, Account]:
    from mrifeat.scans.synthetic import write_synthetic_scans

    with tempfile.TemporaryDirectory() as folder:
        write_synthetic_scans(Path(folder), anatomy, slices=slices, seed=selection.seed)
        logger.warning(_DEMO_NOTICE)
        return collect_patches(folder, replace(selection, subjects=None))


def _save(encoder: Encoder, path: Path) -> None:
    encoder.save(path)
    notice = path.with_name("DEMO.txt")
    if encoder.provenance.demo:
        write_text(notice, _DEMO_NOTICE + "\n")
    elif notice.is_file() and notice.read_bytes().startswith(b"The scans are SYNTHETIC"):
        notice.unlink()


def _draw_demo(path: Path, patches: PatchSet, before: Encoder, after: Encoder) -> None:
    from mrifeat._core.canvas import figure_output, save_figure  # matplotlib is slow to import
    from mrifeat.adaptation.figure import adapting_figure

    # A user's file of that name stays, and one subject has no neighbours.
    with suppress(InputError), reserved([(path, figure_output("adapt"))], overwrite=False):
        save_figure(adapting_figure(patches, before, after), path, "adapt")


def _start(recipe: Recipe, weights: PathLike | None, anchor: Encoder | None) -> Encoder:
    pretrained = METHODS[recipe.method].pretrained
    if anchor is not None:
        require(pretrained, "the baseline method starts from random weights: drop --anchor (anchor=), or that method")
        return copy.deepcopy(anchor).requires_grad_()
    if pretrained:
        return Encoder.pretrained(recipe.architecture, weights=weights, seed=recipe.seed)
    return Encoder(recipe.architecture, seed=recipe.seed)


def _optimizer(encoder: Encoder, recipe: Recipe, n_steps: int) -> torch.optim.Optimizer:
    rate, decay = recipe.learning_rate, recipe.weight_decay
    if recipe.has_damage or recipe.views == "anatomy":
        # The full rate first undoes some of the closed-form fit, and a short run could not make up for that.
        rate *= min(n_steps / _FULL_RATE_STEPS, 1)
    parameters: list[dict[str, Any]] = [{"params": list(encoder.parameters())}]
    if recipe.early_rate != 1 and METHODS[recipe.method].pretrained:
        # The early layers come first, so the optimiser's state keeps its order.
        trunk, everything = encoder.trunk, list(encoder.parameters())
        n_early = sum(len(list(module.parameters())) for module in (trunk.conv1, trunk.bn1, trunk.layer1))
        parameters = [
            {"params": everything[:n_early], "lr": recipe.early_rate * rate},
            {"params": everything[n_early:]},
        ]
    if recipe.optimizer == "sgd":
        return torch.optim.SGD(parameters, rate, momentum=recipe.momentum, weight_decay=decay, fused=True)
    return torch.optim.AdamW(parameters, rate, betas=(recipe.momentum, 0.999), weight_decay=decay, fused=True)


def _train(
    encoder: Encoder, patches: PatchSet, recipe: Recipe, dtype: torch.dtype, *, has_head: bool, **loop: Any
) -> History:
    """Fit the start and train from it, in place. `loop` goes to `train`."""

    def fitted() -> dict[str, Tensor]:
        readout = fit_start(encoder, patches, recipe, dtype, head=not has_head)
        tensors = encoder.head.state_dict(prefix="head.") | ({} if readout is None else {"readout": readout})
        return {name: tensor.to("cpu", copy=True) for name, tensor in tensors.items()}

    # The start is the anchor, so every process, and every resumption, must have the very same one.
    start = (loop["run"] and loop["run"].start()) or from_first_process(fitted)
    encoder.head.load_state_dict(with_prefix(start, "head."))
    step = Step(encoder, patches, recipe, dtype, start["readout"].to(encoder.device) if "readout" in start else None)
    in_epochs = DEFAULT_STEPS if recipe.epochs is None else recipe.epochs * step.per_epoch
    n_steps = in_epochs if recipe.steps is None else recipe.steps
    precision = str(dtype).removeprefix("torch.")
    logger.info("Training %s for %d steps on %s in %s.", recipe.name, n_steps, encoder.device, precision)
    optimizer = _optimizer(encoder, recipe, n_steps)
    history = train(encoder, optimizer, step, steps=n_steps, warmup=recipe.warmup, start=start, **loop)
    optimizer.zero_grad()
    return history


def adapt(
    data: Data | None = None,
    anatomy: str = "brain",
    *,
    out: PathLike | None = None,
    config: PathLike | Recipe | None = None,
    method: MethodName | None = None,
    backbone: Backbone | None = None,
    steps: int | None = None,
    epochs: int | None = None,
    seed: int | None = None,
    weights: PathLike | None = None,
    anchor: Encoder | PathLike | None = None,
    device: DeviceLike = None,
    precision: Precision = "auto",
    options: ReadOptions | None = None,
    resume: bool = False,
    overwrite: bool = False,
    progress: Progress | None = None,
) -> Encoder:
    """Adapt an ImageNet ResNet to a few fully sampled scans with Few-Max.

    Args:
        data: scan files or folders, a patch set, or a tensor of complex slices `(slices, H, W)`. None makes a demo from
            synthetic scans.
        anatomy: one word, stored in the encoder. Files that are plainly another anatomy are left out.
        out: a folder for `encoder.safetensors`, `run.json` and checkpoints. None writes nothing.
        config: `"paper"`, `"large"`, `"layout"`, a TOML file or a `Recipe`. The next five arguments override it.
        method: one of the paper's six.
        backbone: the ResNet.
        steps: train for this many steps. 0 gives the closed-form initialisation.
        epochs: or for this many passes over the patches.
        seed: decides the subjects, the patches and the training.
        weights: a safetensors file of ImageNet weights, in place of the download.
        anchor: an earlier encoder to start from, in place of ImageNet. It decides the architecture.
        device: `"cpu"`, `"cuda"` or `"cuda:N"`. By default CUDA when there is one.
        precision: `"auto"` is bfloat16 where the hardware has it, and otherwise float32.
        options: how to read formats that do not describe themselves.
        resume: continue the run in `out`.
        overwrite: replace the run in `out`.
        progress: called after each step with the steps done, the steps in all, and the step's loss.

    Returns:
        The encoder, on the CPU and in eval mode.
    """
    require(re.fullmatch(r"[\w-]+", anatomy), f"got anatomy {anatomy!r}: use one word, such as brain or knee")
    require(out is not None or not resume, "resume needs the run's folder: pass out")
    require(anchor is None or weights is None, "got both --anchor (anchor=) and --weights (weights=): give one")
    recipe = load_recipe(config, method=method, backbone=backbone, steps=steps, epochs=epochs, seed=seed)
    is_short = data is None and epochs is None and recipe.steps is None
    if not isinstance(data, torch.Tensor | np.ndarray | PatchSet | None):
        data = as_paths(data)
        for path in data:
            require(path.exists(), f"{path} does not exist: check the path")
    run = None if out is None else RunFolder(as_path(out), FILE_NAME, resume, overwrite)

    device = choose_device(device, mps=False)
    with run.held([anchor, weights]) if run else nullcontext():
        earlier = run and run.resumed()
        if is_short:
            recipe = replace(recipe, steps=earlier["settings"]["steps"] if earlier else _DEMO_STEPS)
        if earlier:
            recipe = as_it_began(recipe, earlier["settings"])
        anchor = None if anchor is None else as_encoder(anchor)
        encoder = _start(recipe, weights, anchor)
        require(
            backbone in (None, encoder.architecture.backbone),
            f"the anchor is not a {backbone}: drop --backbone (backbone=)",
        )
        recipe = replace(recipe, **asdict(encoder.architecture))
        settings = asdict(recipe) | {"anatomy": anatomy, "start": encoder.fingerprint()}
        if earlier and "views" not in earlier["settings"]:  # it cannot know of later settings
            settings = {name: value for name, value in settings.items() if name in earlier["settings"]}
        else:
            settings["method"] = recipe.name
        if run:
            run.check_same(settings)
        selection = training_selection(recipe, anatomy, options)
        if data is None:
            patches, account = _demo_patches(
                anatomy, selection, _DEMO_SLICES // (1 if recipe.head in ("grid", "mlp") else 2)
            )
        else:
            patches, account = collect_patches(data, selection)
        # The demo's scans follow from the seed, and round differently on each machine.
        settings |= {
            "patches": patches.layout_fingerprint(),
            "content": None if data is None else patches.fingerprint(),
        }
        if run and run.is_done(settings):
            return Encoder.load(run.result)

        dtype = fast_dtype(device, precision)
        loop = {"run": run, "settings": settings, "progress": progress}
        before = copy.deepcopy(encoder) if run and data is None else None
        history = _train(encoder.to(device), patches.to(device), recipe, dtype, has_head=anchor is not None, **loop)
        encoder.cpu().eval()

        encoder.provenance = Provenance(
            anatomy, data is None or encoder.provenance.demo, asdict(recipe) | {"method": recipe.name}
        )
        summary = account.summary(patches) | {"marks": account.marks(patches, options)}
        summary |= (seen_by(anchor) if anchor else Subjects()).as_anchor()
        encoder.history = Subjects.of(summary)
        if run:
            hardware = {"device": str(device), "dtype": str(dtype).removeprefix("torch."), "processes": world_size()}
            record = {
                "method": recipe.name,
                "settings": settings,
                "demo": encoder.provenance.demo,
                "data": summary,
                "hardware": hardware,
            }
            record |= {"encoder": encoder.fingerprint()}
            if before and rank() == 0:
                _draw_demo(run.path / DEMO_FIGURE, patches, before, encoder)
            run.complete(partial(_save, encoder), record | history.summary())
    return encoder
