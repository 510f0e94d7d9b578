"""Arrays as scans. Their formats differ only in how they are stored and in their default axes."""

import math
import shlex
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any, NoReturn

import numpy as np
import torch

from mrifeat._core.errors import InputError, require
from mrifeat.images.filters import blur
from mrifeat.images.tissue import tissue_mask
from mrifeat.scans.formats.axes import AXES, implausible, parse_axes, suggest_axes
from mrifeat.scans.formats.volumes import slices_from_partitions
from mrifeat.scans.options import Domain, ReadOptions
from mrifeat.scans.sampling import check_domain, likely_domain
from mrifeat.scans.source import MIN_MATRIX, Array, Source, check_size, frames_note

Indexer = Callable[[tuple[int | slice, ...]], Array]
Convention = Callable[[tuple[int, ...], Domain], Sequence[str] | None]
"""A format's names for the axes of a shape, or None where it has no rule."""

_BLOCK = 32  # slices
_SHADING_SIGMA = 4.0  # pixels
_COIL_SHADING = 0.25  # the least deviation of the log of two coils' ratio
_SAME_DETAIL = 0.8  # the least correlation of their fine structure


@dataclass(frozen=True)
class Stored:
    """An array in a file. `open` gives a function that reads the part at an index."""

    shape: tuple[int, ...]
    is_complex: bool | None
    open: Callable[[], Indexer]
    is_boolean: bool = False

    @property
    def size(self) -> int:
        """How many values it holds."""
        return math.prod(self.shape)

    def __str__(self) -> str:
        return f"{({True: 'complex ', False: 'real ', None: ''})[self.is_complex]}{self.shape}"


