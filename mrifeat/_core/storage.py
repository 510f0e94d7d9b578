"""Stored files, which say what they are and carry a checksum."""

import errno
import hashlib
import json
import math
import os
import re
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, is_dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from mrifeat._core.errors import InputError, require
from mrifeat._core.outputs import Output
from mrifeat._core.paths import PathLike, as_path
from mrifeat._core.writing import atomic


def write_text(path: PathLike, text: str) -> None:
    """Write UTF-8 text atomically."""
    with atomic(path) as partial:
        partial.write_text(text, encoding="utf-8", errors="backslashreplace", newline="")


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


def _bytes_of(tensor: Tensor) -> memoryview:
    return tensor.detach().cpu().contiguous().flatten().view(torch.uint8).numpy().data


def checksum(parts: Iterable[Tensor | str], start: int = 0) -> int:
    """The CRC-32 of tensors on the CPU and of text. It shows damage, at several gigabytes a second."""
    for part in parts:
        start = zlib.crc32(part.encode() if isinstance(part, str) else _bytes_of(part), start)
    return start


def _file_checksum(tensors: Mapping[str, Tensor], header: str) -> str:
    return str(checksum([header, *(part for name in sorted(tensors) for part in (name, tensors[name]))]))


def damaged(path: PathLike) -> InputError:
    """The error for a stored file that is not as it was written."""
    return InputError(f"{path} is damaged: restore it from a copy, or make it again")


def read_tensors(path: PathLike, *, header_only: bool = False) -> tuple[dict[str, Tensor], dict[str, str]]:
    """The tensors and metadata of a safetensors file. Its checksum, if it has one, must be right."""
    path = as_path(path)
    require(path.is_file(), f"{path} is not a file: check the path")
    try:
        # The tensors are read and not mapped, since the file may be replaced while they live.
        with safe_open(path, "pt", backend="pread") as file:
            names = [] if header_only else file.keys()
            tensors, metadata = {name: file.get_tensor(name) for name in names}, file.metadata() or {}
    except (SafetensorError, OSError) as error:
        raise InputError(f"{path} is not a whole safetensors file ({error}); pickles are never loaded") from error
    expected = None if header_only else metadata.get("mrifeat checksum")
    if expected and expected != _file_checksum(tensors, metadata.get("mrifeat", "")):
        raise damaged(path)
    return tensors, metadata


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
        sha.update(_bytes_of(tensors[name]))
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

    @property
    def output(self) -> Output:
        """This kind of file as a command's output."""
        return Output(self.kind)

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
        try:
            description: dict[str, Any] = json.loads(header or "{}")
        except ValueError as error:
            raise damaged(path) from error
        kind, version = description.pop("format", None), description.pop("format_version", 0)
        found = f"holds an mrifeat {kind}" if kind else "was not written by mrifeat"
        require(kind == self.kind, f"{path} {found}: expected an mrifeat {self.kind}")
        self.check_version(path, version)
        return description

    def check_version(self, path: PathLike, version: object) -> None:
        """Refuse a file from a later release.

        Args:
            path: the file, to name in errors.
            version: the one that it states.
        """
        known = isinstance(version, int) and version <= self.version
        require(known, f"{path} has format version {version}, too new to read: upgrade mrifeat")

    def save(self, path: PathLike, tensors: Mapping[str, Tensor], description: Mapping[str, Any]) -> None:
        """Write a safetensors file atomically, but never over a scan or a stored file of another kind.

        Args:
            path: the file to write.
            tensors: on any device.
            description: anything that JSON can hold, by name.
        """
        packed = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
        header = self.header(description)
        self.output.check(path, overwrite=True)
        with atomic(path) as partial:
            try:
                save_file(packed, partial, {"mrifeat": header, "mrifeat checksum": _file_checksum(packed, header)})
            except SafetensorError as error:  # it gives the system's error as text alone
                number = int(found[1]) if (found := re.search(r"os error (\d+)", str(error))) else errno.EIO
                raise OSError(number, os.strerror(number), str(path)) from error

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
