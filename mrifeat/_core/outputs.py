"""What may be written over. Every command reserves its outputs here before it starts work.

1. An input is never written over.
2. A scan, or a stored file of another kind, is never replaced.
3. A command may replace a figure or table that is byte for byte what it wrote. Any other file needs `overwrite`.
"""

import hashlib
import json
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from mrifeat._core.errors import require
from mrifeat._core.kinds import DICOM_SUFFIXES, SCAN_SUFFIXES, starts_as_dicom, starts_as_safetensors, suffix_of
from mrifeat._core.paths import PathLike, as_path
from mrifeat._core.ranks import rank
from mrifeat._core.writing import locked

RECORD_NAME = "run.json"
_START = 1024  # bytes that tell a file's format
_LARGEST_HEADER = 2**28  # bytes


def _hdf5_kind(stream: IO[bytes]) -> str | None:
    import h5py

    try:
        with h5py.File(stream) as file:
            if "mrifeat" in file.attrs:
                return str(json.loads(file.attrs["mrifeat"])["format"])
            return "reconstruction" if list(file) == ["reconstruction"] else "scan"
    except OSError, KeyError, RuntimeError, ValueError:  # it is damaged, so its name decides
        return None


def stored_kind(path: Path) -> str | None:
    """The kind of a scan or of a file that mrifeat stores, or None for any other file."""
    with path.open("rb") as file:
        start, kind = file.read(_START), None
        if starts_as_safetensors(start):
            header = start + file.read(min(int.from_bytes(start[:8], "little"), _LARGEST_HEADER))
            kind = (found := re.search(rb'"mrifeat":"\{\\"format\\": \\"([\w ]+)', header)) and found[1].decode()
        elif start.startswith(b"\x89HDF"):
            kind = _hdf5_kind(file)
        elif path.name == RECORD_NAME and b'"format_version"' in start:
            kind = "run record"
    is_scan = suffix_of(path) in SCAN_SUFFIXES | DICOM_SUFFIXES or starts_as_dicom(start)
    return kind or ("scan" if is_scan else None)


def _files_among(inputs: object) -> Iterator[Path]:
    if isinstance(inputs, list | tuple):
        for member in inputs:
            yield from _files_among(member)
    elif isinstance(inputs, str | os.PathLike) and as_path(inputs).exists():
        yield as_path(inputs)


def check_not_input(path: Path, inputs: Iterable[object]) -> None:
    """Refuse to write `path` if it is, by any name, one of the paths among `inputs`."""
    is_input = path.exists() and any(map(path.samefile, _files_among(list(inputs))))
    require(not is_input, f"{path} is an input too, and is never written over: choose another output path")


@dataclass(frozen=True)
class Output:
    """A kind of file that a command writes.

    Attributes:
        kind: its name. For a stored file, that of its `Format`.
        suffixes: those that its name may end in. By default any.
        maker: the command that writes it, if that may replace its own unedited file unasked.
    """

    kind: str
    suffixes: tuple[str, ...] = ()
    maker: str | None = None

    def _receipt(self, path: Path) -> tuple[Path, str]:
        """Where this user's note of writing `path` is kept, and what it says if the file is unedited: two hashes."""
        state = Path(os.environ.get("XDG_STATE_HOME") or "~/.local/state").expanduser()
        name = hashlib.sha256(os.fsencode(f"{self.maker} {path.resolve()}")).hexdigest()
        with path.open("rb") as file:
            return state / "mrifeat" / "written" / name, hashlib.file_digest(file, "sha256").hexdigest()

    def _is_own(self, path: Path) -> bool:
        receipt, content = self._receipt(path)
        return os.access(receipt, os.R_OK) and receipt.read_bytes() == content.encode()

    def _note(self, path: Path) -> None:
        with suppress(OSError):  # then the file merely needs `overwrite` next time
            receipt, content = self._receipt(path)
            receipt.parent.mkdir(parents=True, exist_ok=True)
            receipt.write_bytes(content.encode())

    def check(self, path: PathLike, *, overwrite: bool, inputs: Iterable[object] = ()) -> None:
        """Refuse a path at which something would be lost.

        Args:
            path: the file to write.
            overwrite: the user has asked to replace what is there.
            inputs: what the command reads: paths and lists of them. Anything else is ignored.
        """
        path = as_path(path)
        named = not self.suffixes or path.suffix.lower() in self.suffixes
        require(named, f"cannot write a {self.kind} to {path}: end its name in {', '.join(self.suffixes)}")
        if not path.exists():
            return
        require(path.is_file(), f"{path} is a folder or a device: give a file name")
        check_not_input(path, inputs)
        found = stored_kind(path.resolve())
        require(found in (None, self.kind), f"{path} holds a {found}, which is never replaced: choose another path")
        require(
            overwrite or (self.maker and self._is_own(path)),
            f"{path} exists: choose another path, or pass --overwrite (overwrite=True)",
        )


def _stamp(path: Path) -> tuple[int, int] | None:
    return (path.stat().st_ino, path.stat().st_mtime_ns) if path.exists() else None


@contextmanager
def reserved(
    outputs: Iterable[tuple[PathLike | None, Output]], *, overwrite: bool, inputs: Iterable[object] = ()
) -> Iterator[None]:
    """Check a command's outputs, and keep other writers from them until the block ends.

    Args:
        outputs: each one's path, or None if it is not wanted, and its kind.
        overwrite: the user has asked to replace what is there.
        inputs: what the command reads: paths and lists of them. Anything else is ignored.

    Yields:
        Nothing.
    """
    wanted, inputs = [(as_path(path), output) for path, output in outputs if path is not None], list(inputs)
    with ExitStack() as locks:
        for path, output in wanted:
            if rank() == 0:
                locks.enter_context(locked(path, wait=False))
            output.check(path, overwrite=overwrite, inputs=inputs)
        before = [_stamp(path) for path, _ in wanted]
        yield
        for (path, output), stamp in zip(wanted, before, strict=True):
            if output.maker and _stamp(path) != stamp:
                output._note(path)
