"""Slices of 3D k-space, without holding the volume."""

from collections.abc import Iterable, Sequence

import numpy as np
import torch

from mrifeat._core.errors import require
from mrifeat.scans.sampling import UNDERSAMPLED, classify_sampling, sample_power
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
    sampled = np.zeros((2, n_partitions, max(shape[1:])))
    for index, partition in enumerate(partitions):
        group[index % _GROUP] = partition
        level = sample_power(torch.from_numpy(group[index % _GROUP])).sqrt().numpy()
        sampled[0, index, : shape[1]], sampled[1, index, : shape[2]] = level.max(1), level.max(0)
        if (index + 1) % _GROUP == 0 or index + 1 == n_partitions:
            first = index - index % _GROUP
            slices.addmm_(weights[:, first : index + 1], torch.from_numpy(group[: index + 1 - first]).flatten(1))
    # The transform fills the gaps along partitions, so they must be looked for here.
    views = (torch.from_numpy(view[None, :, :size]) for view, size in zip(sampled, shape[1:], strict=True))
    require(all(classify_sampling(view) != "undersampled" for view in views), UNDERSAMPLED)
    return slices.numpy().reshape(-1, *shape)
