"""A patch's nearest patches from other subjects."""

from torch import Tensor

N_NEIGHBOURS = 5


def nearest_of_others(queries: Tensor, asking: Tensor, features: Tensor, subjects: Tensor) -> tuple[Tensor, Tensor]:
    """The distances and indices `(Q, 5)` of the unit `features` nearest to each query, not of the subject `asking`."""
    k = min(N_NEIGHBOURS, len(features) - int(subjects.bincount().max()))
    cosines, indices = (queries @ features.T).cpu().masked_fill(asking[:, None] == subjects, -2).topk(k)
    return (2 - 2 * cosines).clamp(min=0).sqrt(), indices


def share_kept(before: Tensor, after: Tensor) -> Tensor:
    """For each query, the share of its neighbours that are in both lists."""
    return (before[:, :, None] == after[:, None]).any(2).float().mean(1)
