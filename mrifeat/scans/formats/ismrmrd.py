"""ISMRMRD raw data: Cartesian 2D multi-slice and 3D.

Readouts are picked from the table by their headers and read in bulk, a slice or a partition at a time.
"""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import h5py
import numpy as np

from mrifeat._core.errors import require
from mrifeat.scans.formats.hdf5 import check_dataset, open_hdf5, raw_sets
from mrifeat.scans.formats.header import IS_EPI, Header, depths
from mrifeat.scans.formats.ismrmrd_grid import Axis, axes_of, lines_of, signs_of, within_limits
from mrifeat.scans.formats.volumes import slices_from_partitions
from mrifeat.scans.options import ReadOptions
from mrifeat.scans.source import Array, Source, check_size

with warnings.catch_warnings(record=True):  # importing it turns on every warning in the process, and then gives four
    import ismrmrd

_NOT_IMAGING = (
    ismrmrd.ACQ_IS_NOISE_MEASUREMENT,
    ismrmrd.ACQ_IS_NAVIGATION_DATA,
    ismrmrd.ACQ_IS_PHASECORR_DATA,
    ismrmrd.ACQ_IS_HPFEEDBACK_DATA,
    ismrmrd.ACQ_IS_DUMMYSCAN_DATA,
    ismrmrd.ACQ_IS_RTFEEDBACK_DATA,
    ismrmrd.ACQ_IS_SURFACECOILCORRECTIONSCAN_DATA,
    ismrmrd.ACQ_IS_PHASE_STABILIZATION_REFERENCE,
    ismrmrd.ACQ_IS_PHASE_STABILIZATION,
)
_FRAME_COUNTERS = ("contrast", "phase", "repetition", "set")
_BLOCK = 256
_MAX_ZERO_FILL = 256  # grid points for each stored sample; 3D acceleration with interpolation stays well below


def _flagged(heads: Array, *flags: int) -> Array:
    return np.asarray(heads["flags"] & np.uint64(sum(1 << (flag - 1) for flag in flags)) != 0)


@dataclass
class _Readouts:
    """The table of one file. `columns` places each row of it on the grid, and `signs` multiplies it."""

    path: Path
    table: str
    heads: Array
    shape: tuple[int, int, int]
    readout: Axis
    columns: Array
    signs: Array

    def _samples(self, rows: Array) -> Iterator[tuple[int, Array]]:
        with open_hdf5(self.path) as file:
            for start in range(0, len(rows), _BLOCK):
                block = rows[start : start + _BLOCK]
                for row, data in zip(block, file[self.table][block]["data"], strict=True):
                    head = self.heads[row]
                    yield row, data.view(np.complex64).reshape(head["active_channels"], head["number_of_samples"])

    @cached_property
    def whitening(self) -> Array | None:
        """The matrix that decorrelates the coils' noise, scaled to keep its mean power."""
        noisy = _flagged(self.heads, ismrmrd.ACQ_IS_NOISE_MEASUREMENT) & (
            self.heads["active_channels"] == self.shape[0]
        )
        if not noisy.any():
            return None
        noise = np.concatenate([data for _, data in self._samples(np.flatnonzero(noisy))], 1).astype(np.complex128)
        power, vectors = np.linalg.eigh(noise @ noise.conj().T)
        if power[-1] == 0:
            return None
        live = power > 1e-6 * power[-1]  # a dead coil has no noise to divide by
        gains = np.sqrt(power[live].mean() / power[live])
        return np.asarray((vectors[:, live] * gains) @ vectors[:, live].conj().T, np.complex64)

    def _offsets(self, head: Array) -> tuple[slice, Array]:
        """A readout's samples to keep, and how far each lies from the centre of k-space."""
        n_samples = int(head["number_of_samples"])
        kept = slice(int(head["discard_pre"]), n_samples - int(head["discard_post"]))
        is_reversed = bool(_flagged(head, ismrmrd.ACQ_IS_REVERSE))
        # The centre is an index into the samples as they are stored, reversed or not. 0 means that it is not set.
        centre = int(head["center_sample"]) or (n_samples - is_reversed) // 2
        offsets = np.arange(n_samples)[kept] - centre
        length = max(self.readout.encoded, self.readout.grid)
        require(len(offsets) <= length, f"has readouts of {len(offsets)} samples for a matrix of {length}")
        return kept, -offsets if is_reversed else offsets

    def plane(self, rows: Array) -> Array:
        """The k-space `(coils, rows, columns)` of these readouts, with repeats averaged."""
        n_coils, length, n_columns = self.shape
        total = np.zeros((n_columns, length + 1, n_coils), np.complex64)  # the last sample takes those that are dropped
        count = np.zeros((n_columns, length + 1, 1), np.float32)
        for row, data in self._samples(rows):
            kept, offsets = self._offsets(self.heads[row])
            place = self.columns[row], self.readout.positions(offsets)
            total[place] += data[:, kept].T if self.signs[row] > 0 else -data[:, kept].T
            count[place] += 1
        mean = total[:, :-1] / np.maximum(count[:, :-1], 1)
        return (mean if self.whitening is None else mean @ self.whitening.T).transpose(2, 1, 0)


def _group(file: h5py.File, key: str | None) -> h5py.Group:
    names = list(raw_sets(file))
    require(names, "is ISMRMRD with no raw data: pass the file of acquisitions")
    require(key in names or len(names) == 1, f"holds the data sets {', '.join(names)}: choose one with --key (key=)")
    return file[key if key in names else names[0]]