def _first_plane(stored: Stored, names: Sequence[str]) -> Array:
    """The middle plane of the first coil, as `(1, rows, columns)`."""
    whole = ("rows", "columns", "complex")
    index = tuple(slice(None) if name in whole else size // 2 for name, size in zip(names, stored.shape, strict=True))
    data = np.asarray(stored.open()(index))
    if "complex" in names:
        real, imaginary = np.moveaxis(data, [name for name in names if name in whole].index("complex"), 0)
        data = real + 1j * imaginary
    return np.array(data, np.complex64, order="C")[None]


def likely_options(stored: Stored, convention: Convention, options: ReadOptions, key: str | None = None) -> str:
    """Every flag that the array probably needs, judged from one of its planes, so that one more try is enough."""
    check_size(stored.shape)
    is_complex = stored.is_complex is not False
    names = suggest_axes(stored.shape, is_complex=is_complex, third="coils")
    if not {"rows", "columns"} <= set(names):
        return "it is no image"
    plane = np.nan_to_num(_first_plane(stored, names))
    domain = options.domain or (likely_domain(torch.from_numpy(plane)) if plane.imag.any() else "image")
    flags: dict[str, str] = {"key": key} if key else {}
    flags |= {"domain": domain} if plane.imag.any() else {}
    usual = convention(stored.shape, domain)
    if usual is None or any(
        (name in ("rows", "columns")) != (habit in ("rows", "columns"))
        for name, habit in zip(names, usual, strict=True)
    ):
        names = suggest_axes(stored.shape, is_complex=is_complex, third="coils" if domain == "kspace" else "slices")
        flags["axes"] = ",".join(filter(None, names))
    if not flags:
        return "check that it is an image"
    on_command_line = " ".join(f"--{name} {shlex.quote(value)}" for name, value in flags.items())
    return f"try {on_command_line} ({', '.join(f'{name}={value!r}' for name, value in flags.items())})"


def _are_coil_images(first: Array, second: Array) -> bool:
    """Whether two complex planes have the same fine structure under different smooth shadings."""
    if not (first.imag.any() and second.imag.any()):
        return False
    levels = torch.from_numpy(np.abs(np.concatenate([first, second]))).double()
    smooth = blur(levels, _SHADING_SIGMA)
    inside = tissue_mask(levels[:1]).logical_and(tissue_mask(levels[1:]))[0]
    if inside.sum() < MIN_MATRIX**2:
        return False
    is_shaded = (smooth[0] / smooth[1])[inside].log().std() > _COIL_SHADING
    return bool(is_shaded and (levels / smooth)[:, inside].corrcoef()[0, 1] > _SAME_DETAIL)


def _interpret(stored: Stored, convention: Convention, options: ReadOptions) -> tuple[Domain, Sequence[str]]:
    named = parse_axes(options.axes, stored.shape) if options.axes else None
    is_real = stored.is_complex is False and "complex" not in (named or ())

    def refuse(problem: str) -> NoReturn:
        advice = likely_options(stored, convention, options)
        raise InputError(f"{problem}: {advice}. --axes (axes=) takes {', '.join(AXES)}")

    domain = options.domain or ("image" if is_real else None)
    if domain is None:
        refuse(f"holds an array {stored}, which could be k-space or images")
    if is_real and domain == "kspace":
        raise InputError(
            f"holds an array {stored}, but k-space is complex: pass --domain image (domain='image'), or name a "
            "'complex' axis in --axes (axes=)"
        )
    names = named or convention(stored.shape, domain)
    if names is None or (is_real and not named and "coils" in names and stored.shape[names.index("coils")] > 1):
        refuse(f"holds {domain} {stored}, whose axes could be slices, coils or a 3D volume")
    if problem := implausible(names, stored.shape):
        refuse(problem)
    require(not (stored.is_complex and "complex" in names), f"is already complex, {stored}: drop that axis name")
    return domain, names


def array_source(
    stored: Stored, convention: Convention, options: ReadOptions, *, has_own_axes: bool = False, **described: Any
) -> Source:
    """Describe a bare array. Echoes become further slices, next to the slice that they belong to.

    Unless the format `has_own_axes`, its convention is only a habit, and is checked against the images.
    """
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
        return (data if domain == "image" else np.array(data, np.complex64, order="C")).reshape(shape)

    def blocks(indexer: Indexer, indices: Sequence[int]) -> Iterator[Array]:
        """Images a few at a time, which is as quick whichever axis they lie across."""
        for _, block in groupby(indices, lambda index: index // _BLOCK):
            wanted = list(block)
            span = slice(min(wanted), max(wanted) + 1)
            data = indexer(tuple(span if name == "slices" else slice(None) if name in inner else 0 for name in names))
            kept = [name for name in names if name in ("slices", "rows", "columns")]
            data = data.transpose([kept.index(name) for name in ("slices", "rows", "columns")])
            if min(map(abs, data.strides[1:])) > abs(data.strides[0]):  # the slices are interleaved in memory
                data = np.array(data, order="K").copy("C")
            yield from (data[None, index - span.start] for index in wanted)

    def planes(indices: Sequence[int]) -> Iterator[Array]:
        indexer = stored.open()
        if domain == "image" and len(inner) == 2 and sizes["slices"] == math.prod(outer.values()) > 1:
            yield from blocks(indexer, indices)
            return
        positions = [np.unravel_index(index, tuple(outer.values())) for index in indices]
        if domain == "image" or outer["partitions"] == 1:
            yield from (plane(indexer, position) for position in positions)  # type: ignore[arg-type]
            return
        done: dict[object, Array] = {}
        for slab, echo in {(slab, echo) for slab, _, echo in positions}:
            block = [position for position in positions if (position[0], position[2]) == (slab, echo)]
            partitions = (plane(indexer, (int(slab), k, int(echo))) for k in range(outer["partitions"]))
            slices = slices_from_partitions(partitions, outer["partitions"], [int(p[1]) for p in block], shape)
            done.update(zip(block, slices, strict=True))
        yield from (done[position] for position in positions)

    def read(indices: Sequence[int]) -> Iterator[Array]:
        if not (has_own_axes or options.axes) and domain == "image" and len(stored.shape) == 3 and sizes["slices"] > 2:
            as_coils = ",".join(names).replace("slices", "coils")
            require(
                stored.is_complex is False or not _are_coil_images(*planes([0, sizes["slices"] // 2])),
                f"holds images {stored} of one anatomy under different shadings: pass --axes {as_coils} "
                f"(axes={as_coils!r}) if they are coils, or name the axis slices",
            )
        for number, data in enumerate(planes(indices)):
            if (
                number in (0, len(indices) // 2)
                and np.iscomplexobj(data)
                and data.imag.any()
                and np.isfinite(data).all()
            ):
                check_domain(torch.from_numpy(np.array(data, np.complex64)), domain)
            yield data

    described["notes"] = (*described.get("notes", ()), *frames_note(outer["echoes"]))
    described |= {"not_anatomy": "a mask"} if stored.is_boolean else {}
    described |= {"n_frames": outer["echoes"], "axes": tuple(names)}
    return Source(read=read, shape=(math.prod(outer.values()), *shape), domain=domain, **described)
