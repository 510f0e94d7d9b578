"""From whatever `--data` names to a patch set, with an account of what was used and what was not."""

import logging
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from mrifeat._core.errors import InputError, require
from mrifeat._core.kinds import is_safetensors
from mrifeat._core.limits import check_limits
from mrifeat._core.paths import Paths, as_paths
from mrifeat._core.ranks import shared_map, world_size
from mrifeat._core.storage import digest
from mrifeat.images.tissue import from_black
from mrifeat.patches.patchset import Origin, PatchSet
from mrifeat.scans import anatomy
from mrifeat.scans.discovery import Found, find_scans
from mrifeat.scans.folders import Split
from mrifeat.scans.identity import Subjects
from mrifeat.scans.options import ReadOptions
from mrifeat.scans.scan import Scan, ScanError, ScanFile, reading

logger = logging.getLogger(__name__)

Data = Paths | Tensor | PatchSet

_SHARE = 64  # slices of a saved set that are converted at once


@dataclass(frozen=True, kw_only=True)
class Selection:
    """Which patches to cut. A saved patch set is used as it is, less the excluded subjects.

    Attributes:
        subjects: at most this many, chosen by the seed. None takes all.
        slices: central slices for each subject, shared among that subject's files.
        patches_per_slice: at most this many, each at least half tissue.
        each_file: take `slices` from every file instead.
        seed: decides the subjects and the patches.
        split: which split folders to take from under a root.
        anatomy: leave out files that are plainly another anatomy.
        exclude: subjects to leave out, by name, by the checksum of any of their slices, or by `Account.marks`.
        options: how to read formats that do not describe themselves.
    """

    subjects: int | None = None
    slices: int = 10
    patches_per_slice: int = 10
    each_file: bool = False
    seed: int = 0
    split: Split | None = None
    anatomy: str | None = None
    exclude: Collection[str] = ()
    options: ReadOptions = field(default_factory=ReadOptions)

    def __post_init__(self) -> None:
        for name in ("subjects", "slices", "patches_per_slice"):
            value = getattr(self, name)
            require(value is None or value >= 1, f"got {name} = {value}: it must be at least 1")
        require(self.seed >= 0, f"got seed = {self.seed}: it must not be negative")
        check_limits(vars(self))


@dataclass
class Account:
    """What reading came across besides patches.

    Attributes:
        found: the files, usable or not.
        notes: how many files each remark holds for.
        excluded: the subjects that were left out.
    """

    found: Found = field(default_factory=Found)
    notes: Counter[str] = field(default_factory=Counter)
    excluded: set[str] = field(default_factory=set)

    def log(self) -> None:
        """Tell the user what was passed over."""
        self.found.log()
        if self.excluded:
            logger.info("Left out %d subject(s) that an encoder was adapted on.", len(self.excluded))
        for note, count in self.notes.items():
            logger.info("%d file(s): %s.", count, note)

    def marks(self, patches: PatchSet, options: ReadOptions | None = None) -> list[str]:
        """Whatever else tells the subjects of `patches`, besides their names and checksums.

        Args:
            patches: what was cut.
            options: what it was read with.

        Returns:
            The ids that their files give, and the files that a CSV of subjects gives them.
        """
        by_file = {file.own_subject for file in self.found.files if file.subject in patches.subjects}
        named = Subjects(frozenset(patches.subjects), frozenset(origin.file for origin in patches.origins))
        return sorted((by_file | named.linked(options).ids) - named.ids)

    def summary(self, patches: PatchSet) -> dict[str, Any]:
        """The record for `run.json`. It names subjects and files.

        Args:
            patches: what was cut.

        Returns:
            Counts, subjects, checksums, files and the reasons for any skipped.
        """
        return {
            "n_subjects": len(patches.subjects),
            "n_slices": len(patches.origins),
            "n_patches": len(patches),
            "subjects": list(patches.subjects),
            "checksums": [origin.checksum for origin in patches.origins if origin.checksum],
            "files": list(dict.fromkeys(origin.file for origin in patches.origins)),
            "skipped": {str(error.path): error.reason for error in self.found.skipped},
            "other_anatomy": len(self.found.other_anatomy),
            "other_split": len(self.found.other_split),
            "notes": dict(self.notes),
        }


