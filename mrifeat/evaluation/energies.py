"""Hyperspherical energies: equation 6 of the Few-Max paper, as means."""

import torch
from torch import Tensor

_BLOCK = 1024
_CLOSEST = 1e-7  # squared distance; float32 cannot tell closer unit vectors apart


def energies(features: Tensor, subjects: Tensor) -> Tensor:
    """For each unit vector, the means of −log d, 1/d and 1/d² over the patches of other subjects, `(N, 3)`.

    Lower is more evenly spread. In 128 dimensions the means cannot go much below −0.347, 0.707 and 0.5.
    """
    sums = features.new_zeros((len(features), 3), dtype=torch.float64)
    subjects = subjects.to(features.device)
    blocks = [slice(start, start + _BLOCK) for start in range(0, len(features), _BLOCK)]
    # Distances are symmetric, so a block above the diagonal serves its rows and its columns.
    for index, rows in enumerate(blocks):
        for columns in blocks[index:]:
            cosine = features[rows] @ features[columns].T
            squared_distance = (2 - 2 * cosine).clamp_(min=_CLOSEST)
            other_subject = subjects[rows, None] != subjects[columns]
            inverse = squared_distance.rsqrt() * other_subject
            minus_log = -0.5 * squared_distance.log() * other_subject
            for order, term in enumerate((minus_log, inverse, inverse.square())):
                sums[rows, order] += term.sum(1)
                if columns != rows:
                    sums[columns, order] += term.sum(0)
    n_others = len(subjects) - subjects.bincount()[subjects]
    return sums / n_others[:, None]
