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
from mrifeat.scans.formats.hdf5 import check_dataset, open_hdf5, text
from mrifeat.scans.formats.header import Header
from mrifeat.scans.formats.volumes import slices_from_partitions
from mrifeat.scans.options import ReadOptions
from mrifeat.scans.source import Array, Source, check_size

with warnings.catch_warnings():  # importing it turns on every warning in the process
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


def _grid(header: Header) -> tuple[list[int], list[int]]:
    """The k-space grid, zero-filled to the reconstruction's pixel size, and the image to crop from it."""
    encoded = header.matrix("encodedSpace")
    require(encoded, "has no encodedSpace matrix in its header: convert it again")
    assert encoded
    recon = header.matrix("reconSpace") or encoded
    grid = []
    for axis, stored, kept in zip("xyz", encoded, recon, strict=True):
        wide, narrow = (header.number(f"encoding/{s}Space/fieldOfView_mm/{axis}") for s in ("encoded", "recon"))
        grid.append(max(stored, round(kept * wide / narrow)) if wide and narrow and stored > 1 else stored)
    return grid, [min(pair) for pair in zip(grid, recon, strict=True)]


def _lines(steps: Array, size: int, centre: float | None) -> Array:
    """Grid positions of encoding steps, with the header's centre step in the middle."""
    steps = steps.astype(np.int64)
    shifted = steps + (0 if centre is None else size // 2 - int(centre))
    lines = shifted if shifted.min() >= 0 and shifted.max() < size else steps
    require(lines.max() < size, f"has encoding step {lines.max()}, outside its matrix of {size}: convert it again")
    return lines


@dataclass
class _Readouts:
    """The table of one file. `columns` and `partitions` place each row of it on the grid."""

    path: Path
    table: str
    heads: Array
    shape: tuple[int, int, int]
    columns: Array
    partitions: Array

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

    def plane(self, rows: Array) -> Array:
        """The k-space `(coils, rows, columns)` of these readouts, with repeats averaged."""
        n_coils, length, n_columns = self.shape
        total = np.zeros((n_columns, n_coils, length), np.complex64)
        count = np.zeros((n_columns, 1, length), np.float32)
        for row, data in self._samples(rows):
            head, n_samples = self.heads[row], data.shape[1]
            first, last = int(head["discard_pre"]), n_samples - int(head["discard_post"])
            centre = int(head["center_sample"]) or n_samples // 2
            if _flagged(head, ismrmrd.ACQ_IS_REVERSE):
                data, first, last = data[:, ::-1], n_samples - last, n_samples - first
            require(last - first <= length, f"has readouts of {last - first} samples for a matrix of {length}")
            start = min(max(length // 2 - centre + first, 0), length - (last - first))
            total[self.columns[row], :, start : start + last - first] += data[:, first:last]
            count[self.columns[row], :, start : start + last - first] += 1
        total /= np.maximum(count, 1)
        return (total if self.whitening is None else self.whitening @ total).transpose(1, 2, 0)


def _group(file: h5py.File, key: str | None) -> h5py.Group:
    names = [name for name, item in file.items() if isinstance(item, h5py.Group) and {"xml", "data"} <= set(item)]
    require(names, "is ISMRMRD with no raw data: pass the file of acquisitions")
    require(key in names or len(names) == 1, f"holds the data sets {', '.join(names)}: choose one with --key (key=)")
    return file[key if key in names else names[0]]


def open_source(path: Path, options: ReadOptions) -> Source:
    """Describe raw data. Contrasts, phases, repetitions and sets become further slices, and are never mixed."""
    with open_hdf5(path) as file:
        group = _group(file, options.key)
        header = Header(text(group["xml"][()]))
        header.require_cartesian()
        (length, n_columns, n_partitions), crop = _grid(header)
        check_size((length, n_columns, n_partitions))
        table = group["data"]
        check_dataset(table)
        # Asking for the one field would make HDF5 leak the samples that it reads anyway.
        heads = np.concatenate([table[start : start + _BLOCK]["head"].copy() for start in range(0, len(table), _BLOCK)])
        name = table.name

    calibration_only = _flagged(heads, ismrmrd.ACQ_IS_PARALLEL_CALIBRATION)
    calibration_only &= ~_flagged(heads, ismrmrd.ACQ_IS_PARALLEL_CALIBRATION_AND_IMAGING)
    imaging = np.flatnonzero(~_flagged(heads, *_NOT_IMAGING) & ~calibration_only & (heads["encoding_space_ref"] == 0))
    require(len(imaging), "holds no imaging readouts, only noise or calibration: pass the scan itself")
    counters = heads["idx"][imaging]
    placed = np.zeros((2, len(heads)), np.int64)
    for axis, size in enumerate((n_columns, n_partitions)):
        centre = header.number(f"encoding/encodingLimits/kspace_encoding_step_{axis + 1}/center")
        placed[axis, imaging] = _lines(counters[f"kspace_encode_step_{axis + 1}"], size, centre)
    shape = int(heads["active_channels"][imaging[0]]), length, n_columns
    stored = int(heads["number_of_samples"][imaging].sum(dtype=np.int64))
    readouts = _Readouts(path, name, heads, shape, placed[0], placed[1])

    keys = np.stack([counters[counter] for counter in ("slice", *_FRAME_COUNTERS)], 1)
    volumes, volume_of = np.unique(keys, axis=0, return_inverse=True)
    claimed = len(volumes) * length * n_columns * n_partitions
    require(
        claimed <= _MAX_ZERO_FILL * stored, f"claims {claimed:,} samples a coil and holds {stored:,}: check its header"
    )
    first = (n_partitions - crop[2]) // 2
    slices = sorted(
        ((volume, first + z) for volume in range(len(volumes)) for z in range(crop[2])),
        key=lambda item: (volumes[item[0], 0], item[1]),
    )

    def read(indices: Sequence[int]) -> Iterator[Array]:
        wanted = [slices[index] for index in indices]
        done: dict[tuple[int, int], Array] = {}
        for volume, z in wanted:
            rows = imaging[volume_of.ravel() == volume]
            if n_partitions == 1:
                yield readouts.plane(rows)
                continue
            if (volume, z) not in done:
                own = [item for item in wanted if item[0] == volume]
                planes = (readouts.plane(rows[readouts.partitions[rows] == k]) for k in range(n_partitions))
                done.update(
                    zip(own, slices_from_partitions(planes, n_partitions, [z for _, z in own], shape), strict=True)
                )
            yield done[volume, z]

    n_frames = len(np.unique(volumes[:, 1:], axis=0))
    return Source(
        read=read,
        shape=(len(slices), *shape),
        domain="kspace",
        crop=(crop[0], crop[1]),
        subject=header.text("subjectInformation/patientID"),
        acquisition=header.text("measurementInformation/protocolName"),
        pixel_size=header.pixel_size(),
        notes=(f"{n_frames} contrasts or frames, read as further slices",) if n_frames > 1 else (),
    )
