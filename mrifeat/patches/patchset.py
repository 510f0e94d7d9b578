"""Sets of patches: each slice is kept once, and a patch is a position in it."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Self

import torch
from torch import Tensor

from mrifeat._core.errors import require
from mrifeat._core.paths import PathLike
from mrifeat._core.storage import Format, digest
from mrifeat.patches.corners import PATCH_SIZE, choose_corners

FORMAT = Format("patch set", 1)


def short_subject(subject: str) -> str:
    """A subject for a table: the start of a hash, or the name of a file that is its own subject."""
    if re.fullmatch("[0-9a-f]{32,}", subject):
        return subject[:12]
    return Path(subject).name if Path(subject).is_absolute() else subject


def rank_within(groups: Tensor) -> Tensor:
    """For each item, how many earlier items are of its group."""
    ordered, order = groups.sort(stable=True)
    return (torch.arange(len(groups)) - torch.searchsorted(ordered, ordered))[order.argsort()]


@dataclass(frozen=True)
class Origin:
    """Where a slice came from. Its checksum identifies it wherever its file has moved.

    Attributes:
        subject: the patient id, or else the file's path.
        file: the scan's path when it was read.
        slice: the index in that file.
        acquisition: the protocol's name, where the file gives one.
        checksum: of the slice as stored.
    """

    subject: str
    file: str
    slice: int
    acquisition: str | None = None
    checksum: str = ""


@dataclass(frozen=True, eq=False)
class PatchSet:
    """90×90 complex patches.

    Attributes:
        pixels: complex64, all slices flattened one after another.
        shapes: `(slices, 2)`, the height and width of each.
        origins: where each slice came from.
        positions: `(patches, 3)`, the slice and the top-left row and column of each patch.
    """

    pixels: Tensor
    shapes: Tensor
    origins: tuple[Origin, ...]
    positions: Tensor

    @classmethod
    def cut(cls, images: Tensor, origins: Sequence[Origin], *, per_slice: int, seed: Sequence[int]) -> Self:
        """Cut patches of tissue from one volume.

        Args:
            images: complex `(slices, H, W)`.
            origins: one for each slice.
            per_slice: the most patches of each slice.
            seed: with a slice's index, decides its patches.

        Returns:
            The patches, with only the slices that gave any.
        """
        height, width = images.shape[1:]
        require(
            min(height, width) >= PATCH_SIZE,
            f"has {height}×{width} images, smaller than a {PATCH_SIZE}×{PATCH_SIZE} patch: use larger images",
        )
        corners = choose_corners(images, per_slice, [[*seed, origin.slice] for origin in origins])
        kept = [index for index, found in enumerate(corners) if len(found)]
        require(kept, "shows only noise or background, no tissue: check that it holds what it is read as")
        positions = [torch.nn.functional.pad(corners[old], (1, 0), value=new) for new, old in enumerate(kept)]
        shapes = torch.tensor([[height, width]] * len(kept))
        return cls(images[kept].flatten(), shapes, tuple(origins[index] for index in kept), torch.cat(positions))

    @classmethod
    def join(cls, parts: Iterable[Self]) -> Self:
        """Several sets as one.

        Args:
            parts: at least one set.

        Returns:
            Their patches in order.
        """
        first = next(parts := iter(parts))
        if (second := next(parts, None)) is None:
            return first
        # A bytearray grows in place, so parts that are streamed are never held twice.
        pixels, shapes, positions, origins = bytearray(), [], [], list[Origin]()
        for part in chain([first, second], parts):
            pixels += part.pixels.cpu().contiguous().view(torch.uint8).numpy().data
            shapes.append(part.shapes.cpu())
            positions.append(part.positions.cpu() + torch.tensor([len(origins), 0, 0]))
            origins += part.origins
        joined = torch.frombuffer(pixels, dtype=first.pixels.dtype)
        return cls(joined, torch.cat(shapes), tuple(origins), torch.cat(positions)).to(first.pixels.device)

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, index: Tensor | slice) -> Tensor:
        """The patches at `index`, complex `(n, 90, 90)`."""
        return self.crop(self.positions[index])

    @cached_property
    def starts(self) -> Tensor:
        """Where each slice begins in `pixels`."""
        sizes = self.shapes.prod(1)
        return sizes.cumsum(0) - sizes

    def crop(self, positions: Tensor) -> Tensor:
        """The patches at any `positions`, moved inside their slices where they stick out.

        Args:
            positions: `(n, 3)`: slice, top and left.

        Returns:
            Complex `(n, 90, 90)`.
        """
        slices = positions[:, 0]
        shapes = self.shapes[slices]
        top, left = positions[:, 1:].clamp(min=0).minimum(shapes - PATCH_SIZE).unbind(1)
        rows = top[:, None] + torch.arange(PATCH_SIZE, device=positions.device)
        return self.pixels.unfold(0, PATCH_SIZE, 1)[(self.starts[slices] + left)[:, None] + rows * shapes[:, 1:]]

    def image(self, index: int) -> Tensor:
        """A whole slice.

        Args:
            index: its place in `origins`.

        Returns:
            A complex view `(H, W)`.
        """
        height, width = self.shapes[index].tolist()
        return self.pixels.narrow(0, int(self.starts[index]), height * width).view(height, width)

    @cached_property
    def subjects(self) -> tuple[str, ...]:
        """The distinct subjects, in order of appearance."""
        return tuple(dict.fromkeys(origin.subject for origin in self.origins))

    @cached_property
    def subject_ids(self) -> Tensor:
        """For each patch, its subject's index in `subjects`."""
        index = {subject: number for number, subject in enumerate(self.subjects)}
        return torch.tensor([index[origin.subject] for origin in self.origins])[self.positions[:, 0].cpu()]

    def select(self, patches: Tensor) -> Self:
        """Keep some patches.

        Args:
            patches: indices, or a mask.

        Returns:
            A set without the slices that it no longer needs.
        """
        positions = self.positions[patches].clone()
        kept, positions[:, 0] = positions[:, 0].unique(return_inverse=True)
        if len(kept) == len(self.origins):
            return replace(self, positions=positions)
        pixels = torch.cat([self.image(index).flatten() for index in kept.tolist()])
        return type(self)(pixels, self.shapes[kept], tuple(self.origins[index] for index in kept.tolist()), positions)

    def to(self, device: torch.device) -> Self:
        """The same set, held on `device`.

        Args:
            device: where to hold the slices.

        Returns:
            A set that shares any tensor already there.
        """
        moved = (tensor.to(device) for tensor in (self.pixels, self.shapes, self.positions))
        return replace(self, pixels=next(moved), shapes=next(moved), positions=next(moved))

    def _tensors(self) -> dict[str, Tensor]:
        return {"pixels": torch.view_as_real(self.pixels), "shapes": self.shapes, "positions": self.positions}

    def layout_fingerprint(self) -> str:
        """Identify where the patches lie in their slices, whatever those show.

        Returns:
            Twelve hexadecimal characters.
        """
        slices = [origin.slice for origin in self.origins]
        return digest({"shapes": self.shapes, "positions": self.positions}, slices)

    def fingerprint(self) -> str:
        """Identify the patches by their content, wherever their files lie.

        Coil combination rounds differently on other machines, so a slice counts by the checksum of its stored data, and
        the pixels by two rounded statistics.

        Returns:
            Twelve hexadecimal characters.
        """
        slices = [origin.checksum or digest({"": self.image(index)}) for index, origin in enumerate(self.origins)]
        sample = self.pixels[:: len(self.pixels) // 2**20 | 1].cpu().to(torch.complex128)
        statistics = [f"{float(values.abs().mean()):.3g}" for values in (sample, sample.diff())]
        return digest({}, [self.layout_fingerprint(), slices, statistics])

    def save(self, path: PathLike) -> None:
        """Write the set atomically. The file holds patient images.

        Args:
            path: any file name.
        """
        FORMAT.save(path, self._tensors(), {"origins": [asdict(origin) for origin in self.origins]})

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Read a set that `save` wrote.

        Args:
            path: the file.

        Returns:
            The set, on the CPU.
        """
        tensors, description = FORMAT.load(path)
        origins = tuple(Origin(**origin) for origin in description["origins"])
        return cls(torch.view_as_complex(tensors["pixels"]), tensors["shapes"], origins, tensors["positions"])
