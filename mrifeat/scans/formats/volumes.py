"""Slices of 3D k-space, without holding the volume."""

from collections.abc import Iterable, Sequence

import numpy as np
import torch

from mrifeat._core.errors import require
from mrifeat.scans.sampling import UNDERSAMPLED, classify_sampling
from mrifeat.scans.source import Array

_GROUP = 16


def slices_from_partitions(
    partitions: Iterable[Array], n_partitions: int, wanted: Sequence[int], shape: tuple[int, ...]
) -> Array:
    """The inverse Fourier transform along the partition axis, at the `wanted` slices only.

    Args:
        partitions: each partition's k-space `shape` = `(coils, rows, columns)`, in order.
    """
    offsets = np.outer(np.array(wanted) - n_partitions // 2, np.arange(n_partitions) - n_partitions // 2)
    weights = torch.from_numpy(np.exp(2j * np.pi * offsets / n_partitions) / n_partitions**0.5).to(torch.complex64)
    slices = torch.zeros((len(wanted), int(np.prod(shape))), dtype=torch.complex64)
    group = np.empty((min(_GROUP, n_partitions), *shape), np.complex64)
    sampled = np.zeros((2, n_partitions, max(shape[1:])), bool)
    for index, partition in enumerate(partitions):
        group[index % _GROUP] = partition
        plane = group[index % _GROUP].any(0)
        sampled[0, index, : shape[1]], sampled[1, index, : shape[2]] = plane.any(1), plane.any(0)
        if (index + 1) % _GROUP == 0 or index + 1 == n_partitions:
            first = index - index % _GROUP
            slices.addmm_(weights[:, first : index + 1], torch.from_numpy(group[: index + 1 - first]).flatten(1))
    # The transform fills the gaps along partitions, so they must be looked for here.
    require(all(classify_sampling(torch.from_numpy(view)[None]) != "undersampled" for view in sampled), UNDERSAMPLED)
    return slices.numpy().reshape(-1, *shape)
