"""Exact nearest neighbours by Euclidean distance, in bounded memory.

Dot products shortlist the candidates, and differences measure them. Dot products round badly for features that lie
close together, so each result is checked against a bound on that rounding. A query that fails is searched again by
differences alone.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from mrifeat._core.devices import autocast

_GROUP = 16
_QUERIES, _MANY_QUERIES = 1024, 8
_SPARE = 3  # groups kept beyond k, so that few queries fail that check
_BLOCK = 2**13  # features whose differences are held at once


class Neighbours(NamedTuple):
    """Each query's neighbours, nearest first.

    Attributes:
        distances: Euclidean, `(queries, k)`.
        indices: rows of the bank, `(queries, k)`.
    """

    distances: Tensor
    indices: Tensor


class Spread(NamedTuple):
    """How features x lie about their mean c. For a query q, the score (q − c)·x + offset falls as the distance grows.

    Attributes:
        centre: c. Scores about it round well even for features that are far from the origin.
        offsets: −‖x − c‖²/2 for each feature, or −∞ to omit it.
        radius: the greatest ‖x − c‖.
    """

    centre: Tensor
    offsets: Tensor
    radius: float


def spread_of(features: Tensor) -> Spread:
    """Measure `features`, without a second copy of them."""
    centre = features.mean(0)
    lengths = torch.cat([torch.linalg.vector_norm(block - centre, dim=1) for block in features.split(_BLOCK)])
    return Spread(centre, -0.5 * lengths.square(), float(lengths.max()))


def _products(features: Tensor, queries: Tensor) -> Tensor:
    """`features @ queries.T`. For many queries on a CPU, `search` would take 1.5 times as long with a plain product."""
    if features.is_cpu and len(queries) >= _MANY_QUERIES:
        # oneDNN's convolution uses AVX-512 on AMD processors too, where the matrix product does not.
        as_image, as_filters = features[None, None].permute(0, 3, 1, 2), queries[:, :, None, None]
        return nn.functional.conv2d(as_image, as_filters)[0, :, 0].T
    return (queries @ features.T).T


def _group_scores(features: Tensor, offsets: Tensor, queries: Tensor) -> Tensor:
    """The best score in each group of consecutive features, `(groups, queries)`."""
    scores = _products(features, queries).add_(offsets[:, None])
    if missing := -len(scores) % _GROUP:
        scores = nn.functional.pad(scores, (0, 0, 0, missing), value=-torch.inf)
    return scores.reshape(-1, _GROUP, len(queries)).amax(1)


def _best_groups(features: Tensor, offsets: Tensor, queries: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The scores and the numbers of the `count` best groups for each query, `(queries, count)`."""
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
    return found[0]


def _by_differences(features: Tensor, offsets: Tensor, queries: Tensor, k: int) -> Neighbours:
    distances, indices = queries.new_empty((len(queries), 0)), offsets.new_empty((len(queries), 0), dtype=torch.long)
    for start in range(0, len(features), _BLOCK):
        rows = slice(start, start + _BLOCK)
        block = torch.cdist(queries, features[rows], compute_mode="donot_use_mm_for_euclid_dist")
        numbers = torch.arange(start, start + block.shape[1], device=block.device).expand_as(block)
        distances = torch.cat([distances, block.masked_fill(offsets[rows] == -torch.inf, torch.inf)], 1)
        distances, kept = distances.topk(min(k, distances.shape[1]), largest=False)
        indices = torch.cat([indices, numbers], 1).gather(1, kept)
    return Neighbours(distances, indices)


def _nearest_unseen(centred: Tensor, least_scores: Tensor, spread: Spread) -> Tensor:
    """A lower bound on the squared distance from each `centred` query to any feature that scored no more than that."""
    # The user may have let matrix products round to TF32 or bfloat16.
    precision = (torch.backends.mkldnn if centred.is_cpu else torch.backends.cuda).matmul.fp32_precision
    rounding = {"tf32": 2**-9, "bf16": 2**-6}.get(precision, (centred.shape[1] + 4) * 2**-24)
    lengths: Tensor = centred.norm(dim=1)
    magnitudes = (lengths + spread.radius).square() + 4 * lengths * spread.centre.norm()
    return lengths.square() + 2 * (centred @ spread.centre - least_scores) - rounding * magnitudes  # type: ignore[no-any-return]


def _search(features: Tensor, spread: Spread, queries: Tensor, k: int) -> Neighbours:
    centred, offsets = queries - spread.centre, spread.offsets
    # The k nearest lie in the k best groups, and a maximum costs far less than a selection.
    scores, groups = _best_groups(features, offsets, centred, k + _SPARE)
    members = (groups[:, :, None] * _GROUP + torch.arange(_GROUP, device=groups.device)).flatten(1)
    inside = members.clamp(max=len(features) - 1)
    rows = max(2**18 // (members.shape[1] * features.shape[1]), 1)
    # Differences, unlike scores, stay accurate for very close neighbours.
    distances = torch.cat([
        torch.linalg.vector_norm(nn.functional.embedding(indices, features).sub_(query[:, None]), dim=2)
        for indices, query in zip(inside.split(rows), queries.split(rows), strict=True)
    ])  # fmt: skip
    distances.masked_fill_((members != inside) | (offsets.take(inside) == -torch.inf), torch.inf)
    distances, order = distances.topk(k, largest=False)
    indices = members.gather(1, order)
    if members.shape[1] < len(features):
        in_doubt = ~(distances[:, -1].square() < _nearest_unseen(centred, scores.amin(1), spread))
        if in_doubt.any():
            distances[in_doubt], indices[in_doubt] = _by_differences(features, offsets, queries[in_doubt], k)
    return Neighbours(distances, indices)


@torch.no_grad()
def nearest(features: Tensor, spread: Spread, queries: Tensor, k: int) -> Neighbours:
    """The `k` rows of `features` nearest to each query."""
    with autocast(features.device, torch.float32):
        parts = [_search(features, spread, chunk, k) for chunk in queries.split(_QUERIES)]
    return parts[0] if len(parts) == 1 else Neighbours(*map(torch.cat, zip(*parts, strict=True)))
