"""The layouts in which hosts pass images and masks, converted once to a batch of slices."""

from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from mrifeat._core.devices import sent
from mrifeat._core.errors import InputError, require

Layout = Literal["channels", "real"] | None
Image = Tensor | np.ndarray[Any, Any]

MIN_SIZE = 32
_MANY_IMAGES = 128  # a bare stack with fewer is taken for a batch, whatever its shape


class Pair(NamedTuple):
    """A prediction and its detached target as slices `(N, C, H, W)`: two channels if complex, one if real.

    Attributes:
        mask: weights from 0 to 1, `(N, 1, H, W)`, or None.
        leading: the axes that N stands for.
        spatial_dims: 3 if the last of those runs across the slices of volumes.
        slices_last: the caller's volumes had their slices on the last axis.
        complex_axis: where the caller's tensors, or a real view of them, hold real and imaginary parts.
    """

    prediction: Tensor
    target: Tensor
    mask: Tensor | None
    leading: tuple[int, ...]
    spatial_dims: int
    slices_last: bool
    complex_axis: int | None

    @property
    def items(self) -> tuple[int, ...]:
        """The axes along which there is a value for each image or volume."""
        return self.leading[:-1] if self.spatial_dims == 3 else self.leading

    @property
    def n_slices(self) -> int:
        """How many consecutive slices are of one scan: those of a volume, or along a second leading axis."""
        return self.leading[-1] if self.spatial_dims == 3 or len(self.leading) > 1 else 1

    def as_given(self, maps: Tensor) -> Tensor:
        """Maps `(N, 1, H, W)` with the caller's axes."""
        maps = maps.reshape(*self.leading, *maps.shape[-2:])
        return maps.movedim(-3, -1) if self.slices_last else maps

    def images_as_given(self, images: Tensor) -> Tensor:
        """Slices `(N, C, H, W)` with the caller's axes."""
        parts = [self.as_given(part) for part in images.split(1, 1)]
        return parts[0] if self.complex_axis is None else torch.stack(parts, self.complex_axis)


def as_tensor(value: Image | float) -> Tensor:
    """A tensor as it is, or a copy of an array of any byte order, strides or width."""
    if isinstance(value, Tensor):
        return value
    array = np.asarray(value)
    require(array.dtype.kind in "biufc", f"got an array of {array.dtype}: pass numbers")
    single = np.can_cast(array.dtype, np.complex64) or array.dtype.kind in "iu"
    kinds = (np.complex64, np.complex128) if array.dtype.kind == "c" else (np.float32, np.float64)
    return torch.from_numpy(np.array(array, kinds[not single], order="C"))


def describe(image: Tensor) -> str:
    """Its type and shape, for a message."""
    return f"{str(image.dtype).removeprefix('torch.')} {tuple(image.shape)}"


def _complex_axis(image: Tensor, layout: Layout, spatial_dims: int) -> int | None:
    """The axis of a real tensor that holds real and imaginary parts, if any does."""
    if layout == "real":
        return None
    # Axis 1 of a batch, or the axis before the image's own.
    before_image = image.ndim - spatial_dims - 1
    candidates = sorted({axis for axis in (min(1, before_image), before_image) if axis >= 0 and image.shape[axis] == 2})
    if layout == "channels":
        if not candidates:
            raise InputError(f"got {describe(image)} with layout='channels': expected (B, 2, ...)")
        if len(candidates) > 1:
            raise InputError(
                f"got {describe(image)} with layout='channels', where axis {candidates[0]} or {candidates[1]} could "
                "be real and imaginary: pass complex tensors, as from torch.complex(*x.unbind(axis))"
            )
        return candidates[0]
    if image.ndim > spatial_dims and image.shape[-1] == 2:
        if spatial_dims == 2 or image.ndim > 5:
            return image.ndim - 1
        if image.ndim < 5 or image.shape[1] != 1:
            raise InputError(
                f"got {describe(image)}: pass torch.view_as_complex of it if the last axis is real and imaginary, "
                "or layout='real' if it holds two slices"
            )
    if image.ndim > spatial_dims + 1 and candidates:
        raise InputError(
            f"got {describe(image)}: pass layout='channels' if axis {candidates[0]} is real and imaginary, "
            "or layout='real' if it holds two real images"
        )
    return None


def _channels_last(image: Tensor, axis: int | None) -> Tensor:
    """`(..., C)`."""
    if image.is_complex():
        return torch.view_as_real(image.resolve_conj())
    return image.unsqueeze(-1) if axis is None else image.movedim(axis, -1)


