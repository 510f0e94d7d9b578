"""A bank's file: HDF5, so that it can be written a scan at a time and read a slice at a time.

| dataset | holds |
|---|---|
| `features` | float32 `(patches, D)` |
| `positions` | slice, top and left of each patch |
| `origins` | a line of JSON for each slice, as bytes. In version 1, a string for each |
| `slices/N` | uint8 `(2, H, W)`: the root of the relative magnitude, and the phase |
| `encoder/*` | the encoder's tensors, which its fingerprint checks |

From version 2, every other dataset has its CRC-32 as an attribute, and nothing has a variable length: HDF5 can hang on
damaged strings.
"""

import json
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np
import torch
from torch import Tensor

from mrifeat._core.errors import InputError, require
from mrifeat._core.paths import PathLike
from mrifeat._core.storage import Format, checksum, damaged
from mrifeat._core.writing import atomic
from mrifeat.encoder.heads import N_FEATURES
from mrifeat.encoder.model import Encoder
from mrifeat.patches.patchset import Origin
from mrifeat.scans.formats.hdf5 import open_hdf5, writing_hdf5

FORMAT = Format("bank", 2)
_HEADER_CACHE = 2**14  # bytes
_COLUMNS = {"features": ((N_FEATURES,), "f4"), "positions": ((3,), "i8"), "origins": ((), "u1")}


class Entry(NamedTuple):
    """One slice as a bank holds it: its `packed` pixels, and its patches' corners `(n, 2)` and features."""

    origin: Origin
    packed: Tensor
    corners: Tensor
    features: Tensor


def pack(image: Tensor) -> Tensor:
    """Two bytes a pixel. The root keeps dim tissue's grey levels."""
    magnitude = image.abs()
    levels = torch.stack([255 * (magnitude / magnitude.max()).sqrt(), image.angle() * (128 / torch.pi)])
    return (levels.round().long() % 256).to(torch.uint8)


def _unpack(packed: Tensor) -> Tensor:
    return torch.polar((packed[0] / 255).square(), packed[1] * (torch.pi / 128))


def _lines(origins: list[Origin]) -> Tensor:
    text = "".join(json.dumps(asdict(origin)) + "\n" for origin in origins)
    return torch.frombuffer(bytearray(text.encode()), dtype=torch.uint8)


class BankFile:
    """A bank's file, held open, so that it stays the same bank even if the path is written again.

    Args:
        path: the file.
    """

    def __init__(self, path: Path) -> None:
        require(path.is_file(), f"{path} does not exist: check the path")
        try:
            self.handle = open_hdf5(path)
        except OSError as error:
            raise InputError(f"{path} is not a whole bank file: build one with `mrifeat index`") from error
        self.path = path
        with self._reading():
            header = self.handle.attrs.get("mrifeat")
        self._description = FORMAT.parse(path, header)
        self.has_checksums = json.loads(header)["format_version"] > 1
        self.fingerprint: str | None = self._description.get("fingerprint")

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (KeyError, OSError, RuntimeError, TypeError, ValueError, AttributeError) as error:
            raise damaged(self.path) from error

    def read(self, name: str) -> Tensor:
        """Read a whole dataset, and check it.

        Args:
            name: its path in the file.

        Returns:
            Its values.
        """
        with self._reading():
            dataset = self.handle[name]
            values = torch.from_numpy(dataset[()])
            is_whole = not self.has_checksums or dataset.attrs["checksum"] == checksum([values])
        if not is_whole:
            raise damaged(self.path)
        return values

    def features(self) -> Tensor:
        """Read all the features.

        Returns:
            float32 `(patches, D)`.
        """
        return self.read("features")

    @cached_property
    def positions(self) -> Tensor:
        """The slice, top and left of each patch."""
        return self.read("positions")

    @cached_property
    def origins(self) -> list[Origin]:
        """Where each slice came from."""
        with self._reading():
            lines = (
                self.read("origins").numpy().tobytes().splitlines() if self.has_checksums else self.handle["origins"]
            )
            return [Origin(**json.loads(line)) for line in lines[:]]

    def image(self, index: int) -> Tensor:
        """Read one slice, at the precision that a figure needs.

        Args:
            index: its place in `origins`.

        Returns:
            Complex `(H, W)`, with a peak of 1.
        """
        return _unpack(self.read(f"slices/{index}"))

    def encoder(self) -> Encoder:
        """The encoder that made the features.

        Returns:
            The encoder, on the CPU.
        """
        with self._reading():
            tensors = {name: torch.as_tensor(dataset[()]) for name, dataset in self.handle["encoder"].items()}
        encoder = Encoder.restore(tensors, self._description["encoder"], self.path)
        if encoder.fingerprint() != self.fingerprint:
            raise damaged(self.path)
        return encoder


