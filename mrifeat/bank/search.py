"""Exact nearest neighbours by Euclidean distance, in bounded memory."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from mrifeat._core.devices import autocast

_GROUP = 16
_QUERIES, _MANY_QUERIES = 1024, 8
_SPARE = 1  # groups kept beyond k, against rounding in the scores


class Neighbours(NamedTuple):
    """Each query's neighbours, nearest first.

    Attributes:
        distances: Euclidean, `(queries, k)`.
        indices: rows of the bank, `(queries, k)`.
    """

    distances: Tensor
    indices: Tensor


def offsets_of(features: Tensor) -> Tensor:
    """−‖x‖²/2, which turns a dot product into a score that falls as the distance grows."""
    return torch.linalg.vector_norm(features, dim=1).square().mul(-0.5)  # type: ignore[no-any-return]


def _products(features: Tensor, queries: Tensor) -> Tensor:
    """`features @ queries.T`. On a CPU the plain product would make `search` two to five times slower."""
    if features.is_cpu and len(queries) >= _MANY_QUERIES:
        # oneDNN's convolution uses AVX-512 on AMD processors too, where the matrix product does not.
        as_image, as_filters = features[None, None].permute(0, 3, 1, 2), queries[:, :, None, None]
        return nn.functional.conv2d(as_image, as_filters)[0, :, 0].T
    # A thin product gets one thread, but a batch of them is shared out.
    n_parts = math.gcd(len(features), torch.get_num_threads())
    parts = features.view(n_parts, -1, features.shape[1])
    return torch.bmm(parts, queries.T.expand(n_parts, -1, -1)).flatten(0, 1)


def _group_scores(features: Tensor, offsets: Tensor, queries: Tensor) -> Tensor:
    """The best score in each group of consecutive features, `(groups, queries)`."""
    scores = _products(features, queries).add_(offsets[:, None])
    if missing := -len(scores) % _GROUP:
        scores = nn.functional.pad(scores, (0, 0, 0, missing), value=-torch.inf)
    return scores.reshape(-1, _GROUP, len(queries)).amax(1)


def _best_groups(features: Tensor, offsets: Tensor, queries: Tensor, count: int) -> Tensor:
    """The numbers of the `count` best groups for each query, `(queries, count)`."""
    tile = max((2**20 if features.is_cpu else 2**26) // max(len(queries), 8) // _GROUP, 1) * _GROUP
    span, found = 64 * tile, []
    for start in range(0, len(features), span):
        tiles = (slice(first, first + tile) for first in range(start, min(start + span, len(features)), tile))
        scores = torch.cat([_group_scores(features[rows], offsets[rows], queries) for rows in tiles]).T
        best, groups = scores.topk(min(count, scores.shape[1]), sorted=False)
        found.append((best, groups + start // _GROUP))
        if len(found) == 2:
            best, groups = (torch.cat(parts, 1) for parts in zip(*found, strict=True))
            best, kept = best.topk(min(count, best.shape[1]), sorted=False)
            found = [(best, groups.gather(1, kept))]
    return found[0][1]


def _search(features: Tensor, offsets: Tensor, queries: Tensor, k: int) -> Neighbours:
    # The k nearest lie in the k best groups, and a maximum costs far less than a selection.
    groups = _best_groups(features, offsets, queries, k + _SPARE)
    members = (groups[:, :, None] * _GROUP + torch.arange(_GROUP, device=groups.device)).flatten(1)
    inside = members.clamp(max=len(features) - 1)
    rows = max(2**18 // (members.shape[1] * features.shape[1]), 1)
    # Differences, unlike scores, stay accurate for very close neighbours.
    distances = torch.cat([
        torch.linalg.vector_norm(nn.functional.embedding(own, features).sub_(query[:, None]), dim=2)
        for own, query in zip(inside.split(rows), queries.split(rows), strict=True)
    ])  # fmt: skip
    distances.masked_fill_((members != inside) | (offsets.take(inside) == -torch.inf), torch.inf)
    distances, order = distances.topk(k, largest=False)
    return Neighbours(distances, members.gather(1, order))


@torch.no_grad()
def nearest(features: Tensor, offsets: Tensor, queries: Tensor, k: int) -> Neighbours:
    """The `k` rows of `features` nearest to each query. An offset of −∞ leaves its row out."""
    with autocast(features.device, torch.float32):
        parts = [_search(features, offsets, chunk, k) for chunk in queries.split(_QUERIES)]
    return parts[0] if len(parts) == 1 else Neighbours(*map(torch.cat, zip(*parts, strict=True)))
