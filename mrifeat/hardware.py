"""Choosing a device and the precision that is fastest on it."""

from typing import Literal

import torch

from mrifeat.errors import InputError, require

Precision = Literal["auto", "float32", "bfloat16"]
DeviceLike = str | torch.device | None


def choose_device(name: DeviceLike = None) -> torch.device:
    """The named device, checked to be usable; with no name, CUDA when present and otherwise the CPU."""
    if name is None or name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        device = torch.device(name)
    except RuntimeError as error:
        raise InputError(f"unknown device {name!r}: use cpu, cuda or cuda:N") from error
    count = torch.cuda.device_count()
    usable = device.type == "cpu" or (device.type == "cuda" and (device.index or 0) < count)
    require(usable, f"device {name} is not available ({count} CUDA devices found): use --device cpu")
    return device


def fast_dtype(device: torch.device, precision: Precision = "auto") -> torch.dtype:
    """bfloat16 where `device` computes it natively (emulation is slower than float32), else float32."""
    if precision != "auto":
        return torch.bfloat16 if precision == "bfloat16" else torch.float32
    if device.type == "cuda":
        native = torch.cuda.get_device_capability(device)[0] >= 8
    else:
        native = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if native else torch.float32


def autocast(device: torch.device, dtype: torch.dtype) -> torch.autocast:
    """Compute in bfloat16 if `dtype` is that; otherwise in the tensors' own type, even inside a caller's autocast."""
    kind = "cpu" if device.type == "meta" else device.type
    return torch.autocast(kind, dtype=torch.bfloat16, enabled=dtype == torch.bfloat16)
