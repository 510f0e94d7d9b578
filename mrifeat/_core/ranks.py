"""Sharing work among processes. Outside `process_group` everything here does nothing, whatever groups exist."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from itertools import batched
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from mrifeat._core.devices import DeviceLike, choose_device
from mrifeat._core.launch import launched_rank

_is_shared = ContextVar("is_shared", default=False)


def world_size() -> int:
    """How many processes share the work.

    Returns:
        1, except inside `process_group` under `torchrun`.
    """
    return dist.get_world_size() if _is_shared.get() else 1


def rank() -> int:
    """This process's number. Rank 0 writes the files.

    Returns:
        A number from 0 to `world_size() − 1`.
    """
    return dist.get_rank() if _is_shared.get() else 0


@contextmanager
def process_group(device: DeviceLike = None) -> Iterator[torch.device]:
    """Share the work of the calls in this block among a job's processes, all of which must make those calls.

    It takes torch's default group, or makes one if `torchrun` started this process.

    Args:
        device: `"cpu"`, `"cuda"` or `"cuda:N"`. By default CUDA when there is one.

    Yields:
        The device that this process should use.
    """
    chosen = choose_device(device, mps=False)
    with ExitStack() as stack:
        if not dist.is_initialized() and launched_rank() is not None and int(os.environ["WORLD_SIZE"]) > 1:
            if chosen.type == "cuda":
                chosen = choose_device(f"cuda:{os.environ['LOCAL_RANK']}")
                torch.cuda.set_device(chosen)
            # torchrun sets one thread a process, whatever the job was given.
            cpus = os.process_cpu_count() or 1
            stack.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(max(cpus // int(os.environ.get("LOCAL_WORLD_SIZE", "1")), 1))
            dist.init_process_group("nccl" if chosen.type == "cuda" else "gloo")
            stack.callback(dist.destroy_process_group)
        stack.callback(_is_shared.reset, _is_shared.set(dist.is_initialized()))
        yield chosen


def barrier() -> None:
    """Wait for every process."""
    if world_size() > 1:
        dist.barrier()


@contextmanager
def agreement() -> Iterator[Callable[..., list[bool]]]:
    """Yield a function that says, for each of its flags, whether it is set in any process. It waits for no GPU."""
    if world_size() == 1:
        yield lambda *flags: list(flags)
        return
    group: Any = None if dist.get_backend() == "gloo" else dist.new_group(backend="gloo")

    def in_any_process(*flags: bool) -> list[bool]:
        counts = torch.tensor(flags, dtype=torch.int32, device="cpu")
        dist.all_reduce(counts, group=group)
        return counts.bool().tolist()

    yield in_any_process


def from_first_process[Result](make: Callable[[], Result]) -> Result:
    """Call `make` in the first process alone, and give every process its result."""
    if world_size() == 1:
        return make()
    results: list[Any] = [make() if rank() == 0 else None]
    dist.broadcast_object_list(results)
    result: Result = results[0]
    return result


def shared_map[Item, Result](function: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
    """`map`, with the calls shared out among the processes. Each gets every result, in order."""
    size = world_size()
    if size == 1:
        yield from map(function, items)
        return
    for batch in batched(items, size, strict=False):
        results: list[Any] = [None] * size
        dist.all_gather_object(results, function(batch[rank()]) if rank() < len(batch) else None)
        yield from results[: len(batch)]


def shared_batch(network: Callable[[Tensor], Tensor], batch: Tensor) -> Tensor:
    """`network(batch)`, each process running an equal share of a batch that all of them hold.

    Every process then computes the same loss and back-propagates through its own share. That share's gradient
    is scaled up, because `DistributedDataParallel` averages what should be summed.
    """
    size = world_size()
    if size == 1:
        return network(batch)
    share = network(batch.chunk(size)[rank()]).contiguous()
    parts = [torch.empty_like(share) for _ in range(size)]
    dist.all_gather(parts, share.detach())
    parts[rank()] = share.detach() + size * (share - share.detach())
    return torch.cat(parts)
