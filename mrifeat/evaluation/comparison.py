"""Running the paper's methods side by side, picking up where an earlier call stopped."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

import numpy as np

from mrifeat._core.choices import MethodName
from mrifeat._core.devices import DeviceLike, choose_device
from mrifeat._core.errors import require
from mrifeat._core.intervals import Estimate
from mrifeat._core.limits import check_limits
from mrifeat._core.loop import Progress
from mrifeat._core.outputs import Output, reserved
from mrifeat._core.paths import PathLike, as_path
from mrifeat._core.runs import RunFolder
from mrifeat._core.storage import Format, write_json, write_text
from mrifeat.adaptation.recipe import METHODS, Recipe, as_it_began, load_recipe
from mrifeat.adaptation.workflow import adapt, training_selection
from mrifeat.encoder.model import FILE_NAME, Encoder
from mrifeat.evaluation.held_out import Measured
from mrifeat.evaluation.report import write_report
from mrifeat.evaluation.results import Evaluation, held_out_set
from mrifeat.patches.selection import Data, collect_patches
from mrifeat.scans.identity import Subjects
from mrifeat.scans.options import ReadOptions

logger = logging.getLogger(__name__)

_CACHE = Format("evaluation", 4)
_OUTPUTS = dict.fromkeys(["results.json", "results.txt", "report.html"], Output("comparison", maker="compare"))


def _cached(path: Path, key: list[object], measure: Callable[[], Measured]) -> Measured:
    if path.exists():
        pictures, description = _CACHE.load(path)
        if description["key"] == key:
            return Measured({name: Estimate.of(values) for name, values in description["values"].items()}, pictures)
    measured = measure()
    values = {name: estimate.values for name, estimate in measured.metrics.items()}
    _CACHE.save(path, measured.pictures, {"key": key, "values": values})
    return measured


def _pooled(seeds: list[Measured]) -> Measured:
    """Each subject's mean over the seeds, and the first seed's pictures."""
    metrics = {
        name: Estimate.of(np.mean([seed.metrics[name].values for seed in seeds], 0)) for name in seeds[0].metrics
    }
    return Measured(metrics, seeds[0].pictures)


def compare(
    data: Data,
    anatomy: str,
    out: PathLike,
    *,
    val: Data | None = None,
    labels: PathLike | None = None,
    config: PathLike | Recipe | None = None,
    methods: Sequence[MethodName] | None = None,
    seeds: Sequence[int] = (0,),
    quick: bool = False,
    landscape: bool = True,
    patches: int = 8000,
    weights: PathLike | None = None,
    overwrite: bool = False,
    options: ReadOptions | None = None,
    device: DeviceLike = None,
    progress: Progress | None = None,
) -> Evaluation:
    """Adapt with each method and seed on the same patches, and evaluate them beside two controls.

    `unadapted` has not seen the scans. `closed-form`, for a linear head, is fitted to them but not trained.

    Writes a folder for each run, and `results.txt`, `results.json` and `report.html`, into `out`.

    Args:
        data: the scans to adapt on. Under a root, the train folders.
        anatomy: one word, as for `adapt`.
        out: the folder to write.
        val: the scans to evaluate on. By default the `val` folders of `data`, or its subjects not adapted on.
        labels: a CSV of labels or a folder of label maps, as for `evaluate`.
        config: `"paper"`, `"large"`, a TOML file or a `Recipe`.
        methods: by default all six.
        seeds: each method runs once with each.
        quick: leave out the convolutional decoder.
        landscape: add the loss landscapes and their roughness.
        patches: the most patches to evaluate on.
        weights: a safetensors file of ImageNet weights, in place of the download.
        overwrite: replace files of those three names that it did not write.
        options: how to read formats that do not describe themselves.
        device: `"cpu"`, `"cuda"` or `"cuda:N"`. By default CUDA when there is one.
        progress: called after each step with the steps done, the steps in all, and the step's loss.

    Returns:
        Each method's results, with the seeds averaged within each subject.
    """
    base, out, device = load_recipe(config), as_path(out), choose_device(device, mps=False)
    require(seeds, "got no seeds: give at least one")
    check_limits({"seeds": len(seeds), "patches": patches})
    begun = (RunFolder(folder, FILE_NAME, resume=True).resumed() for folder in sorted(out.glob("*-seed*")))
    if earlier := next(filter(None, begun), None):
        base = as_it_began(base, earlier["settings"])
    recipes = {} if base.head == "mlp" else {"closed-form": [replace(base, method="few-max", seed=seeds[0], steps=0)]}
    recipes |= {
        name: [load_recipe(base, method=name, seed=s) for s in dict.fromkeys(seeds)] for name in methods or METHODS
    }
    outputs = [(out / name, output) for name, output in _OUTPUTS.items()]
    with reserved(outputs, overwrite=overwrite, inputs=[data, val, labels]):
        for name in ("references", "unadapted"):
            _CACHE.output.check(out / f"{name}.safetensors", overwrite=True)
        unadapted = Encoder.pretrained(base.architecture, weights=weights, seed=seeds[0])
        training, account = collect_patches(data, training_selection(base, anatomy, options))
        seen = [Subjects.of(account.summary(training) | {"marks": account.marks(training, options)})]
        bench = held_out_set(
            data if val is None else val,
            seen,
            anatomy=anatomy,
            labels=labels,
            patches=patches,
            options=options,
            device=device,
        )
        key = [_CACHE.version, bench.fingerprint(), quick]

        def results_of(encoder: Encoder, path: Path) -> Measured:
            measure = partial(bench.measure, encoder, quick=quick, landscape=landscape)
            return _cached(path, [*key, landscape, encoder.fingerprint()], measure)

        logger.info("unadapted:")
        measured, curves = {"unadapted": results_of(unadapted, out / "unadapted.safetensors")}, {}
        descriptions = {"unadapted": "ImageNet's weights and a random head, which have not seen these scans"}
        for name, by_seed in recipes.items():
            results = []
            for recipe in by_seed:
                folder = out / f"{name}-seed{recipe.seed}"
                logger.info("%s:", folder.name)
                encoder = adapt(
                    training,
                    anatomy,
                    out=folder,
                    config=recipe,
                    weights=weights,
                    device=device,
                    resume=True,
                    progress=progress,
                )
                results.append(results_of(encoder, folder / "evaluation.safetensors"))
                curves[recipe.name, recipe.seed] = RunFolder(folder, FILE_NAME).record()["losses"]
            measured[by_seed[0].name], descriptions[by_seed[0].name] = _pooled(results), by_seed[0].description
        references = _cached(out / "references.safetensors", key, partial(bench.references, quick=quick))

        evaluation = Evaluation.of(bench, references, measured)
        about = {"anatomy": anatomy, "seeds": list(seeds), "recipe": asdict(base)}
        write_json(out / "results.json", about | evaluation.record())
        write_text(out / "results.txt", "\n".join(map(str, evaluation.tables())))
        write_report(out / "report.html", evaluation, curves, about | {"methods": descriptions})
        return evaluation
