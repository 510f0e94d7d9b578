"""Choosing a device and the precision that is fastest on it, and seeding."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from mrifeat._core.errors import InputError, require

Precision = Literal["auto", "float32", "bfloat16"]
DeviceLike = str | torch.device | None


def choose_device(name: DeviceLike = None, *, mps: bool = True) -> torch.device:
    """Pick the device to compute on.

    Args:
        name: `"cpu"`, `"cuda"`, `"cuda:N"` or `"mps"`. By default CUDA when there is one.
        mps: accept Apple's GPUs, which lack the float64 and complex arithmetic that the commands need.

    Returns:
        The device, checked to be usable.
    """
    if name is None or name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        device = torch.device(name)
    except RuntimeError as error:
        raise InputError(f"unknown device {name!r}: use cpu, cuda, cuda:N or mps") from error
    require(mps or device.type != "mps", "mps serves only the loss and Encoder.embed: use --device cpu (device='cpu')")
    count = torch.cuda.device_count()
    usable = device.type == "cpu" or (device.type == "cuda" and (device.index or 0) < count)
    usable |= device.type == "mps" and torch.backends.mps.is_available()
    require(usable, f"device {name} is not available ({count} CUDA devices found): use --device cpu (device='cpu')")
    return device


def fast_dtype(device: torch.device, precision: Precision = "auto") -> torch.dtype:
    """bfloat16 where `device` computes it natively (emulation is slower than float32), else float32.

    Args:
        device: where the work will run.
        precision: `"auto"` is bfloat16 where the hardware has it, and otherwise float32.

    Returns:
        `torch.bfloat16` or `torch.float32`.
    """
    if precision != "auto":
        return torch.bfloat16 if precision == "bfloat16" else torch.float32
    if device.type == "cuda":
        native = torch.cuda.get_device_capability(device)[0] >= 8
    else:
        native = device.type == "cpu" and torch.cpu.get_capabilities().get("avx512_bf16", False)
    return torch.bfloat16 if native else torch.float32


def autocast(device: torch.device, dtype: torch.dtype) -> torch.autocast:
    """Compute in bfloat16 if `dtype` is that; otherwise in the tensors' own type, even inside a caller's autocast.

    Args:
        device: where the block computes.
        dtype: as from `fast_dtype`.

    Returns:
        A context manager.
    """
    kind = "cpu" if device.type == "meta" else device.type
    return torch.autocast(kind, dtype=torch.bfloat16, enabled=dtype == torch.bfloat16)


def full_precision(device: torch.device) -> torch.autocast:
    """Compute in the tensors' own type, even inside a caller's autocast."""
    return autocast(device, torch.float32)


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed torch's generators inside the block, and leave the caller's random state as it was.

    Args:
        seed: a whole number.

    Yields:
        Nothing.
    """
    # A GPU that is not in use yet is left alone, since asking for its state would start it.
    generators = [torch.default_generator, *torch.cuda.default_generators]
    states = [generator.get_state() for generator in generators]
    try:
        for generator in generators:
            generator.manual_seed(seed)
        yield
    finally:
        for generator, state in zip(generators, states, strict=True):
            generator.set_state(state)


def sent(values: ArrayLike | Tensor, device: torch.device, dtype: torch.dtype | None = None) -> Tensor:
    """Copy from the host without waiting for the work that is queued on the device.

    Args:
        values: a few numbers, or a tensor in pinned memory.
        device: where to.
        dtype: by default their own.

    Returns:
        The values on `device`.
    """
    return torch.as_tensor(values, dtype=dtype).to(device, non_blocking=device.type in ("cuda", "meta"))
