"""The training loop that adaptation and reconstruction share: schedule, checkpoints, interrupts and progress."""

import inspect
import logging
import math
import signal
import statistics
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from mrifeat._core.errors import InputError
from mrifeat._core.ranks import agreement, world_size
from mrifeat._core.runs import RunFolder

logger = logging.getLogger(__name__)

Progress = Callable[[int, int, float], None]
"""Called for each step with the steps done, the steps in all, and the step's loss. A GPU reports several at once."""

CHECKPOINT_SECONDS = 30.0
REPORT_STEPS = {"cpu": 1, "cuda": 50, "mps": 10}  # reading a loss back makes the host wait for the device


class DivergedError(InputError):
    """Training reached a loss or a weight that is not finite."""


@dataclass
class History:
    """The loss and the duration of every step.

    Attributes:
        losses: one for each step taken, before a resume too.
        seconds: the time of each of those steps.
    """

    losses: list[float] = field(default_factory=list)
    seconds: list[float] = field(default_factory=list)

    def summary(self) -> dict[str, Any]:
        """The record for `run.json`.

        Returns:
            `steps`, the median `seconds_per_step`, `training_seconds` and the `losses`.
        """
        return {
            "steps": len(self.losses),
            "seconds_per_step": statistics.median(self.seconds) if self.seconds else None,
            "training_seconds": sum(self.seconds),
            "losses": self.losses,
        }


def rate_factor(step: int, steps: int, warmup: float) -> float:
    """A linear rise over the first `warmup` share of the steps, then a cosine decay."""
    rising = round(warmup * steps)
    if step < rising:
        return (step + 1) / rising
    return 0.5 * (1 + math.cos(math.pi * (step - rising) / (steps - rising)))


def parallel(model: nn.Module) -> nn.Module:
    """`model`, wrapped so that its gradients are averaged when several processes train it.

    Args:
        model: already on this process's device.

    Returns:
        A `DistributedDataParallel` or, with one process, `model` itself.
    """
    if world_size() == 1:
        return model
    # Copying BatchNorm's statistics between two passes of one step would break its backward pass.
    wrapper = nn.parallel.DistributedDataParallel
    is_current = "forward_sync_buffers" in inspect.signature(wrapper).parameters
    return wrapper(model, forward_sync_buffers=False) if is_current else wrapper(model, broadcast_buffers=False)


@contextmanager
def _deferred_stop() -> Iterator[threading.Event]:
    """Turn Ctrl-C, and a scheduler's SIGTERM, into a flag, so that the step in hand can finish and be saved."""
    stop = threading.Event()
    signals = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    previous = {number: signal.signal(number, lambda *_: stop.set()) for number in signals}
    try:
        yield stop
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def _check_finite(finite: bool, step: int) -> None:
    if not finite:
        raise DivergedError(f"training became non-finite at step {step}: lower learning_rate and start again")


def _report(history: History, losses: list[Tensor], since: float, steps: int, progress: Progress | None) -> None:
    """Read the latest steps' `losses` back, all at once. They share the time `since` the last report."""
    values = torch.stack(losses).flatten().tolist()
    seconds = (time.perf_counter() - since) / len(values)
    for value in values:
        history.losses.append(value)
        history.seconds.append(seconds)
        _check_finite(math.isfinite(value), len(history.losses))
        if progress:
            progress(len(history.losses), steps, value)


def train(
    model: nn.Module,
    optimizer: torch.optim.Optimizer,
    loss_at: Callable[[int], Tensor],
    *,
    steps: int,
    warmup: float,
    run: RunFolder | None = None,
    settings: dict[str, Any] | None = None,
    progress: Progress | None = None,
    after_step: Callable[[int], None] | None = None,
    max_gradient_norm: float | None = None,
    start: Mapping[str, Tensor] | None = None,
) -> History:
    """Take `steps` steps, resuming from and saving to `run`.

    Args:
        model: what the checkpoint holds. It is trained in place.
        optimizer: its rates are the schedule's peaks.
        loss_at: the loss of a step. If its randomness comes from the step's number, a resumed run ends with the same
            weights as an unbroken one.
        steps: how many to have taken at the end.
        warmup: the share of them over which the rate rises. A cosine decay follows.
        run: the folder for checkpoints. None writes nothing.
        settings: what must be the same for a checkpoint to be resumed.
        progress: called after each step with the steps done, the steps in all, and the step's loss.
        after_step: called with the steps done, while the model has that step's weights. On a GPU `progress` lags.
        max_gradient_norm: clip the gradient to this length.
        start: tensors for the checkpoint to keep, which `RunFolder.start` gives back.

    Returns:
        The loss and the duration of every step.

    Raises:
        KeyboardInterrupt: on Ctrl-C, once the checkpoint is saved.
    """
    history, peaks = History(), [group["lr"] for group in optimizer.param_groups]
    if run:
        run.check_same(settings or {})
        if saved := run.restore(model, optimizer):
            history = History(**saved["history"])
            logger.info("Resuming after step %d of %d.", len(history.losses), steps)
    saved_at = reported_at = time.perf_counter()
    unreported: list[Tensor] = []
    with _deferred_stop() as stop, agreement() as in_any_process:
        for step in range(len(history.losses), steps):
            for group, peak in zip(optimizer.param_groups, peaks, strict=True):
                group["lr"] = peak * rate_factor(step, steps, warmup)
            optimizer.zero_grad()
            loss = loss_at(step)
            loss.backward()
            if max_gradient_norm:
                nn.utils.clip_grad_norm_(model.parameters(), max_gradient_norm)
            optimizer.step()
            unreported.append(loss.detach())
            if after_step:
                after_step(step + 1)
            # A stop is looked for at every step, since torchrun allows only 30 seconds for it.
            stopping, is_due = in_any_process(stop.is_set(), time.perf_counter() - saved_at > CHECKPOINT_SECONDS)
            if (steps - step - 1) % REPORT_STEPS.get(loss.device.type, 1) and not (stopping or is_due):
                continue

            _report(history, unreported, reported_at, steps, progress)
            unreported.clear()
            stopping = stopping or (world_size() == 1 and stop.is_set())
            if stopping or is_due or step + 1 == steps:
                _check_finite(all(tensor.isfinite().all() for tensor in model.state_dict().values()), step + 1)
                if run:
                    run.save(model, optimizer, {"settings": settings or {}, "history": asdict(history)}, start)
                saved_at = time.perf_counter()
            if stopping:
                raise KeyboardInterrupt
            reported_at = time.perf_counter()
    return history
