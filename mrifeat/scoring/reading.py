"""Reading the images that are judged, from files or from arrays, and aligning them by their geometry."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from mrifeat._core.errors import InputError, require
from mrifeat._core.kinds import SCAN_FORMATS, suffix_of
from mrifeat.images.metrics import as_volume
from mrifeat.images.tissue import has_phase
from mrifeat.scans.formats.fastmri import dataset_names, read_images
from mrifeat.scans.geometry import has_position, on_grid
from mrifeat.scans.options import ReadOptions
from mrifeat.scans.scan import ScanFile, open_scan, reading
from mrifeat.scans.source import Array

Given = Path | Tensor
"""A volume's file, or the volume itself."""

AS_IS = "--as-is (as_is=True) scores it as it is stored"
_TARGETS = ("reconstruction_esc", "reconstruction_rss", "reconstruction")
_RAW = {"kspace", "mask", "ismrmrd_header", *_TARGETS}


class Stack(NamedTuple):
    """Images `(slices, H, W)` in single precision, real if they have no phase, and the scan that they are, if any."""

    images: Tensor
    subject: str | None = None
    file: ScanFile | None = None

    @property
    def affine(self) -> Array | None:
        """As a `Scan`'s."""
        return self.file.source.affine if self.file else None

    @property
    def n_frames(self) -> int:
        """How many images each place has."""
        return self.file.source.n_frames if self.file else 1


def _stack(images: Tensor, subject: str | None = None, file: ScanFile | None = None) -> Stack:
    return Stack(images.to(torch.complex64) if has_phase(images) else images.real.float().contiguous(), subject, file)


def _dataset(path: Path, options: ReadOptions, defaults: tuple[str, ...]) -> Stack | None:
    """The HDF5 dataset that the user names, or else the first of `defaults` that the file has."""
    names = dataset_names(path)
    if not names or options.key == "kspace":
        return None
    require(options.key in (None, *names), f"has no dataset named {options.key!r}, only {', '.join(names[:20])}")
    name = options.key or next((name for name in defaults if name in names), None)
    if name is None or options.axes:
        return None
    volume, subject = read_images(path, name)
    return _stack(as_volume(volume), subject)


def _scan(path: Path, options: ReadOptions, like: ScanFile | None) -> Stack:
    file = open_scan(path, options)
    # With no geometry of its own, a file of its target's format has its target's axes.
    is_same_format = like and SCAN_FORMATS.get(suffix_of(like.path)) == SCAN_FORMATS.get(suffix_of(path))
    if like and is_same_format and file.source.affine is None and like.source.affine is not None and not options.axes:
        axes = like.source.axes[: len(file.source.axes)]
        file = file if axes == file.source.axes else open_scan(path, replace(options, axes=",".join(axes)))
    return _stack(file.read(keep_nan=True).images, file.subject, file)


def read_prediction(given: Given, options: ReadOptions, like: ScanFile | None = None) -> Stack:
    """A reconstruction: fastMRI's `reconstruction`, or any scan's images. `like` is its target."""
    if isinstance(given, Tensor):
        return _stack(given)
    with reading(given):
        if stored := _dataset(given, options, ("reconstruction",)):
            return stored
        others = ", ".join(sorted(set(dataset_names(given)) - _RAW)[:20])
        need = "name it with --prediction-key (prediction_key=, in prediction_options)"
        require(options.key or not others, f"has no 'reconstruction' dataset, but has {others}: {need}")
        key = options.key or ("reconstruction" if options.axes and "reconstruction" in dataset_names(given) else None)
        return _scan(given, replace(options, domain="image", key=key), like)


def open_target(given: Given, options: ReadOptions) -> Stack | ScanFile:
    """A target's images, or its scan if they are yet to be read."""
    if isinstance(given, Tensor):
        return _stack(given)
    with reading(given):
        return _dataset(given, options, () if "kspace" in dataset_names(given) else _TARGETS) or open_scan(
            given, options
        )


def read_target(target: Stack | ScanFile, *, with_phase: bool) -> Stack:
    """The complex images `with_phase`, where there are any, and otherwise the magnitudes that the file stores."""
    if isinstance(target, Stack):
        return target
    stored = target.source.read_target and not with_phase
    return _stack(target.target() if stored else target.read(keep_nan=True).images, target.subject, target)


def aligned(stack: Stack, target: Stack, *, is_mask: bool = False) -> Tensor | None:
    """`stack` in its target's voxel order, or None if their headers do not both say where they lie."""
    if stack.affine is None or target.affine is None:
        return None
    by_place = stack.images.unflatten(0, (-1, stack.n_frames)).movedim(1, -1)
    shape = (len(target.images) // target.n_frames, *target.images.shape[1:])
    try:
        moved = on_grid(by_place, stack.affine, target.affine, shape, pad=is_mask)
    except InputError as error:
        if not (has_position(stack.affine) and has_position(target.affine)) and by_place.shape[:3] == shape:
            return None
        raise InputError(f"{error}, by its affine and its target's: resample it, or {AS_IS}") from error
    return moved.expand(*shape, target.n_frames if stack.n_frames == 1 else -1).movedim(-1, 1).flatten(0, 1)


def is_crosswise(stack: Stack, target: Stack) -> bool:
    """Whether `stack` is NIfTI and its target is not: NIfTI's first axis is the last of DICOM's and of ITK's."""
    formats = [side.file and SCAN_FORMATS.get(suffix_of(side.file.path)) for side in (stack, target)]
    return formats[0] == "nifti" != formats[1] and target.affine is not None


def read_map(given: Given, target: Stack, *, as_is: bool = False) -> Tensor:
    """A mask's or a label map's values, in the shape and the voxel order of its target."""
    with reading(given if isinstance(given, Path) else Path("the mask")):
        options = ReadOptions(key="mask" if isinstance(given, Path) and "mask" in dataset_names(given) else None)
        stack = read_prediction(given, options, target.file)
        values = None if as_is else aligned(stack, target, is_mask=True)
        is_ambiguous = values is None and is_crosswise(stack, target) and not as_is
        require(not is_ambiguous, f"has no geometry, and its target has: save it with its affine, or {AS_IS}")
        values, shape = stack.images if values is None else values, target.images.shape
        fits = len(values) in (1, len(target.images)) and values.shape[1:] == shape[1:]
        require(fits, f"has shape {tuple(values.shape)}, but its target has {tuple(shape)}: make it again")
        return values.real.nan_to_num().expand(shape)
