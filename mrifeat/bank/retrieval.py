"""Finding a query patch's nearest neighbours in banks."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mrifeat._core.devices import DeviceLike, choose_device
from mrifeat._core.errors import InputError, require
from mrifeat._core.kinds import is_safetensors
from mrifeat._core.limits import check_limits
from mrifeat._core.paths import PathLike, Paths, as_path, as_paths, short_names
from mrifeat._core.tables import Table
from mrifeat.bank.memory import MemoryBank
from mrifeat.encoder.model import Encoder, as_encoder
from mrifeat.images.filters import blur
from mrifeat.images.tissue import body_mask
from mrifeat.patches.corners import PATCH_SIZE
from mrifeat.patches.patchset import Origin, PatchSet, rank_within, short_subject
from mrifeat.patches.selection import Selection, collect_patches, origins_of
from mrifeat.scans.discovery import find_scans
from mrifeat.scans.options import ReadOptions
from mrifeat.scans.scan import reading

logger = logging.getLogger(__name__)

_HALF = PATCH_SIZE // 2
_CANDIDATES = 8  # random patches for each query, of which only the innermost are taken
_DEPTH_SIGMA, _DEPTH = 20.0, 0.93  # pixels, and a share of the deepest candidate's depth


@dataclass(frozen=True)
class Located:
    """A patch in its slice.

    Attributes:
        origin: where the slice came from.
        image: the slice, complex `(H, W)`.
        top: the patch's first row.
        left: its first column.
        distance: from the query, for a neighbour.
    """

    origin: Origin
    image: Tensor
    top: int
    left: int
    distance: float | None = None

    @property
    def patch(self) -> Tensor:
        """Complex `(90, 90)`."""
        return self.image[self.top : self.top + PATCH_SIZE, self.left : self.left + PATCH_SIZE]

    def record(self) -> dict[str, Any]:
        """For JSON.

        Returns:
            Its subject, file, slice and position, which is its centre pixel.
        """
        position = [self.top + _HALF, self.left + _HALF]
        return {
            "subject": self.origin.subject,
            "file": self.origin.file,
            "slice": self.origin.slice,
            "position": position,
        }


@dataclass(frozen=True)
class Retrieved:
    """One query's neighbours in one bank, nearest first.

    Attributes:
        bank: its name.
        query: the patch that was asked for.
        neighbours: nearest first.
    """

    bank: str
    query: Located
    neighbours: list[Located]

    def record(self) -> dict[str, Any]:
        """For JSON.

        Returns:
            What `--json` prints.
        """
        found = [{"rank": rank, "distance": n.distance, **n.record()} for rank, n in enumerate(self.neighbours, 1)]
        return {"bank": self.bank, "query": self.query.record(), "neighbours": found}

    def table(self) -> Table:
        """The neighbours, under a title that describes the query.

        Returns:
            The table. `str` of it is aligned text.
        """

        def cells(patch: Located) -> list[str]:
            row, column = patch.record()["position"]
            return [
                short_subject(patch.origin.subject),
                Path(patch.origin.file).name,
                str(patch.origin.slice),
                f"{row} {column}",
            ]

        _, file, index, position = cells(self.query)
        rows = [[str(rank), f"{n.distance:.4f}", *cells(n)] for rank, n in enumerate(self.neighbours, 1)]
        columns = ["rank", "distance", "subject", "file", "slice", "position"]
        return Table(f"{file}, slice {index}, at {position}, in {self.bank}", columns, rows)


def locate(patches: PatchSet, index: int, distance: float | None = None) -> Located:
    """One patch of a set."""
    number, top, left = patches.positions[index].tolist()
    return Located(patches.origins[number], patches.image(number), top, left, distance)


def _in_turns(pool: PatchSet, order: torch.Tensor) -> torch.Tensor:
    """`order`, with each subject's first patch before anyone's second."""
    return order[rank_within(pool.subject_ids[order]).argsort(stable=True)]


def _queries(pool: PatchSet, count: int, seed: int) -> list[int]:
    """Random patches of `pool`. Most of a head's patches straddle the scalp, so those well inside it go first."""
    if len(pool) == 1:
        return [0]
    order = torch.from_numpy(np.random.default_rng(seed).permutation(len(pool)))
    order = _in_turns(pool, order)[: _CANDIDATES * count**2]
    depths, positions = torch.zeros(len(order)), pool.positions[order]
    for number in positions[:, 0].unique().tolist():
        in_slice, body = positions[:, 0] == number, body_mask(pool.image(number)[None])[0]
        depths[in_slice] = blur(body.float(), _DEPTH_SIGMA)[
            positions[in_slice, 1] + _HALF, positions[in_slice, 2] + _HALF
        ]
    order = order[(depths < _DEPTH * depths.max()).argsort(stable=True)]
    return _in_turns(pool, order)[:count].tolist()


