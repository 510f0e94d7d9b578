"""Files that are written atomically and say what they are."""

import hashlib
import json
import math
import os
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, is_dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from mrifeat._core.errors import InputError, require
from mrifeat._core.paths import PathLike, as_path


def prepare_folder(folder: Path) -> None:
    """Make `folder` and prove that it can be written, so that slow work does not end in a failed save.

    Args:
        folder: made with its parents, if it is not there.
    """
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise InputError(f"cannot write to {folder} ({error.strerror}): choose another output path") from error


def prepare_file(path: PathLike, *, overwrite: bool = True) -> Path:
    """Check that the file `path` can be written, and return it."""
    path = as_path(path)
    require(not path.is_dir(), f"{path} is a folder: give a file name")
    require(overwrite or not path.exists(), f"{path} exists: choose another path or pass --overwrite (overwrite=True)")
    prepare_folder(path.parent)
    return path


@contextmanager
def atomic(path: PathLike) -> Iterator[Path]:
    """Write a file whole or not at all.

    Args:
        path: the file to write.

    Yields:
        A hidden path to write. It replaces `path` only if the block ends without an error.
    """
    path = prepare_file(path)
    partial = path.with_name(f".{os.getpid()}.partial.{path.name}")
    try:
        partial.touch()
        mode = partial.stat().st_mode  # safetensors would leave a file that only its owner can read
        yield partial
        partial.chmod(mode)
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: PathLike, text: str) -> None:
    """Write UTF-8 text atomically."""
    with atomic(path) as partial:
        partial.write_text(text, encoding="utf-8", newline="")


def _plain(value: Any) -> Any:
    if is_dataclass(value) and not isinstance(value, type):
        return _plain(asdict(value))
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def to_json(value: object) -> str:
    """Indented JSON, with dataclasses as objects and null for numbers that JSON cannot hold."""
    return json.dumps(_plain(value), indent=2, default=str)


def write_json(path: PathLike, value: object) -> None:
    """Write `to_json(value)` atomically."""
    write_text(path, to_json(value) + "\n")


def read_json(path: Path) -> dict[str, Any]:
    """Read a JSON object that mrifeat wrote."""
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, TypeError, ValueError) as error:
        raise InputError(f"cannot read {path} ({error}): restore or remove it") from error


def is_safetensors(path: Path) -> bool:
    """Whether `path` is a safetensors file, by its first bytes: encoders and patch sets may have any name."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(10)[8:] == b'{"'


def read_tensors(path: PathLike, *, header_only: bool = False) -> tuple[dict[str, Tensor], dict[str, str]]:
    """The tensors and metadata of a safetensors file."""
    path = as_path(path)
    require(path.is_file(), f"{path} is not a file: check the path")
    try:
        with safe_open(path, "pt") as file:
            names = [] if header_only else file.keys()
            # The copy frees the tensors from the file, which may be replaced while they live.
            return {name: file.get_tensor(name).clone() for name in names}, file.metadata() or {}
    except (SafetensorError, OSError) as error:
        raise InputError(f"{path} is not a whole safetensors file ({error}); pickles are never loaded") from error


def with_prefix(tensors: Mapping[str, Tensor], prefix: str) -> dict[str, Tensor]:
    """The tensors whose names start with `prefix`, named without it."""
    return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}


def digest(tensors: Mapping[str, Tensor], settings: object = None) -> str:
    """A short fingerprint of named tensors and of settings that JSON can hold.

    Args:
        tensors: on any device. Their order does not matter.
        settings: anything that JSON can hold.

    Returns:
        Twelve hexadecimal characters.
    """
    sha = hashlib.sha256(json.dumps(settings, sort_keys=True).encode())
    for name in sorted(tensors):
        sha.update(name.encode())
        sha.update(tensors[name].detach().cpu().contiguous().flatten().view(torch.uint8).numpy().data)
    return sha.hexdigest()[:12]


@dataclass(frozen=True)
class Format:
    """A kind of stored file, and the newest version of it that this release knows.

    Attributes:
        kind: the name that files and messages carry.
        version: what is written. Files of later versions are refused.
    """

    kind: str
    version: int

    def header(self, description: Mapping[str, Any]) -> str:
        """The JSON that a file of this kind carries.

        Args:
            description: anything that JSON can hold, by name.

        Returns:
            The description with the kind and version, as text.
        """
        return json.dumps({"format": self.kind, "format_version": self.version, **description})

    def parse(self, path: PathLike, header: str | None) -> dict[str, Any]:
        """Check a header's kind and version.

        Args:
            path: the file, to name in errors.
            header: its JSON, or None if it has none.

        Returns:
            The description that `header` was given.
        """
        description: dict[str, Any] = json.loads(header or "{}")
        kind, version = description.pop("format", None), description.pop("format_version", 0)
        found = f"holds an mrifeat {kind}" if kind else "was not written by mrifeat"
        require(kind == self.kind, f"{path} {found}: expected an mrifeat {self.kind}")
        require(version <= self.version, f"{path} has format version {version}, too new to read: upgrade mrifeat")
        return description

    def save(self, path: PathLike, tensors: Mapping[str, Tensor], description: Mapping[str, Any]) -> None:
        """Write a safetensors file atomically.

        Args:
            path: the file to write.
            tensors: on any device.
            description: anything that JSON can hold, by name.
        """
        packed = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
        with atomic(path) as partial:
            save_file(packed, partial, metadata={"mrifeat": self.header(description)})

    def load(self, path: PathLike, *, header_only: bool = False) -> tuple[dict[str, Tensor], dict[str, Any]]:
        """Read what `save` wrote.

        Args:
            path: the file.
            header_only: read no tensors.

        Returns:
            The tensors, on the CPU, and the description.
        """
        tensors, metadata = read_tensors(path, header_only=header_only)
        return tensors, self.parse(path, metadata.get("mrifeat"))


def load_weights(module: torch.nn.Module, tensors: Mapping[str, Tensor], source: object) -> None:
    """Load `tensors` into `module` strictly; any mismatch is an error that names `source`.

    Args:
        module: gets the weights.
        tensors: its whole `state_dict`, all finite.
        source: where they came from.
    """
    try:
        module.load_state_dict(tensors)
    except RuntimeError as error:
        detail = " ".join(str(error).split("\n")[1].split())[:160]
        raise InputError(f"{source} does not fit the network ({detail}): check the file and the backbone") from error
    require(all(t.isfinite().all() for t in tensors.values()), f"{source} holds weights that are not finite")