def _keys(counters: Array, *names: str) -> Array:
    """What tells one image from another, and then the named counters. Siemens has five more counters than ISMRMRD."""
    image = [counters[name] for name in ("slice", *_FRAME_COUNTERS)]
    return np.column_stack([*image, counters["user"][:, :5], *(counters[name] for name in names)])


def _imaging_rows(header: Header, heads: Array, axes: list[Axis]) -> Array:
    """The readouts of the images. Calibration lines count only where no imaging line was acquired."""
    usable = ~_flagged(heads, *_NOT_IMAGING) & (heads["encoding_space_ref"] == 0)
    usable &= within_limits(header, heads["idx"], axes)
    calibration = _flagged(heads, ismrmrd.ACQ_IS_PARALLEL_CALIBRATION)
    calibration &= ~_flagged(heads, ismrmrd.ACQ_IS_PARALLEL_CALIBRATION_AND_IMAGING)
    imaging = usable & ~calibration
    require(imaging.any(), "holds no imaging readouts, only noise or calibration: pass the scan itself")
    if (usable & calibration).any():
        steps = "kspace_encode_step_1", "kspace_encode_step_2"
        image, line = (
            np.unique(_keys(heads["idx"], *counters), axis=0, return_inverse=True)[1].ravel()
            for counters in ((), steps)
        )
        imaging |= usable & np.isin(image, image[imaging]) & ~np.isin(line, line[imaging])
    return np.flatnonzero(imaging)


def _slice_order(heads: Array) -> dict[int, tuple[float, int]]:
    """A key that sorts slice numbers by position. Siemens numbers them in the order of time, which interleaves them."""
    numbers, first_rows = np.unique(heads["idx"]["slice"], return_index=True)
    return {int(n): (float(depth), int(n)) for n, depth in zip(numbers, depths(heads[first_rows]), strict=True)}


def _read_table(path: Path, key: str | None) -> tuple[Header, list[Axis], str, Array]:
    """The header, its axes, and the name and the readouts' headers of the table."""
    with open_hdf5(path) as file:
        group = _group(file, key)
        header = Header(group["xml"][()])
        header.require_cartesian()
        axes = axes_of(header)
        check_size(tuple(axis.grid for axis in axes))
        table = group["data"]
        check_dataset(table)
        # Asking for the one field would make HDF5 leak the samples that it reads anyway.
        heads = np.concatenate([table[start : start + _BLOCK]["head"].copy() for start in range(0, len(table), _BLOCK)])
        return header, axes, table.name, heads


def open_source(path: Path, options: ReadOptions) -> Source:
    """Describe raw data. Contrasts, phases, repetitions and sets become further slices, and are never mixed."""
    header, axes, table, heads = _read_table(path, options.key)
    readout, phase, partition = axes

    # 1. Place each imaging readout on the grid, less those that resampling drops.
    imaging = _imaging_rows(header, heads, axes)
    columns, partitions = np.zeros((2, len(heads)), np.int64)
    columns[imaging] = lines_of(header, heads["idx"][imaging], 1, phase)
    partitions[imaging] = lines_of(header, heads["idx"][imaging], 2, partition)
    imaging = imaging[(columns[imaging] >= 0) & (partitions[imaging] >= 0)]
    shape = int(heads["active_channels"][imaging[0]]), readout.grid, phase.grid
    readouts = _Readouts(path, table, heads, shape, readout, columns, signs_of(header, heads["idx"]))

    # 2. Group the readouts into 2D images or 3D volumes.
    volumes, volume_of = np.unique(_keys(heads["idx"][imaging]), axis=0, return_inverse=True)
    volume_of, is_reversed = volume_of.ravel(), _flagged(heads[imaging], ismrmrd.ACQ_IS_REVERSE)
    require(not np.intersect1d(volume_of[is_reversed], volume_of[~is_reversed]).size, IS_EPI)
    claimed = len(volumes) * readout.grid * phase.grid * partition.grid
    stored = int(heads["number_of_samples"][imaging].sum(dtype=np.int64))
    require(
        claimed <= _MAX_ZERO_FILL * stored, f"claims {claimed:,} samples a coil and holds {stored:,}: check its header"
    )

    # 3. Order the slices in space, with each one's frames together.
    order, first = _slice_order(heads[imaging]), (partition.grid - partition.kept) // 2
    slices = sorted(
        ((volume, first + z) for volume in range(len(volumes)) for z in range(partition.kept)),
        key=lambda item: (order[volumes[item[0], 0]], item[1]),
    )

    def read(indices: Sequence[int]) -> Iterator[Array]:
        wanted = [slices[index] for index in indices]
        done: dict[tuple[int, int], Array] = {}
        for volume, z in wanted:
            rows = imaging[volume_of == volume]
            if partition.grid == 1:
                yield readouts.plane(rows)
                continue
            if (volume, z) not in done:
                in_volume = [item for item in wanted if item[0] == volume]
                planes = (readouts.plane(rows[partitions[rows] == k]) for k in range(partition.grid))
                transformed = slices_from_partitions(planes, partition.grid, [z for _, z in in_volume], shape)
                done.update(zip(in_volume, transformed, strict=True))
            yield done[volume, z]

    n_frames = len(np.unique(volumes[:, 1:], axis=0))
    notes = [f"{n_frames} contrasts or frames, read as further slices"] * (n_frames > 1)
    notes += ["no patient id, so each file counts as a subject"] * (header.subject() is None)
    return Source(
        read=read,
        shape=(len(slices), *shape),
        domain="kspace",
        crop=(readout.kept, phase.kept),
        n_lines=min(phase.encoded, phase.grid),
        subject=header.subject(),
        acquisition=header.text("measurementInformation/protocolName"),
        pixel_size=header.pixel_size(),
        notes=tuple(notes),
    )
