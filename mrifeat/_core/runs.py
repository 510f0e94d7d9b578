"""A run's folder: its checkpoint while it trains, and its result and record once it has finished."""

import json
import logging
import platform
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from mrifeat._core.errors import InputError, require
from mrifeat._core.outputs import RECORD_NAME, check_not_input
from mrifeat._core.ranks import barrier, rank
from mrifeat._core.storage import Format, damaged, digest, load_weights, read_json, to_json, with_prefix, write_json
from mrifeat._core.writing import clear_leftovers, locked, prepare_folder

logger = logging.getLogger(__name__)

CHECKPOINT, RECORD = Format("checkpoint", 2), Format("run record", 2)
# Version 1 of both does not name its run's result. One setting tells which that is.
_RESULT_BY_SETTING = {"anatomy": "encoder.safetensors", "cascades": "network.safetensors"}
_START = "start/"


@dataclass(frozen=True)
class RunFolder:
    """The files of one training run. A run enters `held`, stops if `is_done`, trains, and calls `complete`.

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

    @cached_property
    def _saved(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        """The checkpoint, read once for `start` and `restore`."""
        return CHECKPOINT.load(self.checkpoint)

    def _earlier(self) -> list[dict[str, Any]]:
        """The descriptions in the folder's checkpoint and record, the latest first."""
        found = [CHECKPOINT.load(self.checkpoint, header_only=True)[1]] if self.checkpoint.exists() else []
        return found + ([self.record()] if self.has_record else [])

    def _check_kind(self) -> None:
        try:
            earlier = self._earlier()
        except InputError:
            if self.resume or (self.has_record and not self.result.exists()):
                raise
            earlier = []  # a damaged run may be started again
        for description in earlier:
            implied = [name for key, name in _RESULT_BY_SETTING.items() if key in description.get("settings", ())]
            is_same = description.get("result", (implied or [self.result_name])[0]) == self.result_name
            require(
                is_same, f"{self.path} holds another kind of run, which is never replaced: choose another --out (out=)"
            )

    @contextmanager
    def held(self, inputs: Iterable[object] = ()) -> Iterator[None]:
        """`claim` the folder, and keep other runs out of it until the block ends.

        Args:
            inputs: what the run reads: paths and lists of them. Anything else is ignored.

        Yields:
            Nothing.
        """
        for path in (self.path, self.result) if self.result.exists() and not self.finished else ():
            check_not_input(path, inputs)
        with locked(self.checkpoint, wait=False) if rank() == 0 else nullcontext():
            self.claim()
            if rank() == 0:
                clear_leftovers(self.result)
            yield

    def claim(self) -> None:
        """Check, before any slow work, that the folder can be written and that nothing would be lost."""
        require(
            not (self.resume and self.overwrite),
            "got both --resume (resume=True) and --overwrite (overwrite=True): give one",
        )
        self._check_kind()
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
            require(
                self.checkpoint.exists() or self.result.exists(),
                f"{self.path} has a {RECORD_NAME} but nothing to resume: pass --overwrite (overwrite=True)",
            )
        prepare_folder(self.path)

    def resumed(self) -> dict[str, Any] | None:
        """What this run continues from.

        Returns:
            The description in its checkpoint or its record, with the `settings`, or None for a new run.
        """
        return self._earlier()[0] if self.resume and (self.checkpoint.exists() or self.has_record) else None

    def start(self) -> dict[str, Tensor]:
        """What `save` was given as the run's `start`.

        Returns:
            Those tensors, on the CPU, if this run resumes from a checkpoint, and otherwise none.
        """
        is_resuming = self.resume and self.checkpoint.exists()
        return with_prefix(self._saved[0], _START) if is_resuming else {}

    def check_same(self, settings: dict[str, Any]) -> None:
        """Refuse to resume a run whose value of any of `settings` was different.

        Args:
            settings: values that JSON can hold, by name.
        """
        require(
            not self.finished or self.has_record, f"{self.path} has lost its {RECORD_NAME}, so it cannot be resumed"
        )
        earlier = self.resumed()
        if earlier is None:
            return
        # A run of version 1 cannot know of later settings.
        before = ({} if "result" in earlier else settings) | earlier["settings"]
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

    def save(
        self,
        model: nn.Module,
        optimizer: torch.optim.Optimizer,
        description: dict[str, Any],
        start: Mapping[str, Tensor] | None = None,
    ) -> None:
        """Write the checkpoint atomically.

        Args:
            model: whose `state_dict` to store.
            optimizer: whose state to store.
            description: anything else that JSON can hold, with the run's `settings`.
            start: whatever was fitted before the first step, so that a resumed run need not fit it again.
        """
        tensors = {f"model/{name}": tensor for name, tensor in model.state_dict().items()}
        tensors |= {_START + name: tensor for name, tensor in (start or {}).items()}
        for index, state in optimizer.state_dict()["state"].items():
            tensors |= {f"optimizer/{index}/{name}": value for name, value in state.items() if value is not None}
        if rank() == 0:
            CHECKPOINT.save(self.checkpoint, tensors, description | {"result": self.result_name})
        barrier()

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
        tensors, description = self._saved
        del vars(self)["_saved"]  # the file is about to change
        parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
        weights, state = {}, optimizer.state_dict()
        for key, tensor in tensors.items():
            *owner, name = key.split("/")
            if owner == ["model"]:
                weights[name] = tensor
            elif owner[0] == "optimizer":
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
        record = read_json(self.path / RECORD_NAME)
        require("format_version" in record, f"{self.path / RECORD_NAME} was not written by mrifeat: move it away")
        RECORD.check_version(self.path / RECORD_NAME, record["format_version"])
        if record.pop("checksum", None) not in (None, digest({}, record)):
            raise damaged(self.path / RECORD_NAME)
        return record

    def finish(self, record: dict[str, Any]) -> None:
        """Write `run.json` and drop the checkpoint. Call it once the result is saved.

        Args:
            record: what to store, with the run's `settings`. Versions are added.
        """
        versions = {"python": platform.python_version()} | {n: version(n) for n in ("mrifeat", "torch", "sigpy")}
        described = {"format_version": RECORD.version, "result": self.result_name}
        written = json.loads(to_json({**described, **record, "versions": versions}))
        write_json(self.path / RECORD_NAME, written | {"checksum": digest({}, written)})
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
