"""Training a network, with or without the perceptual term."""

import logging
import math
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader

import mrifeat
from mrifeat import Encoder, PerceptualLoss, ReadOptions, RunFolder, ScanFile, require
from recon.choices import Mode
from recon.networks import FILE_NAME, Network, build_network, load_network, save_network, trained_on
from recon.problem import Problem
from recon.settings import ARCHITECTURE, VARNET_DEFAULTS, Settings
from recon.stream import Stream

logger = logging.getLogger("mrifeat.recon")

Term = Callable[..., Tensor]
"""A loss of `(prediction, target, data_range)`."""

_VALIDATION_SLICES, _VALIDATIONS = 6, 5
# Python's default, a fork server, would run the user's script again, and would not outlive a scheduler's signal.
_START_METHOD = "fork" if sys.platform == "linux" else None
_WORKER_GRACE = 120  # seconds


def split_scans(data: Sequence[Path], options: ReadOptions | None) -> tuple[list[ScanFile], list[ScanFile]]:
    """Fully sampled files to train on, and files of other subjects to validate on: `val` folders, or one subject."""
    found = mrifeat.find_scans(data, split="train", options=options)
    found.drop_undersampled()
    training = found.files or found.nothing_usable()
    found.log()
    subjects = found.by_subject()
    try:
        others = mrifeat.find_scans(data, split="val", options=options)
        others.drop_undersampled()
        validation = [file for file in others.files if file.subject not in subjects]
    except mrifeat.InputError:  # the root has no val folder
        validation = []
    if not validation and len(subjects) > 1:
        validation = subjects.popitem()[1]
        training = [file for files in subjects.values() for file in files]
    return training, validation


@torch.no_grad()
def validate(network: Network, problems: Sequence[Problem]) -> dict[str, float]:
    """The mean image metrics of whole slices' magnitudes."""
    network.eval()
    rows = [mrifeat.image_metrics(network(p).abs().cpu(), p.truth(rss=network.rss).abs().cpu()) for p in problems]
    network.train()
    return {name: float(np.mean([row[name] for row in rows])) for name in rows[0]}


def _validation_problems(files: Sequence[ScanFile], settings: Settings) -> Iterator[Problem]:
    for number, file in enumerate(files[:_VALIDATION_SLICES]):
        try:
            problem, _ = Stream([file], settings).whole(file.central(1)[0])
            yield problem.undersampled(settings.mask, settings.acceleration, np.random.default_rng(number))
        except mrifeat.ScanError as error:
            logger.warning("Skipped %s", error)


def objective(network: Network, term: Term | None, weight: float | None = None) -> Term:
    """The network's usual loss, and `term` at a fixed `weight` or else balanced against it."""
    if term is None:
        return network.usual_loss
    if weight is None:
        return mrifeat.Balanced(network.usual_loss, term)
    return lambda *arguments: network.usual_loss(*arguments) + weight * term(*arguments)


