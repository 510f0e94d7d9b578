"""Philips' PAR/REC, by way of nibabel. One file may hold magnitudes, phases and maps."""

from pathlib import Path

import numpy as np
from nibabel import parrec

from mrifeat._core.errors import require
from mrifeat.scans import anatomy
from mrifeat.scans.formats.arrays import Indexer, Stored
from mrifeat.scans.formats.phase import radians_per_unit
from mrifeat.scans.formats.roles import patient_of
from mrifeat.scans.formats.voxels import voxel_source
from mrifeat.scans.options import ReadOptions
from mrifeat.scans.source import Source, check_size

_MAGNITUDE, _REAL, _IMAGINARY, _PHASE = range(4)  # Philips' image types. Higher ones are derived.


def open_source(path: Path, options: ReadOptions) -> Source:
    """Describe a pair of files. Echoes and dynamics become further slices."""
    image = parrec.load(path, strict_sort=True)
    header = image.header
    check_size(shape := tuple(map(int, image.shape)))
    definitions = header.image_defs[header.get_sorted_slice_indices()][:: shape[2]]
    volumes = {kind: np.flatnonzero(definitions["image_type_mr"] == kind) for kind in range(4)}
    pairs = (kinds for kinds in [(_REAL, _IMAGINARY), (_MAGNITUDE, _PHASE)] if len(volumes[kinds[1]]))
    kinds = next((kinds for kinds in pairs if len(volumes[kinds[0]]) == len(volumes[kinds[1]])), None)
    first = volumes[kinds[0] if kinds else _MAGNITUDE if len(volumes[_MAGNITUDE]) else _REAL]
    require(len(first), "holds only phases or derived maps: export the magnitudes too")

    def open_parts() -> Indexer:
        every = np.asarray(image.dataobj, np.float32).reshape(*shape[:3], -1)
        values = every[..., first]
        if kinds == (_REAL, _IMAGINARY):
            values = values + 1j * every[..., volumes[_IMAGINARY]]
        elif kinds:
            phase, intercept = every[..., volumes[_PHASE]], definitions["rescale intercept"][volumes[_PHASE][0]]
            values = values * np.exp(1j * radians_per_unit(phase[..., 0].T, intercept, {}) * phase)
        return values.__getitem__

    n_others = len(definitions) - len(first) * (2 if kinds else 1)
    protocol = header.general_info["protocol_name"]
    return voxel_source(
        Stored((*shape[:3], len(first)), bool(kinds), open_parts),
        header.get_zooms(),
        image.affine,
        2,
        options,
        subject=patient_of({"PatientID": header.general_info["patient_name"]}),
        acquisition=protocol,
        not_anatomy=anatomy.by_tags({"ProtocolName": protocol}),
        notes=(f"{n_others} volume(s) of other types left out",) if n_others else (),
    )
