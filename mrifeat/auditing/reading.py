"""Reducing each scan, as it is read, to the little that an audit keeps of it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from mrifeat._core.errors import InputError, require
from mrifeat._core.outputs import stored_kind
from mrifeat._core.paths import Paths, as_paths
from mrifeat.auditing.matching import thumbnails
from mrifeat.auditing.texture import Describer, Texture
from mrifeat.bank.file import FORMAT, BankFile
from mrifeat.patches.patchset import Origin, PatchSet
from mrifeat.scans import anatomy
from mrifeat.scans.discovery import Found, find_scans
from mrifeat.scans.formats.readers import known_as
from mrifeat.scans.options import ReadOptions
from mrifeat.scans.scan import ScanError, ScanFile, reading

_CENTRAL, _STEP = 10, 2  # a texture is of every second of the central slices, which are those that a bank holds

Read = Callable[[Sequence[int]], Tensor]


class Entry(NamedTuple):
    """A scan that is yet to be read. `read` gives the upright magnitudes of some of its `slices`."""

    file: Path
    subject: str
    slices: Sequence[int]
    read: Read


@dataclass(frozen=True)
class Sketch:
    """What is kept of a scan: its texture, and the thumbnails of its `slices`."""

    entry: Entry
    texture: Texture
    slices: Sequence[int]
    thumbnails: Tensor


def central(slices: Sequence[int], count: int) -> Sequence[int]:
    """The middle ones."""
    return slices[max(len(slices) - count, 0) // 2 :][:count]


def textured(slices: Sequence[int]) -> Sequence[int]:
    """Those that a scan's texture is taken from."""
    return central(slices, _CENTRAL)[:: _STEP if len(slices) > _CENTRAL // _STEP else 1]


def _read_file(file: ScanFile, slices: Sequence[int]) -> Tensor:
    scan = file.read(slices)
    middle = len(slices) // 2
    if not file.options.all_images and (kind := anatomy.by_pixels(scan.images[middle : middle + 1])):
        raise ScanError(file.path, anatomy.left_out(kind))
    images = scan.standardised()
    return images.real.abs() if "magnitude only, no phase" in scan.notes else images.abs()


def _stored(origins: Sequence[Origin], image: Callable[[int], Tensor]) -> Iterator[Entry]:
    """The scans whose slices a bank or a patch set holds."""
    numbers = sorted(range(len(origins)), key=lambda number: (origins[number].file, origins[number].slice))
    for file, group in groupby(numbers, lambda number: origins[number].file):
        by_slice = {origins[number].slice: number for number in group}

        def read(slices: Sequence[int], by_slice: dict[int, int] = by_slice) -> Tensor:
            return torch.stack([image(by_slice[index]).abs() for index in slices])

        yield Entry(Path(file), origins[min(by_slice.values())].subject, list(by_slice), read)


def entries_of(paths: Paths, options: ReadOptions | None) -> tuple[list[Entry], Found]:
    """The scans under these paths, and in any banks or patch sets among them."""
    entries, others = list[Entry](), []
    for path in as_paths(paths):
        kind = stored_kind(path) if path.is_file() else None
        if kind == FORMAT.kind:
            bank = BankFile(path)
            require(bank.fingerprint, f"{path} holds features alone, with no slices: build it with `mrifeat index`")
            entries += _stored(bank.origins, bank.image)
        elif kind == "patch set":
            patches = PatchSet.load(path)
            entries += _stored(patches.origins, patches.image)
        else:
            others.append(path)
    found = find_scans(others, options=options) if others or not entries else Found()
    entries += [Entry(known_as(f.path), f.subject, range(f.n_slices), partial(_read_file, f)) for f in found.files]
    return entries, found


def sketch_of(entry: Entry, describe: Describer, n_slices: int, device: torch.device) -> Sketch | ScanError:
    """Read a scan, with thumbnails of up to `n_slices` central slices. An unusable one gives its error."""
    for_texture = textured(entry.slices)
    slices = sorted({*for_texture, *central(entry.slices, n_slices)})
    try:
        with reading(entry.file):
            images = entry.read(slices)
            if not images.any():
                raise InputError("is all zeros")
            texture = describe([images[slices.index(index)].to(device) for index in for_texture])
    except ScanError as error:
        return error
    return Sketch(entry, texture, slices, thumbnails(images))
