"""One scan file: its description, and its slices as k-space or complex images."""

import errno
import hashlib
import operator
import traceback
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from mrifeat._core.errors import InputError, require
from mrifeat._core.paths import PathLike, as_path
from mrifeat.images.fourier import center_crop, to_kspace
from mrifeat.images.tissue import from_black
from mrifeat.scans.coils import combine_coils
from mrifeat.scans.formats.readers import main_file, open_source, scans_in, scans_under
from mrifeat.scans.geometry import Reorientation
from mrifeat.scans.options import Domain, ReadOptions
from mrifeat.scans.sampling import UNDERSAMPLED, check_centred, classify_sampling
from mrifeat.scans.source import Array, Source

Slices = int | slice | Iterable[int] | None

_READERS = "mrifeat.scans.formats."
_LIBRARIES = {
    "h5py",
    "nibabel",
    "PIL",
    "tifffile",
    "scipy",
    "numpy",
    "zipfile",
    "gzip",
    "xml",
    "json",
    "ast",
    "tokenize",
    "_compression",
}
_SAMPLING_NOTES = {
    "partial Fourier": "one-sided (partial Fourier) k-space",
    "low resolution": "under half of k-space is filled, so the images are interpolated",
}


class ScanError(InputError):
    """A file that cannot be used, and why."""

    def __init__(self, path: Path, reason: str) -> None:
        super().__init__(path, reason)
        self.path, self.reason = path, reason

    def __str__(self) -> str:
        return f"{self.path} {self.reason}"


def _is_the_files_fault(error: Exception) -> bool:
    """Whether a reader failed on what it read, as against the machine, or a fault in this package."""
    if isinstance(error, OSError):
        return error.errno not in (errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ENOSPC)
    modules = [frame.f_globals["__name__"] for frame, _ in traceback.walk_tb(error.__traceback__)]
    ours = [module for module in modules if module.startswith("mrifeat.")]
    if isinstance(error, MemoryError | ImportError | torch.OutOfMemoryError) or not ours[-1].startswith(_READERS):
        return False
    # Each format's library has error types of its own. Our readers fail on a wrong size, number or name.
    return modules[-1].partition(".")[0] in _LIBRARIES or isinstance(error, ValueError | LookupError)


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Report bad input, and a reader's own failure, as a `ScanError` that names `path`."""
    try:
        yield
    except ScanError:
        raise
    except InputError as error:
        raise ScanError(path, str(error)) from error
    except PermissionError as error:
        raise ScanError(path, "may not be read: check its permissions") from error
    except Exception as error:
        if not _is_the_files_fault(error):
            raise
        raise ScanError(path, f"cannot be read ({' '.join(str(error).split())}): copy or convert it again") from error


@dataclass(frozen=True, kw_only=True)
class Scan:
    """Complex slices of one file.

    Attributes:
        images: complex64 `(slices, H, W)`, at the file's own scale.
        slices: their indices in the file.
        checksums: of each slice as stored, to know it again after its file has moved.
        path: the file.
        subject: the file's patient id, or else its path.
        acquisition: the protocol's name, where the file gives one.
        notes: what a user should know, such as that the data has no phase.
        affine: 4×4, from (the slice's index in the file, row, column) to RAS+ millimetres, or None if the file does
            not say where it lies. The echoes or frames of one place count as one slice.
    """

    images: Tensor
    slices: tuple[int, ...]
    checksums: tuple[str, ...]
    path: Path
    subject: str
    acquisition: str | None
    notes: tuple[str, ...]
    affine: Array | None = None

    def standardised(self) -> Tensor:
        """The images as patches are cut from them: upright as a radiologist sees them, with the background at 0.

        Returns:
            complex64 `(slices, H, W)`, or `(slices, W, H)` if the file has them on their side.
        """
        return Reorientation.upright(self.affine)(from_black(self.images))


