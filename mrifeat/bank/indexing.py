"""Building a bank from scans, a file at a time."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import NamedTuple

import torch

from mrifeat._core.devices import DeviceLike
from mrifeat._core.errors import require
from mrifeat._core.paths import PathLike
from mrifeat._core.ranks import barrier, process_group, rank, shared_map, world_size
from mrifeat._core.storage import prepare_file
from mrifeat.bank.file import BankFile, writing_bank
from mrifeat.encoder.model import Encoder, as_encoder
from mrifeat.patches.patchset import PatchSet
from mrifeat.patches.selection import Account, Data, Selection, stream_patches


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
        overwrite: replace the file at `out`.
        device: `"cpu"`, `"cuda"` or `"cuda:N"`. By default CUDA when there is one.
        progress: called with the number of patches added so far.

    Returns:
        How much was added.
    """
    require(not (add and overwrite), "got both --add (add=True) and --overwrite (overwrite=True): give one")
    out, encoder, account = prepare_file(out), as_encoder(encoder), Account()
    require(
        add or overwrite or not out.exists(),
        f"{out} exists: pass --add (add=True) to extend it, or --overwrite (overwrite=True)",
    )
    extend, known, before = add and out.exists(), set(), 0
    if extend:
        bank = BankFile(out)
        require(
            bank.fingerprint == encoder.fingerprint(),
            f"{out} was built by another encoder: use that one, or a new bank",
        )
        known, before = {origin.checksum for origin in bank.origins}, len(bank.positions)
        bank.handle.close()
    n_patches = n_slices = n_duplicates = 0

    def unseen(sets: Iterator[PatchSet]) -> Iterator[PatchSet]:
        nonlocal n_duplicates
        for patches in sets:
            fresh = []
            for origin in patches.origins:
                fresh.append(not origin.checksum or origin.checksum not in known)
                known.add(origin.checksum)
            n_duplicates += fresh.count(False)
            if any(fresh):
                yield patches if all(fresh) else patches.select(torch.tensor(fresh)[patches.positions[:, 0]])

    with process_group(device) as device, ExitStack() as stack:
        embed = encoder.embedder(device=device)
        barrier()  # every process has now seen the file as it was
        writer = stack.enter_context(writing_bank(out, encoder, extend=extend)) if rank() == 0 else None
        for patches in unseen(stream_patches(data, selection or Selection(each_file=True), account)):
            shares = patches.positions.chunk(max(world_size(), len(patches) // 2048))
            features = torch.cat(list(shared_map(lambda share: embed(patches.crop(share)).cpu(), shares)))  # noqa: B023
            if writer:
                writer.append(patches, features)
            n_patches, n_slices = n_patches + len(patches), n_slices + len(patches.origins)
            if progress:
                progress(n_patches)
    account.log()
    return Indexed(n_patches, n_slices, n_duplicates, before + n_patches)
