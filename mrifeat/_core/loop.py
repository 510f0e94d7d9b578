"""The training loop that adaptation and reconstruction share: schedule, checkpoints, interrupts and progress."""

import logging
import math
import signal
import statistics
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from mrifeat._core.errors import InputError
from mrifeat._core.ranks import world_size
from mrifeat._core.runs import RunFolder

logger = logging.getLogger(__name__)

Progress = Callable[[int, int, float], None]
"""Called after each step with the steps done, the steps in all, and the step's loss."""

CHECKPOINT_SECONDS = 30.0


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
    return nn.parallel.DistributedDataParallel(model, broadcast_buffers=False) if world_size() > 1 else model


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
    max_gradient_norm: float | None = None,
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
        max_gradient_norm: clip the gradient to this length.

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
    saved_at = time.perf_counter()
    with _deferred_stop() as stop:
        for step in range(len(history.losses), steps):
            started = time.perf_counter()
            for group, peak in zip(optimizer.param_groups, peaks, strict=True):
                group["lr"] = peak * rate_factor(step, steps, warmup)
            optimizer.zero_grad()
            loss = loss_at(step)
            loss.backward()
            if max_gradient_norm:
                nn.utils.clip_grad_norm_(model.parameters(), max_gradient_norm)
            optimizer.step()
            history.losses.append(loss.item())
            history.seconds.append(time.perf_counter() - started)
            _check_finite(math.isfinite(history.losses[-1]), step + 1)
            if progress:
                progress(step + 1, steps, history.losses[-1])
            stopping = stop.is_set()
            if stopping or step + 1 == steps or time.perf_counter() - saved_at > CHECKPOINT_SECONDS:
                _check_finite(all(tensor.isfinite().all() for tensor in model.state_dict().values()), step + 1)
                if run:
                    run.save(model, optimizer, {"settings": settings or {}, "history": asdict(history)})
                saved_at = time.perf_counter()
            if stopping:
                raise KeyboardInterrupt
    return history