@dataclass(frozen=True)
class ScanFile:
    """A scan whose header has been read. Its methods read only the slices asked for.

    Attributes:
        path: the file.
        subject: its patient id, or else its path.
        source: what its format's reader found.
        options: what it was opened with.
    """

    path: Path
    subject: str
    source: Source
    options: ReadOptions

    def __reduce__(self) -> tuple[object, ...]:
        """A data loader's worker reads the header again, since a reader's closures cannot be sent to it."""
        return open_scan, (self.path, self.options), {"subject": self.subject}

    @property
    def acquisition(self) -> str | None:
        """The protocol's name, where the file gives one."""
        return self.source.acquisition

    @property
    def n_slices(self) -> int:
        """How many slices the file holds."""
        return self.source.shape[0]

    @property
    def n_coils(self) -> int:
        """How many receive coils the file holds."""
        return self.source.shape[1]

    @property
    def image_shape(self) -> tuple[int, int]:
        """The height and width of its images."""
        return self.source.crop or self.source.shape[2:]

    @property
    def own_subject(self) -> str:
        """The subject that the file itself gives, whatever a CSV of subjects says."""
        return self.source.subject or str(self.path.resolve())

    def fingerprint(self) -> str | None:
        """Identify the scan by its content, wherever its file lies.

        Returns:
            The checksum of its middle slice, or None if that cannot be read.
        """
        with suppress(ScanError), reading(self.path):
            (middle,) = self.source.read(self.central(1))
            return _checksum(torch.from_numpy(np.array(middle, np.complex64, order="C")))
        return None

    def central(self, count: int) -> range:
        """Find the middle slices.

        Args:
            count: how many.

        Returns:
            Those indices, or all if there are fewer.
        """
        count = min(count, self.n_slices)
        first = (self.n_slices - count) // 2
        return range(first, first + count)

    def kspace(self, slices: Slices = None) -> Iterator[Tensor]:
        """Read each slice's centred k-space, whether undersampled or not.

        Args:
            slices: an index, a `slice` or several indices. By default all.

        Yields:
            complex64 `(coils, rows, columns)`, at the file's scale.
        """
        with reading(self.path):
            for data in self._slices(self._indices(slices)):
                yield data if self.source.domain == "kspace" else to_kspace(data)

    def require_full(self, kspace: Tensor | None = None) -> None:
        """Refuse a file that is declared undersampled, or whose slice `kspace` is.

        Args:
            kspace: one slice `(coils, rows, columns)`.
        """
        if self.source.masked or (kspace is not None and classify_sampling(kspace) == "undersampled"):
            raise ScanError(self.path, UNDERSAMPLED)

    def read(self, slices: Slices = None, *, keep_nan: bool = False) -> Scan:
        """Read coil-combined complex images.

        Args:
            slices: an index, a `slice` or several indices. By default all.
            keep_nan: leave NaN in real images, where by default it becomes background.

        Returns:
            The images, and where they came from.
        """
        self.require_full()
        notes, checksums, has_phase, has_nan = set(self.source.notes), [], False, False
        is_plain = self.source.domain == "image" and self.n_coils == 1 and self.source.crop is None
        with reading(self.path):
            indices = self._indices(slices)
            images = torch.from_numpy(np.empty((len(indices), *self.image_shape), np.complex64))
            for index, image, stored in zip(indices, images, self.source.read(indices), strict=True):
                if is_plain and not np.iscomplexobj(stored):
                    image.numpy()[:] = stored[0]
                    if stored.dtype.kind == "f" and not np.isfinite(stored).all():
                        require(not np.isinf(stored).any(), f"has infinite values in slice {index}: export it again")
                        has_nan = True
                    checksums.append(_checksum(image))
                    continue
                data = _finite(np.require(stored, np.complex64, ["C", "W", "E"]), f"slice {index}")
                checksums.append(_checksum(data))
                if self.source.domain == "kspace":
                    sampling = classify_sampling(data)
                    require(sampling != "undersampled", UNDERSAMPLED)
                    if sampling != "full":
                        notes.add(_SAMPLING_NOTES[sampling])
                    image[:] = combine_coils(data, self.image_shape)
                elif self.n_coils == 1:
                    image[:] = center_crop(data[0], self.image_shape)
                else:
                    image[:] = combine_coils(to_kspace(data), self.image_shape)
                has_phase = has_phase or bool(image.imag.any())
            if self.source.domain == "kspace":
                check_centred(images[len(images) // 2])
        if self.source.not_anatomy:
            notes.add(f"seems to be {self.source.not_anatomy}")
        if has_nan and not keep_nan:
            images.real.nan_to_num_(0)
            notes.add("NaN is read as background")
        if not has_phase:
            notes.add("magnitude only, no phase")
        return Scan(
            images=images,
            slices=indices,
            checksums=tuple(checksums),
            path=self.path,
            subject=self.subject,
            acquisition=self.acquisition,
            notes=tuple(sorted(notes)),
            affine=self.source.affine,
        )

    def target(self) -> Tensor:
        """The magnitude reference: the stored one, or else that of the combined images.

        Returns:
            float32 `(slices, H, W)`, at the file's scale.
        """
        self.require_full()
        if self.source.read_target is None:
            return self.read().images.abs()
        with reading(self.path):
            target = np.ascontiguousarray(self.source.read_target(), np.float32)
            return _finite(target.reshape(-1, *target.shape[-2:]), "its target")

    def _slices(self, indices: Sequence[int]) -> Iterator[Tensor]:
        for index, data in zip(indices, self.source.read(indices), strict=True):
            yield _finite(np.require(data, np.complex64, ["C", "W", "E"]), f"slice {index}")

    def _indices(self, slices: Slices) -> tuple[int, ...]:
        every = range(self.n_slices)
        if slices is None or isinstance(slices, slice):
            chosen = list(every[slices or slice(None)])
        else:
            chosen = [operator.index(index) for index in (slices if isinstance(slices, Iterable) else [slices])]
        valid = chosen and all(-len(every) <= index < len(every) for index in chosen)
        require(valid, f"has slices 0 to {len(every) - 1}, but {slices} was asked for")
        return tuple(every[index] for index in chosen)


def _checksum(data: Tensor) -> str:
    return hashlib.sha256(data.numpy().ravel()[::7].copy().data).hexdigest()[:16]


def _finite(array: Array, what: str) -> Tensor:
    require(np.isfinite(array.view(np.float32)).all(), f"has NaN or infinite values in {what}: export it again")
    return torch.from_numpy(array)


def open_scan(path: PathLike, options: ReadOptions | None = None) -> ScanFile:
    """Read a scan's header. A file that names no subject is its own subject.

    Args:
        path: a scan file, any file of a DICOM series, or a folder with one scan in it.
        options: how to read formats that do not describe themselves.

    Returns:
        The scan, with none of its slices read yet.
    """
    path, options = as_path(path), options or ReadOptions()
    with reading(path):
        path = main_file(path)
        if path.is_dir():
            inside = scans_in(path) or scans_under(path)
            names = ", ".join(file.name for file in inside[:5])
            require(len(inside) == 1, f"is a folder of {len(inside)} scans ({names}): pass one scan's file")
            (path,) = inside
    with reading(path):
        require(path.exists(), "does not exist: check the path")
        source = open_source(path, options)
    return ScanFile(path, source.subject or str(path.resolve()), source, options)


def read_scan(
    path: PathLike,
    slices: Slices = None,
    *,
    domain: Domain | None = None,
    key: str | None = None,
    axes: str | Sequence[str] | None = None,
) -> Scan:
    """Read a fully sampled scan as complex slices, combining its coils with ESPIRiT.

    Args:
        path: a scan file, any file of a DICOM series, or a folder with one scan in it.
        slices: an index, a `slice` or several indices. By default all.
        domain: `"kspace"` or `"image"`, for formats that do not say which they hold.
        key: the variable to read, in a file that holds several.
        axes: the array's axes in order, such as `"rows,columns,coils"`.

    Returns:
        The images, complex64 `(slices, H, W)` at the file's scale, and where they came from.

    Raises:
        ValueError: the file is missing, damaged, ambiguous or undersampled.
    """
    axes = axes if axes is None or isinstance(axes, str) else ",".join(map(str, axes))
    return open_scan(path, ReadOptions(domain=domain, key=key, axes=axes)).read(slices)