def _store(file: h5py.File, name: str, values: Tensor) -> None:
    file.create_dataset(name, data=values.numpy()).attrs["checksum"] = checksum([values])


def _describe(file: h5py.File, description: dict[str, Any]) -> None:
    file.attrs["mrifeat"] = np.bytes_(FORMAT.header(description))


def write_features(path: PathLike, features: Tensor) -> None:
    """Write a bank of features alone."""
    FORMAT.output.check(path, overwrite=True)
    with atomic(path) as partial, writing_hdf5(partial) as (file, _):
        _describe(file, {})
        _store(file, "features", features.cpu())


def copy_bank(bank: BankFile, path: PathLike) -> None:
    """Write a whole bank to another path."""
    FORMAT.output.check(path, overwrite=True)
    with atomic(path) as partial, writing_hdf5(partial) as (file, _):
        file.attrs.update(bank.handle.attrs)
        for name in bank.handle:
            bank.handle.copy(name, file)


class BankWriter:
    """Appends to an open bank. `check` raises any failure to write."""

    def __init__(self, file: h5py.File, check: Callable[[], None]) -> None:
        self._file, self._check = file, check
        self._n_slices = len(file.require_group("slices"))
        # HDF5 would keep every slice's small header, and each would pin a slice's worth of freed heap.
        cache = file.id.get_mdc_config()
        cache.set_initial_size, cache.min_size, cache.initial_size, cache.max_size = True, *[_HEADER_CACHE] * 3
        file.id.set_mdc_config(cache)

    def start(self, name: str) -> None:
        """Make one of the datasets that grow, empty."""
        shape, dtype = _COLUMNS[name]
        self._file.pop(name, None)
        chunks = (1024, *shape) if shape else (2**16,)
        self._file.create_dataset(name, (0, *shape), dtype, maxshape=(None, *shape), chunks=chunks).attrs[
            "checksum"
        ] = 0

    def extend(self, name: str, rows: Tensor) -> None:
        """Add rows to one of them."""
        dataset = self._file[name]
        dataset.resize(len(dataset) + len(rows), axis=0)
        dataset[-len(rows) :] = rows.numpy()
        dataset.attrs.modify("checksum", checksum([rows], int(dataset.attrs["checksum"])))

    def append(self, entries: list[Entry]) -> None:
        """Add slices with their patches."""
        positions = []
        for entry in entries:
            _store(self._file, f"slices/{self._n_slices}", entry.packed)
            positions.append(torch.nn.functional.pad(entry.corners, (1, 0), value=self._n_slices))
            self._n_slices += 1
            self._check()
        self.extend("origins", _lines([entry.origin for entry in entries]))
        self.extend("positions", torch.cat(positions))
        self.extend("features", torch.cat([entry.features for entry in entries]))
        self._check()


def _upgrade(old: BankFile, file: h5py.File, writer: BankWriter) -> None:
    """Bring a copy of a bank of version 1 to this version."""
    writer.start("origins")
    writer.extend("origins", _lines(old.origins))
    for name in ("features", "positions", *(f"slices/{index}" for index in range(len(old.origins)))):
        file[name].attrs["checksum"] = checksum([old.read(name)])


@contextmanager
def writing_bank(path: Path, encoder: Encoder, old: BankFile | None) -> Iterator[BankWriter]:
    """Write a new bank, or a copy of the `old` one to extend. It takes `path`'s place only once it is whole."""
    with atomic(path) as partial:
        if old:
            shutil.copyfile(old.path, partial)
        with writing_hdf5(partial, "r+" if old else "w") as (file, check):
            writer = BankWriter(file, check)
            if old is None:
                for name, tensor in encoder.state_dict().items():
                    file[f"encoder/{name}"] = tensor.cpu().numpy()
                for name in _COLUMNS:
                    writer.start(name)
            elif not old.has_checksums:
                _upgrade(old, file, writer)
            if old:
                old.handle.close()  # Windows replaces no open file
            _describe(
                file, {"fingerprint": old.fingerprint if old else encoder.fingerprint(), "encoder": encoder.describe()}
            )
            check()
            yield writer
