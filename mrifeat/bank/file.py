"""A bank's file: HDF5, so that it can be written a scan at a time and read a slice at a time.

| dataset | holds |
|---|---|
| `features` | float32 `(patches, D)` |
| `positions` | slice, top and left of each patch |
| `origins` | JSON for each slice |
| `slices/N` | uint8 `(2, H, W)`: the root of the relative magnitude, and the phase |
| `encoder/*` | the encoder's tensors |
"""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from functools import cached_property
from pathlib import Path

import h5py
import numpy as np
import torch
from torch import Tensor

from mrifeat._core.errors import InputError, require
from mrifeat._core.paths import PathLike
from mrifeat._core.storage import Format, atomic
from mrifeat.encoder.heads import N_FEATURES
from mrifeat.encoder.model import Encoder
from mrifeat.patches.patchset import Origin, PatchSet
from mrifeat.scans.formats.hdf5 import open_hdf5

FORMAT = Format("bank", 1)
_HEADER_CACHE = 2**14  # bytes


def _pack(image: Tensor) -> Tensor:
    """Two bytes a pixel. The root keeps dim tissue's grey levels."""
    magnitude = image.abs()
    levels = torch.stack([255 * (magnitude / magnitude.max()).sqrt(), image.angle() * (128 / torch.pi)])
    return (levels.round().long() % 256).to(torch.uint8)


def _unpack(packed: Tensor) -> Tensor:
    return torch.polar((packed[0] / 255).square(), packed[1] * (torch.pi / 128))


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
        self._description = FORMAT.parse(path, self.handle.attrs.get("mrifeat"))
        self.fingerprint: str | None = self._description.get("fingerprint")

    def features(self) -> Tensor:
        """Read all the features.

        Returns:
            float32 `(patches, D)`.
        """
        return torch.from_numpy(self.handle["features"][()])

    @cached_property
    def positions(self) -> Tensor:
        """The slice, top and left of each patch."""
        return torch.from_numpy(self.handle["positions"][()])

    @cached_property
    def origins(self) -> list[Origin]:
        """Where each slice came from."""
        return [Origin(**json.loads(line)) for line in self.handle["origins"][()]]

    def image(self, index: int) -> Tensor:
        """Read one slice, at the precision that a figure needs.

        Args:
            index: its place in `origins`.

        Returns:
            Complex `(H, W)`, with a peak of 1.
        """
        return _unpack(torch.from_numpy(self.handle[f"slices/{index}"][()]))

    def encoder(self) -> Encoder:
        """The encoder that made the features.

        Returns:
            The encoder, on the CPU.
        """
        tensors = {name: torch.as_tensor(dataset[()]) for name, dataset in self.handle["encoder"].items()}
        return Encoder.restore(tensors, self._description["encoder"], self.path)


def write_features(path: PathLike, features: Tensor) -> None:
    """Write a bank of features alone."""
    with atomic(path) as partial, h5py.File(partial, "w", locking=False) as file:
        file.attrs["mrifeat"] = FORMAT.header({})
        file["features"] = features.cpu().numpy()


def copy_bank(bank: BankFile, path: PathLike) -> None:
    """Write a whole bank to another path."""
    with atomic(path) as partial, h5py.File(partial, "w", locking=False) as file:
        file.attrs.update(bank.handle.attrs)
        for name in bank.handle:
            bank.handle.copy(name, file)


class BankWriter:
    """Appends to an open bank."""

    def __init__(self, file: h5py.File) -> None:
        self._file = file
        # HDF5 would keep every slice's small header, and each would pin a slice's worth of freed heap.
        cache = file.id.get_mdc_config()
        cache.set_initial_size, cache.min_size, cache.initial_size, cache.max_size = True, *[_HEADER_CACHE] * 3
        file.id.set_mdc_config(cache)

    def _extend(self, name: str, rows: np.typing.ArrayLike, count: int) -> None:
        dataset = self._file[name]
        dataset.resize(len(dataset) + count, axis=0)
        dataset[-count:] = rows

    def append(self, patches: PatchSet, features: Tensor) -> None:
        """Add patches, their slices and their features."""
        first = len(self._file["origins"])
        for index in range(len(patches.origins)):
            self._file[f"slices/{first + index}"] = _pack(patches.image(index)).numpy()
        self._extend("origins", [json.dumps(asdict(origin)) for origin in patches.origins], len(patches.origins))
        self._extend("positions", (patches.positions + torch.tensor([first, 0, 0])).numpy(), len(patches))
        self._extend("features", features.cpu().numpy(), len(patches))


@contextmanager
def writing_bank(path: Path, encoder: Encoder, *, extend: bool) -> Iterator[BankWriter]:
    """Write a new bank, or a copy of the one at `path` to `extend`. It takes `path`'s place only once it is whole."""
    with atomic(path) as partial:
        if extend:
            shutil.copyfile(path, partial)
        with h5py.File(partial, "r+" if extend else "w", locking=False) as file:
            if not extend:
                file.attrs["mrifeat"] = FORMAT.header(
                    {"fingerprint": encoder.fingerprint(), "encoder": encoder.describe()}
                )
                for name, tensor in encoder.state_dict().items():
                    file[f"encoder/{name}"] = tensor.cpu().numpy()
                columns = {
                    "features": ((N_FEATURES,), "f4"),
                    "positions": ((3,), "i8"),
                    "origins": ((), h5py.string_dtype()),
                }
                for name, (shape, dtype) in columns.items():
                    file.create_dataset(name, (0, *shape), dtype, maxshape=(None, *shape), chunks=(1024, *shape))
            yield BankWriter(file)