def _from_one_scan(
    path: Path, index: int | None, at: tuple[int, int] | None, count: int, seed: int, options: ReadOptions | None
) -> tuple[PatchSet, set[str]]:
    """The queries, and the checksums that recognise their scan in a bank."""
    need = f"--slice (slice=) and --at (at=) need one scan as the query, not {path}"
    require(not is_safetensors(path), need)
    found = find_scans(path, options=options)
    require(len(found.files) <= 1, need)
    file = found.files[0] if found.files else found.nothing_usable()
    middle = file.central(1)[0]
    scan = file.read([middle] if index in (None, middle) else [index or 0, middle])
    image, origins = scan.standardised()[:1], origins_of(scan)[:1]
    with reading(path):
        if at is None:
            return PatchSet.cut(image, origins, per_slice=_CANDIDATES * count, seed=[seed]), set(scan.checksums)
        shape = torch.tensor(image.shape[1:])
        require(shape.min() >= PATCH_SIZE, f"has images smaller than a {PATCH_SIZE}×{PATCH_SIZE} patch")
        inside = all(0 <= value < size for value, size in zip(at, shape.tolist(), strict=True))
        require(inside, f"has {shape[0]}×{shape[1]} images, so --at {at[0]} {at[1]} (at=) lies outside them")
    corner = (torch.tensor(at) - _HALF).clamp(min=0).minimum(shape - PATCH_SIZE)
    positions = torch.tensor([[0, *corner.tolist()]])
    return PatchSet(image.flatten(), shape[None], (origins[0],), positions), set(scan.checksums)


def _own_patches(bank: MemoryBank, subject: str, checksums: set[str]) -> Tensor:
    """Those of the query's subject. A scan with no id is known again by its slices, wherever it has moved."""
    assert bank.file
    copies = {origin.subject: origin.file for origin in bank.file.origins if origin.checksum in checksums}
    subjects = {subject}
    for other, file in copies.items():
        is_moved = Path(subject).is_absolute() or Path(other).is_absolute()
        subjects |= {other} if is_moved else set()
        if other != subject:
            fate = "is left out as the query's own" if is_moved else f"is filed under another subject, {other}"
            logger.warning("%s has the very same slices as the query, and %s.", file, fate)
    return torch.tensor([origin.subject in subjects for origin in bank.file.origins])[bank.file.positions[:, 0]]


def retrieve(
    banks: Paths,
    query: PathLike,
    *,
    k: int = 5,
    slice: int | None = None,
    at: tuple[int, int] | None = None,
    count: int = 4,
    seed: int = 0,
    own_subject: bool = False,
    encoder: Encoder | PathLike | None = None,
    options: ReadOptions | None = None,
    device: DeviceLike = "cpu",
) -> list[Retrieved]:
    """The `k` nearest patches to each query in each bank. Every bank embeds the query with its own encoder.

    Args:
        banks: files that `index` wrote.
        query: a scan, a folder or a patch set.
        k: how many neighbours.
        slice: the query's slice. With `at` alone, the middle one.
        at: the row and column of the query's centre in the upright slice. A patch at the border is moved inside.
        count: without `at`, how many seeded random patches to query, from well inside the body.
        seed: decides those patches.
        own_subject: also search the query's own subject, whose adjacent slices flatter any encoder.
        encoder: refuse banks that this encoder did not build.
        options: how to read formats that do not describe themselves.
        device: where to embed and search.

    Returns:
        A result for each query and, within it, each bank.
    """
    paths = as_paths(banks)
    require(paths, "got no bank: build one with `mrifeat index`")
    require(count >= 1 and seed >= 0, f"got count = {count} and seed = {seed}: they must be at least 1 and 0")
    check_limits({"count": count, "k": k, "seed": seed})
    device = choose_device(device, mps=False)
    loaded = dict(zip(short_names(paths), (MemoryBank.load(path, device=device) for path in paths), strict=True))
    expected = None if encoder is None else as_encoder(encoder).fingerprint()
    for name, bank in loaded.items():
        if bank.file is None:
            raise InputError(f"{name} holds features alone, with no encoder or patches: build it with `mrifeat index`")
        require(expected in (None, bank.file.fingerprint), f"{name} was built by another encoder: index again")

    checksums: set[str] = set()
    if slice is None and at is None:
        selection = Selection(
            subjects=count, slices=3, patches_per_slice=_CANDIDATES * count, seed=seed, options=options or ReadOptions()
        )
        pool, _ = collect_patches(query, selection, quiet=True)
    else:
        pool, checksums = _from_one_scan(as_path(query), slice, at, count, seed, options)
    chosen = _queries(pool, count, seed)

    results = {}
    for name, bank in loaded.items():
        assert bank.file
        excluded: dict[str, Tensor] = {}
        for number, features in enumerate(bank.embed(pool[torch.tensor(chosen)])):
            asked = locate(pool, chosen[number])
            if not own_subject and (subject := asked.origin.subject) not in excluded:
                slices = checksums | {origin.checksum for origin in pool.origins if origin.subject == subject}
                excluded[subject] = _own_patches(bank, subject, slices - {""})
            exclude = excluded.get(asked.origin.subject)
            require(
                exclude is None or not exclude.all(),
                f"{name} holds only the query's own subject: index others, or pass --own-subject (own_subject=True)",
            )
            distances, indices = bank.search(features, k, exclude=exclude)
            neighbours = [
                Located(bank.file.origins[index], bank.file.image(index), top, left, distance)
                for distance, (index, top, left) in zip(
                    distances[0].tolist(), bank.file.positions[indices[0].cpu()].tolist(), strict=True
                )
            ]
            results[number, name] = Retrieved(name, asked, neighbours)
    return [results[number, name] for number in range(len(chosen)) for name in loaded]