class Cut(NamedTuple):
    """One file's patches, and what a user should know about it."""

    patches: PatchSet
    notes: tuple[str, ...]


def origins_of(scan: Scan) -> list[Origin]:
    """Where each of a scan's slices came from."""
    pairs = zip(scan.slices, scan.checksums, strict=True)
    return [Origin(scan.subject, str(scan.path.absolute()), index, scan.acquisition, mark) for index, mark in pairs]


def cut_file(file: ScanFile, slices: Sequence[int], per_slice: int, seed: Sequence[int]) -> Cut | ScanError:
    """Read `slices` of one file and cut patches from them. An unusable file gives its error."""
    try:
        scan = file.read(slices)
        with reading(file.path):
            if not file.options.all_images and (kind := anatomy.by_pixels(scan.images)):
                raise InputError(anatomy.left_out(kind))
            return Cut(PatchSet.cut(scan.standardised(), origins_of(scan), per_slice=per_slice, seed=seed), scan.notes)
    except ScanError as error:
        return error


def _cut_subject(files: list[ScanFile], selection: Selection, number: int) -> list[Cut | ScanError]:
    results: list[Cut | ScanError] = []
    remaining = selection.slices
    # Short files go first, so that longer ones can make up for them, and for any that fail.
    for index, file in enumerate(sorted(files, key=lambda file: file.n_slices)):
        share = selection.slices if selection.each_file else -(-remaining // (len(files) - index))
        if share:
            result = cut_file(file, file.central(share), selection.patches_per_slice, (selection.seed, number, index))
            remaining -= len(result.patches.origins) if isinstance(result, Cut) else 0
            results.append(result)
    return results


def _cut_scans[Converted](
    paths: list[Path], selection: Selection, account: Account, convert: Callable[[PatchSet], Converted]
) -> Iterator[Converted]:
    found = find_scans(paths, split=selection.split, anatomy=selection.anatomy, options=selection.options)
    account.found, groups, exclude = found, found.by_subject(), Subjects(frozenset(selection.exclude))
    account.excluded |= exclude.among(found.files)
    waiting = [(number, subject) for number, subject in enumerate(groups) if subject not in account.excluded]
    wanted = selection.subjects or len(waiting)
    if wanted < len(waiting):
        waiting = [waiting[index] for index in np.random.default_rng(selection.seed).permutation(len(waiting))]

    def read(job: tuple[int, str]) -> list[tuple[Converted, tuple[str, ...]] | ScanError] | None:
        """A subject's files, converted by the process that read them, or None if a checksum excludes the subject."""
        results = _cut_subject(groups[job[1]], selection, job[0])
        if any(
            origin.checksum in exclude.ids
            for result in results
            if isinstance(result, Cut)
            for origin in result.patches.origins
        ):
            return None
        return [(convert(result.patches), result.notes) if isinstance(result, Cut) else result for result in results]

    while wanted and waiting:
        batch, waiting = waiting[:wanted], waiting[wanted:]
        for (_, subject), results in zip(batch, shared_map(read, batch), strict=True):
            if results is None:
                account.excluded.add(subject)
                continue
            wanted -= any(not isinstance(result, ScanError) for result in results)
            for result in results:
                if isinstance(result, ScanError):
                    found.skipped.append(result)
                else:
                    account.notes.update(result[1])
                    yield result[0]


def _cut_tensor(images: Tensor, selection: Selection) -> Iterator[PatchSet]:
    require(
        images.ndim in (2, 3) and images.numel() and images.shape[-1] != 2,
        f"got a tensor of shape {tuple(images.shape)}: pass complex slices, (slices, H, W)",
    )
    images = images.detach().to("cpu", torch.complex64).resolve_conj().reshape(-1, *images.shape[-2:])
    require(images.isfinite().all(), "the tensor of slices has NaN or infinite values")
    images = from_black(images)
    # Slices may come from scans of any scale, so each is judged against its own noise.
    peaks = images.abs().amax((1, 2), keepdim=True)
    origins = [Origin("tensor", "tensor", index, None, digest({"": image})) for index, image in enumerate(images)]
    try:
        yield PatchSet.cut(
            images / peaks.where(peaks > 0, 1), origins, per_slice=selection.patches_per_slice, seed=[selection.seed]
        )
    except InputError as error:
        raise InputError(f"the tensor of slices {error}") from error


def _without(sets: Iterable[PatchSet], exclude: Subjects, account: Account) -> Iterator[PatchSet]:
    for patches in sets:
        for origin in patches.origins:
            if exclude.include(Path(origin.file), (origin.subject, origin.checksum)):
                account.excluded.add(origin.subject)
        kept = torch.tensor([subject not in account.excluded for subject in patches.subjects])[patches.subject_ids]
        if kept.any():
            yield patches if kept.all() else patches.select(kept)


def _in_shares[Converted](patches: PatchSet, convert: Callable[[PatchSet], Converted]) -> Iterator[Converted]:
    """Convert a set that every process holds, a few slices at a time."""
    size = min(_SHARE, -(-len(patches.origins) // world_size()))
    shares = patches.positions[:, 0] // size
    return shared_map(lambda share: convert(patches.select(shares == share)), shares.unique().tolist())


def _stream[Converted](
    data: Data,
    selection: Selection,
    account: Account,
    of_file: Callable[[PatchSet], Converted],
    of_set: Callable[[PatchSet], Iterable[Converted]],
) -> Iterator[Converted]:
    sets: Iterable[PatchSet]
    scans: list[Path] | None = None
    if isinstance(data, np.ndarray | Tensor):
        sets = _cut_tensor(torch.as_tensor(data), selection)
    elif isinstance(data, PatchSet):
        sets = [data]
    else:
        paths = as_paths(data)
        saved = [path for path in paths if is_safetensors(path)]
        sets, others = map(PatchSet.load, saved), [path for path in paths if path not in saved]
        scans = others if others or not saved else None
    from_sets = chain.from_iterable(map(of_set, _without(sets, Subjects(frozenset(selection.exclude)), account)))
    empty = True
    for converted in chain(from_sets, () if scans is None else _cut_scans(scans, selection, account, of_file)):
        empty = False
        yield converted
    if empty:
        require(not account.excluded, "every subject here was used to adapt an encoder: pass scans of other subjects")
        account.found.nothing_usable()


def stream_patches(data: Data, selection: Selection, account: Account) -> Iterator[PatchSet]:
    """The patches of `data`, a file at a time. `account` fills as they come."""
    return _stream(data, selection, account, lambda patches: patches, lambda patches: [patches])


def stream_converted[Converted](
    data: Data, selection: Selection, account: Account, convert: Callable[[PatchSet], Converted]
) -> Iterator[Converted]:
    """`convert` of each part of `data`. Processes share the parts out, and send each other only the results."""
    return _stream(data, selection, account, convert, lambda patches: _in_shares(patches, convert))


def collect_patches(data: Data, selection: Selection | None = None, *, quiet: bool = False) -> tuple[PatchSet, Account]:
    """Cut patches from scans or complex slices, or load saved ones.

    Args:
        data: scan files or folders, a patch set, or a tensor of complex slices `(slices, H, W)`.
        selection: by default 10 patches from each of every subject's 10 central slices.
        quiet: do not log what was found.

    Returns:
        The patches, and an account of what was used and what was not.
    """
    selection = selection or Selection()
    account = Account()
    patches = PatchSet.join(stream_patches(data, selection, account))
    if quiet:
        return patches, account
    n_subjects, n_slices = len(patches.subjects), len(patches.origins)
    logger.info("Found %d subject(s), %d slices, %d patches.", n_subjects, n_slices, len(patches))
    account.log()
    if selection.subjects and (n_subjects < selection.subjects or n_slices < selection.subjects * selection.slices):
        asked = f"{selection.subjects} subjects with {selection.slices} slices each"
        logger.info("That is fewer than the %s asked for: using what there is.", asked)
    return patches, account