def _outlive_a_stop(_: int) -> None:
    """Schedulers signal every process of a job. A worker must last until the step in hand has been saved."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, lambda *_: signal.alarm(_WORKER_GRACE))


def fit(network: Network, stream: Stream, loss: Term, device: torch.device, **loop: Any) -> Any:
    """Train in place. `loop` goes to `mrifeat.train`."""
    settings, trained = stream.settings, mrifeat.parallel(network.train())
    batches: Iterator[tuple[Problem, float]] | None = None

    def loss_at(step: int) -> Tensor:
        nonlocal batches
        if batches is None:  # a resumed run starts in the middle
            size = mrifeat.world_size()
            items = range(step * size + mrifeat.rank(), settings.steps * size, size)
            workers = {
                "num_workers": settings.workers,
                "multiprocessing_context": _START_METHOD if settings.workers else None,
                "worker_init_fn": _outlive_a_stop,
                "pin_memory": device.type == "cuda",
            }
            batches = iter(DataLoader(stream, batch_size=None, sampler=items, **workers))  # type: ignore[arg-type]
        problem, peak = next(batches)
        problem = problem.to(device)
        return loss(trained(problem), problem.truth(rss=network.rss), peak)

    optimizer = torch.optim.Adam(network.parameters(), settings.learning_rate, fused=True)
    try:
        return mrifeat.train(
            network, optimizer, loss_at, steps=settings.steps, warmup=settings.warmup, max_gradient_norm=1.0, **loop
        )
    finally:
        batches = None  # ends the workers


def _start(config: str | None, init: Path | None, overrides: dict[str, Any]) -> Network:
    if init is None:
        varnet = mrifeat.load_settings(Settings, config, overrides).model == "varnet"
        defaults = VARNET_DEFAULTS if varnet else None
        return build_network(mrifeat.load_settings(Settings, config, overrides, defaults=defaults))
    network = load_network(init)
    before = asdict(network.settings)
    inherited = {name: before[name] for name in (*ARCHITECTURE, "mask", "acceleration")}
    settings = mrifeat.load_settings(Settings, config, overrides, defaults=inherited)
    changed = [name for name in ARCHITECTURE if getattr(settings, name) != before[name]]
    require(not changed, f"{init} has another {', '.join(changed)}: drop that setting, or --init (init=)")
    network.settings = settings
    return network


def train(
    data: Sequence[Path],
    out: Path,
    *,
    encoder: Path | None = None,
    perceptual: bool = False,
    weight: float | None = None,
    mode: Mode = "dense",
    init: Path | None = None,
    config: str | None = None,
    options: ReadOptions | None = None,
    device: str | torch.device | None = None,
    resume: bool = False,
    overwrite: bool = False,
    progress: Callable[[int, int, float], None] | None = None,
    **overrides: Any,
) -> dict[str, Any]:
    """Train a network into the folder `out`, and return its `run.json`.

    Args:
        encoder: add the perceptual term with this encoder.
        perceptual: add it with no encoder.
        weight: that term's weight. By default `mrifeat.Balanced` sets it at every step.
        mode: that term's, as for `PerceptualLoss`.
        init: an earlier run to continue from. It decides the architecture.
        overrides: any of `Settings`.
    """
    require(
        weight is None or ((encoder or perceptual) and 0 <= weight < math.inf),
        "--weight (weight=) needs --encoder (encoder=) or --perceptual (perceptual=True), and must not be negative",
    )
    require(mode == "dense" or encoder, "--mode (mode=) patch needs --encoder (encoder=)")
    run = RunFolder(out.expanduser(), FILE_NAME, resume, overwrite)
    chosen = mrifeat.choose_device(device, mps=False)
    with run.held([init]):
        network = _start(config, init and init.expanduser(), overrides).to(chosen)
        settings = network.settings
        adapted = None if encoder is None else Encoder.load(encoder)
        term = PerceptualLoss(adapted, mode=mode) if adapted or perceptual else None
        training, validation = split_scans(data, options)
        stream = Stream(training, settings)
        checksums = [file.fingerprint() for file in training]
        identity = replace(settings, workers=0).stored() | {
            "start": mrifeat.digest(network.state_dict()),
            "perceptual": term
            and [mrifeat.digest({}, [adapted and adapted.fingerprint(), mode, None, "mean"]), weight],
            "scans": mrifeat.digest({}, [[file.path.name, file.n_slices] for file in training]),
            "content": mrifeat.digest({}, checksums),
            "processes": mrifeat.world_size(),
        }
        if run.is_done(identity):
            return run.record()
        logger.info(
            "Training %s on %d slices of %d files, on %s.", settings.model, len(stream.slices), len(training), chosen
        )
        if term:
            logger.info("Adding %s, %s.", term, "balanced at every step" if weight is None else f"times {weight:.4g}")
        problems = [problem.to(chosen) for problem in _validation_problems(validation, settings)]
        metrics: dict[str, float] = {}

        def after_step(done: int) -> None:
            is_due = (settings.steps - done) % math.ceil(settings.steps / _VALIDATIONS) == 0
            if problems and mrifeat.rank() == 0 and is_due:
                metrics.update(validate(network, problems))
                logger.info(
                    "validation at step %d: %s", done, ", ".join(f"{k.upper()} {v:.4f}" for k, v in metrics.items())
                )

        loop = {"run": run, "settings": identity, "progress": progress, "after_step": after_step}
        history = fit(network, stream, objective(network, term, weight), chosen, **loop)
        seen = {
            "subjects": sorted({name for file in training for name in (file.subject, file.own_subject)}),
            "checksums": sorted(filter(None, checksums)),
            "files": [str(file.path.absolute()) for file in training],
        }
        seen |= (trained_on(init) if init else mrifeat.Subjects()).as_anchor()
        record = {"settings": identity, "weight": weight, "validation": metrics, "device": str(chosen), "data": seen}
        run.complete(partial(save_network, network), record | history.summary())
    return run.record()
