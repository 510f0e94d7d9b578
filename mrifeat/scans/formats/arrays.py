"""Bare arrays as scans. BART, MATLAB, NumPy and NIfTI differ only in how they are stored and in their default axes."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from mrifeat._core.errors import InputError, require
from mrifeat.scans.formats.axes import AXES, check_axes, parse_axes, suggest_axes
from mrifeat.scans.formats.volumes import slices_from_partitions
from mrifeat.scans.options import Domain, ReadOptions
from mrifeat.scans.sampling import check_domain
from mrifeat.scans.source import MIN_MATRIX, Array, Source, check_size

Indexer = Callable[[tuple[int | slice, ...]], Array]
Convention = Callable[[tuple[int, ...], Domain], Sequence[str] | None]
"""A format's names for the axes of a shape, or None where it has no rule."""


@dataclass(frozen=True)
class Stored:
    """An array in a file. `open` gives a function that reads the part at an index."""

    shape: tuple[int, ...]
    is_complex: bool | None
    open: Callable[[], Indexer]

    def __str__(self) -> str:
        return f"{({True: 'complex ', False: 'real ', None: ''})[self.is_complex]}{self.shape}"


def choose_variable(variables: Mapping[str, Stored], key: str | None) -> Stored:
    """The variable named `key`, or the only one large enough to be a scan."""
    listing = ", ".join(f"{name} {stored}" for name, stored in variables.items()) or "no numeric array"
    if key is not None:
        require(key in variables, f"has no array named {key!r}; it holds {listing}: correct --key (key=)")
        return variables[key]
    large = [stored for stored in variables.values() if sum(size >= MIN_MATRIX for size in stored.shape) >= 2]
    require(large, f"holds no image-sized array, only {listing}")
    require(len(large) == 1, f"holds {listing}: choose one with --key (key=)")
    return large[0]


def _interpret(stored: Stored, convention: Convention, options: ReadOptions) -> tuple[Domain, Sequence[str]]:
    named = parse_axes(options.axes, stored.shape) if options.axes else None
    is_real = stored.is_complex is False and "complex" not in (named or ())
    advice = (
        f"name its axes in order with --axes (axes=), from {', '.join(AXES)}; "
        f"for example --axes {suggest_axes(stored.shape)}"
    )
    domain = options.domain or ("image" if is_real else None)
    if domain is None:
        raise InputError(f"holds an array {stored}: add --domain kspace or --domain image (domain=)")
    require(
        not (is_real and domain == "kspace"),
        f"holds an array {stored}, but k-space is complex: pass --domain image (domain='image'), or name a "
        "'complex' axis in --axes (axes=)",
    )
    names = named or convention(stored.shape, domain)
    if names is None or (is_real and not named and "coils" in names and stored.shape[names.index("coils")] > 1):
        raise InputError(f"holds {domain} {stored}, whose axes could be slices, coils or a 3D volume: {advice}")
    check_axes(names, stored.shape, advice)
    require(not (stored.is_complex and "complex" in names), f"is already complex, {stored}: drop that axis name")
    return domain, names


def array_source(stored: Stored, convention: Convention, options: ReadOptions, **described: Any) -> Source:
    """Describe a bare array. Echoes become further slices, next to the slice that they belong to."""
    check_size(stored.shape)
    domain, names = _interpret(stored, convention, options)
    sizes = dict.fromkeys(AXES, 1) | dict(zip(names, stored.shape, strict=True))
    shape = sizes["coils"], sizes["rows"], sizes["columns"]
    outer = {name: sizes[name] for name in ("slices", "partitions", "echoes")}
    inner = [name for name in names if name in ("complex", "coils", "rows", "columns")]
    order = [inner.index(name) for name in ("complex", "coils", "rows", "columns") if name in inner]

    def plane(indexer: Indexer, position: Sequence[int]) -> Array:
        at = dict(zip(outer, map(int, position), strict=True))
        data = indexer(tuple(slice(None) if name in inner else at.get(name, 0) for name in names)).transpose(order)
        if "complex" in names:
            data = data[0] + 1j * data[1]
        require(
            domain == "image" or np.iscomplexobj(data),
            "holds real numbers, but k-space is complex: check --domain (domain=)",
        )
        return np.array(data, np.complex64, order="C").reshape(shape)

    def planes(indices: Sequence[int]) -> Iterator[Array]:
        indexer = stored.open()
        positions = [np.unravel_index(index, tuple(outer.values())) for index in indices]
        if domain == "image" or outer["partitions"] == 1:
            yield from (plane(indexer, position) for position in positions)  # type: ignore[arg-type]
            return
        done: dict[object, Array] = {}
        for slab, echo in {(slab, echo) for slab, _, echo in positions}:
            own = [position for position in positions if (position[0], position[2]) == (slab, echo)]
            partitions = (plane(indexer, (int(slab), k, int(echo))) for k in range(outer["partitions"]))
            slices = slices_from_partitions(partitions, outer["partitions"], [int(p[1]) for p in own], shape)
            done.update(zip(own, slices, strict=True))
        yield from (done[position] for position in positions)

    def read(indices: Sequence[int]) -> Iterator[Array]:
        for number, data in enumerate(planes(indices)):
            if number in (0, len(indices) // 2) and data.imag.any():
                check_domain(torch.from_numpy(data), domain)
            yield data

    notes = (f"{outer['echoes']} echoes or frames, read as further slices",) if outer["echoes"] > 1 else ()
    return Source(read=read, shape=(math.prod(outer.values()), *shape), domain=domain, notes=notes, **described)
