"""Building a bank from scans, a file at a time."""

import uuid
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import asdict
from functools import partial
from itertools import compress
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from mrifeat._core.devices import DeviceLike, choose_device
from mrifeat._core.errors import require
from mrifeat._core.outputs import reserved, stored_kind
from mrifeat._core.paths import PathLike, as_path
from mrifeat._core.ranks import barrier, rank, world_size
from mrifeat._core.storage import Format, with_prefix
from mrifeat._core.writing import workspace_of
from mrifeat.bank.file import FORMAT, BankFile, Entry, pack, writing_bank
from mrifeat.encoder.model import Encoder, as_encoder
from mrifeat.patches.patchset import Origin, PatchSet
from mrifeat.patches.selection import Account, Data, Selection, stream_converted

_PART = Format("part of a bank", 1)


class Indexed(NamedTuple):
    """What `index` did.

    Attributes:
        added_patches: by this call.
        added_slices: by this call.
        duplicate_slices: left out because the bank had them.
        total_patches: in the bank now.
    """

    added_patches: int
    added_slices: int
    duplicate_slices: int
    total_patches: int


class _Part(NamedTuple):
    """One file's entries. Between processes only the name of a file that holds them is sent.

    Attributes:
        slices: each entry's checksum and number of patches.
        n_known: how many more slices the bank had already.
    """

    entries: list[Entry] | Path
    slices: list[tuple[str, int]]
    n_known: int


def _converted(embed: Callable[[PatchSet], Tensor], known: set[str], workspace: Path, patches: PatchSet) -> _Part:
    is_known = torch.tensor([bool(origin.checksum) and origin.checksum in known for origin in patches.origins])
    if is_known.all():
        return _Part([], [], len(is_known))
    patches = patches.select(~is_known[patches.positions[:, 0]])
    features, entries = embed(patches).cpu(), []
    for number, origin in enumerate(patches.origins):
        in_slice = patches.positions[:, 0] == number
        entries.append(Entry(origin, pack(patches.image(number)), patches.positions[in_slice, 1:], features[in_slice]))
    part = _Part(entries, [(entry.origin.checksum, len(entry.corners)) for entry in entries], int(is_known.sum()))
    if world_size() == 1:
        return part
    tensors = {f"{n}/{name}": getattr(entry, name) for n, entry in enumerate(entries) for name in Entry._fields[1:]}
    _PART.save(file := workspace / uuid.uuid4().hex, tensors, {"origins": [asdict(entry.origin) for entry in entries]})
    return part._replace(entries=file)


def _entries(part: _Part) -> list[Entry]:
    if not isinstance(part.entries, Path):
        return part.entries
    tensors, description = _PART.load(part.entries)
    part.entries.unlink()
    origins = enumerate(description["origins"])
    return [Entry(Origin(**origin), **with_prefix(tensors, f"{number}/")) for number, origin in origins]


def _extended(path: Path, encoder: Encoder) -> BankFile:
    bank = BankFile(path)
    is_same = bank.fingerprint == encoder.fingerprint()
    require(is_same, f"{path} was built by another encoder: use that one, or a new bank")
    return bank


def index(
    encoder: Encoder | PathLike,
    data: Data,
    out: PathLike,
    *,
    selection: Selection | None = None,
    add: bool = False,
    overwrite: bool = False,
    device: DeviceLike = None,
    progress: Callable[[int], None] | None = None,
) -> Indexed:
    """Embed patches of `data` into the bank file `out`. The file holds patient images.

    Args:
        encoder: an encoder, its file or its run's folder.
        data: scan files or folders, a patch set, or a tensor of complex slices `(slices, H, W)`.
        out: the bank's file.
        selection: by default 10 patches from each of every file's 10 central slices.
        add: extend the bank at `out`. Slices that it already has are left out, whatever their files are called.
        overwrite: replace the file at `out`, unless it is a scan or another kind of stored file.
        device: `"cpu"`, `"cuda"` or `"cuda:N"`. By default CUDA when there is one.
        progress: called with the number of patches added so far.

    Returns:
        How much was added.
    """
    require(not (add and overwrite), "got both --add (add=True) and --overwrite (overwrite=True): give one")
    selection, out, account = selection or Selection(each_file=True), as_path(out), Account()
    require(
        add or overwrite or not out.is_file() or stored_kind(out) != FORMAT.kind,
        f"{out} exists: pass --add (add=True) to extend it, or --overwrite (overwrite=True)",
    )
    inputs = [encoder, data, selection.options.subjects]
    device = choose_device(device, mps=False)
    with ExitStack() as stack:
        stack.enter_context(reserved([(out, FORMAT.output)], overwrite=add or overwrite, inputs=inputs))
        encoder = as_encoder(encoder)
        old = _extended(out, encoder) if add and out.exists() else None
        known, before = {origin.checksum for origin in old.origins} if old else set(), len(old.positions) if old else 0
        convert = partial(_converted, encoder.embedder(device=device), known, workspace_of(out))
        barrier()  # every process has now seen the file as it was
        writer = stack.enter_context(writing_bank(out, encoder, old)) if rank() == 0 else None
        barrier()  # and the workspace is there

        n_patches = n_slices = n_duplicates = 0
        for part in stream_converted(data, selection, account, convert):
            is_new = []
            for mark, _ in part.slices:
                is_new.append(not mark or mark not in known)
                known.add(mark)
            if writer and (entries := list(compress(_entries(part), is_new))):
                writer.append(entries)
            n_patches += sum(count for _, count in compress(part.slices, is_new))
            n_slices, n_duplicates = n_slices + sum(is_new), n_duplicates + part.n_known + is_new.count(False)
            if progress:
                progress(n_patches)
        stack.close()
        barrier()  # no process goes on before the bank is there
    account.log()
    return Indexed(n_patches, n_slices, n_duplicates, before + n_patches)
