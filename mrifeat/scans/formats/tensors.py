"""PyTorch's `.pt`: one tensor, or a dictionary of them. Nothing but tensors and plain values is ever unpickled."""

import pickle
from collections.abc import Mapping
from pathlib import Path

import torch
from torch import Tensor

from mrifeat._core.errors import InputError, require
from mrifeat.scans.formats.arrays import Stored, array_source
from mrifeat.scans.formats.numpy import convention
from mrifeat.scans.formats.variables import variables_source
from mrifeat.scans.options import ReadOptions
from mrifeat.scans.source import Array, Source


def _load(path: Path) -> dict[str | None, Tensor]:
    try:
        stored = torch.load(path, "cpu", weights_only=True, mmap=True)
    except (pickle.UnpicklingError, RuntimeError) as error:
        raise InputError("holds no plain tensors, and other objects are never loaded: torch.save a tensor") from error
    items = [(str(name), value) for name, value in stored.items()] if isinstance(stored, Mapping) else [(None, stored)]
    return {name: value for name, value in items if isinstance(value, Tensor)}


def _as_array(tensor: Tensor) -> Array:
    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy(force=True)


def open_source(path: Path, options: ReadOptions) -> Source:
    """Describe a tensor whose axes are as NumPy's."""

    def described(name: str | None, tensor: Tensor) -> Stored:
        shape, is_boolean = tuple(tensor.shape), tensor.dtype == torch.bool
        return Stored(shape, tensor.is_complex(), lambda: _as_array(_load(path)[name]).__getitem__, is_boolean)

    variables = {name: described(name, tensor) for name, tensor in _load(path).items()}
    if None in variables:
        return array_source(variables[None], convention, options)
    require(options.key or not any(str(name).endswith("weight") for name in variables), "holds a network, and no scan")
    return variables_source({str(name): stored for name, stored in variables.items()}, convention, options)