def check_match(prediction: Tensor, target: Tensor, spatial_dims: int) -> None:
    """Refuse images of other shapes or kinds, or in the wrong order."""
    if target.requires_grad and not prediction.requires_grad and torch.is_grad_enabled():
        raise InputError(
            "only the second image needs a gradient, so this would train nothing: pass (prediction, target) in that "
            "order, or detach the target"
        )
    one_is_complex = prediction.is_complex() != target.is_complex()
    if one_is_complex or prediction.shape != target.shape or prediction.ndim < spatial_dims:
        if one_is_complex or (prediction.shape[-1:] == (2,)) != (target.shape[-1:] == (2,)):
            remedy = "pass both as complex in one layout, or take the magnitude (abs) of the complex one"
        else:
            axes = "D, H, W" if spatial_dims == 3 else "H, W"
            remedy = f"pass images (..., {axes}) of the same shape, cropping or squeezing one to match"
        raise InputError(f"got a prediction of {describe(prediction)} and a target of {describe(target)}: {remedy}")


def _has_slices_last(shape: tuple[int, ...], spatial_dims: int) -> bool:
    """Whether the last axis plainly runs across slices. For a volume a wrong guess is harmless, as all planes count."""
    if len(shape) < 3:
        return False
    first, second, last = shape[-3:]
    if spatial_dims == 3:
        return last < min(first, second) or first == second != last
    if min(first, second) < (MIN_SIZE if len(shape) > 3 or last < MIN_SIZE else _MANY_IMAGES):
        return False
    return last < MIN_SIZE or first == second > last or 2 * last <= min(first, second)


def as_mask(mask: Image, shape: tuple[int, ...], axis: int | None, like: Tensor) -> Tensor:
    """Weights of the images' own `shape`."""
    weights = as_tensor(mask).detach()
    if axis is not None and weights.ndim == len(shape) + 1:  # it has the axis of real and imaginary parts too
        weights = weights.select(axis, 0)
    sizes = list(weights.shape)
    fits = len(sizes) <= len(shape) and all(
        length in (1, size) for length, size in zip(sizes[::-1], shape[::-1], strict=False)
    )
    # (B, H, W) beside (B, 1, H, W) can only mean one for each image.
    same_images = [size for size in sizes if size != 1] == [size for size in shape if size != 1]
    if weights.is_complex() or not (fits or same_images):
        raise InputError(f"got a mask of {describe(weights)}: pass booleans or weights that broadcast to {shape}")
    return sent(weights if fits else weights.reshape(shape), like.device).to(like.dtype).clamp(0, 1).expand(shape)


def as_pair(prediction: Image, target: Image, mask: Image | None, layout: Layout, spatial_dims: int) -> Pair:
    """Check that the images match, and convert them to float32 slices (float64 if the prediction is)."""
    prediction, target = as_tensor(prediction), as_tensor(target)
    check_match(prediction, target, spatial_dims)
    axis = None if prediction.is_complex() else _complex_axis(prediction, layout, spatial_dims)
    first, second = _channels_last(prediction, axis), _channels_last(target.detach(), axis)
    first = first.to(torch.float64 if first.dtype == torch.float64 else torch.float32)
    shape = tuple(first.shape[:-1])
    slices_last = _has_slices_last(shape, spatial_dims)
    if slices_last and spatial_dims == 2:
        raise InputError(
            f"got {describe(prediction)}, which looks like a volume with its slices on the last axis: use "
            "spatial_dims=3 or move that axis before H and W. If these are separate images, pass (B, 1, H, W)"
        )

    *leading, height, width = (*shape[:-3], shape[-1], *shape[-3:-1]) if slices_last else shape
    if min(height, width) < MIN_SIZE or first.numel() == 0:
        raise InputError(f"got {describe(prediction)}: pass at least one image of at least {MIN_SIZE}×{MIN_SIZE}")

    def as_slices(images: Tensor) -> Tensor:
        images = images.movedim(-2, -4) if slices_last else images
        return images.movedim(-1, -3).reshape(-1, images.shape[-1], height, width)

    second, weights = second.to(first), None
    if mask is not None:
        weights = as_mask(mask, shape, axis, first)[..., None]
        second, weights = second.where(second.isfinite() | (weights > 0), 0), as_slices(weights)
    complex_axis = -1 if prediction.is_complex() else axis
    return Pair(as_slices(first), as_slices(second), weights, tuple(leading), spatial_dims, slices_last, complex_axis)
