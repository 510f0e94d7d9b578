"""A run's folder: its checkpoint while it trains, and its result and record once it has finished."""

import logging
import platform
from collections.abc import Callable
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from torch import nn

from mrifeat._core.errors import require
from mrifeat._core.ranks import barrier, rank
from mrifeat._core.storage import Format, load_weights, prepare_folder, read_json, write_json

logger = logging.getLogger(__name__)

CHECKPOINT = Format("checkpoint", 1)
RECORD_NAME = "run.json"


@dataclass(frozen=True)
class RunFolder:
    """The files of one training run. A run calls `claim`, stops if `is_done`, trains, and calls `complete`.

    Attributes:
        path: the folder.
        result_name: the file that a finished run leaves.
        resume: continue the run that is there.
        overwrite: start again, whatever is there. An earlier result stays until the new one replaces it.
    """

    path: Path
    result_name: str
    resume: bool = False
    overwrite: bool = False

    @property
    def result(self) -> Path:
        """The trained network's file."""
        return self.path / self.result_name

    @property
    def checkpoint(self) -> Path:
        """The state of an unfinished run."""
        return self.path / "checkpoint.safetensors"

    @property
    def has_record(self) -> bool:
        """Whether the folder holds a `run.json`."""
        return (self.path / RECORD_NAME).exists()

    @property
    def finished(self) -> bool:
        """Whether this is a resumed run with nothing left to do."""
        return self.resume and self.result.exists() and not self.checkpoint.exists()

    def claim(self) -> None:
        """Check, before any slow work, that the folder can be written and that nothing would be lost."""
        require(
            not (self.resume and self.overwrite),
            "got both --resume (resume=True) and --overwrite (overwrite=True): give one",
        )
        if not (self.resume or self.overwrite):
            require(
                not self.checkpoint.exists(),
                f"{self.path} holds an unfinished run: pass --resume (resume=True) to continue it, or "
                "--overwrite (overwrite=True) to start again",
            )
            require(
                not self.result.exists() and not self.has_record,
                f"{self.path} holds a finished run: choose another --out (out=), or pass --overwrite (overwrite=True)",
            )
        elif self.resume and self.has_record:
            require(self.checkpoint.exists() or self.result.exists(), f"{self.path} holds another kind of run")
        prepare_folder(self.path)

    def check_same(self, settings: dict[str, Any]) -> None:
        """Refuse to resume a run whose value of any of `settings` was different.

        Args:
            settings: values that JSON can hold, by name.
        """
        if self.resume and self.checkpoint.exists():
            before = CHECKPOINT.load(self.checkpoint, header_only=True)[1]["settings"]
        elif self.finished:
            before = self.record()["settings"]
        else:
            return
        changed = [
            f"{name} was {before.get(name)}, now {now}" for name, now in settings.items() if before.get(name) != now
        ]
        require(
            not changed,
            f"cannot resume {self.path}: {'; '.join(changed)}. Use the same settings, or another --out (out=)",
        )

    def is_done(self, settings: dict[str, Any]) -> bool:
        """Refuse to resume with other settings, and tell whether anything is left to do.

        Args:
            settings: values that JSON can hold, by name.

        Returns:
            True if this resumes a run that has finished.
        """
        self.check_same(settings)
        if self.finished:
            logger.info("%s has already finished.", self.path)
        return self.finished

    def save(self, model: nn.Module, optimizer: torch.optim.Optimizer, description: dict[str, Any]) -> None:
        """Write the checkpoint atomically.

        Args:
            model: whose `state_dict` to store.
            optimizer: whose state to store.
            description: anything else that JSON can hold, with the run's `settings`.
        """
        tensors = {f"model/{name}": tensor for name, tensor in model.state_dict().items()}
        for index, state in optimizer.state_dict()["state"].items():
            tensors |= {f"optimizer/{index}/{name}": value for name, value in state.items() if value is not None}
        if rank() == 0:
            CHECKPOINT.save(self.checkpoint, tensors, description)

    def restore(self, model: nn.Module, optimizer: torch.optim.Optimizer) -> dict[str, Any] | None:
        """Load the checkpoint, if this run resumes from one.

        Args:
            model: gets the stored weights.
            optimizer: gets the stored state.

        Returns:
            The description that was saved, or None if there is nothing to resume.
        """
        if not (self.resume and self.checkpoint.exists()):
            return None
        tensors, description = CHECKPOINT.load(self.checkpoint)
        parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
        weights, state = {}, optimizer.state_dict()
        for key, tensor in tensors.items():
            *owner, name = key.split("/")
            if owner == ["model"]:
                weights[name] = tensor
            else:
                # Fused optimisers need each state in its parameter's memory format.
                parameter = parameters[int(owner[1])]
                like = torch.empty_like(parameter) if tensor.shape == parameter.shape else tensor
                state["state"].setdefault(int(owner[1]), {})[name] = like.copy_(tensor)
        load_weights(model, weights, self.checkpoint)
        optimizer.load_state_dict(state)
        return description

    def record(self) -> dict[str, Any]:
        """The finished run's `run.json`.

        Returns:
            The JSON object.
        """
        return read_json(self.path / RECORD_NAME)

    def finish(self, record: dict[str, Any]) -> None:
        """Write `run.json` and drop the checkpoint. Call it once the result is saved.

        Args:
            record: what to store, with the run's `settings`. Versions are added.
        """
        versions = {"python": platform.python_version()} | {n: version(n) for n in ("mrifeat", "torch", "sigpy")}
        write_json(self.path / RECORD_NAME, {"format_version": 1, **record, "versions": versions})
        self.checkpoint.unlink(missing_ok=True)

    def complete(self, save: Callable[[Path], None], record: dict[str, Any]) -> None:
        """End the run: the first process saves the result and calls `finish`, and the others wait for it.

        Args:
            save: writes the result to the path that it is given.
            record: as for `finish`.
        """
        if rank() == 0:
            save(self.result)
            self.finish(record)
        barrier()
