"""Exact nearest neighbours by Euclidean distance, in bounded memory."""

from typing import NamedTuple

import torch
from torch import Tensor

from mrifeat.hardware import autocast

_GROUP = 32
_QUERIES = 1024
_SPARE = 2  # groups kept beyond k, against rounding in the scores


class Neighbours(NamedTuple):
    """Both `(queries, k)`, nearest first."""

    distances: Tensor
    indices: Tensor


def offsets_of(features: Tensor) -> Tensor:
    """−‖x‖²/2, which turns a dot product into a score that falls as the distance grows."""
    return torch.linalg.vector_norm(features, dim=1).square().mul(-0.5)  # type: ignore[no-any-return]


def _group_scores(features: Tensor, offsets: Tensor, queries: Tensor) -> Tensor:
    """The best score in each group of consecutive features, `(groups, queries)`."""
    scores = torch.addmm(offsets[:, None], features, queries.T)
    if missing := -len(scores) % _GROUP:
        scores = torch.nn.functional.pad(scores, (0, 0, 0, missing), value=-torch.inf)
    return scores.view(-1, _GROUP, len(queries)).amax(1)


def _search(features: Tensor, offsets: Tensor, queries: Tensor, k: int) -> Neighbours:
    # The k nearest lie in the k best groups, and a maximum costs far less than a selection.
    tile = max((2**20 if features.is_cpu else 2**26) // len(queries) // _GROUP, 1) * _GROUP
    span = 64 * tile
    best, groups = queries.new_empty((len(queries), 0)), queries.new_empty((len(queries), 0), dtype=torch.long)
    for start in range(0, len(features), span):
        tiles = zip(features[start : start + span].split(tile), offsets[start : start + span].split(tile), strict=True)
        scores = torch.cat([_group_scores(*pair, queries) for pair in tiles]).T
        numbers = torch.arange(scores.shape[1], device=scores.device) + start // _GROUP
        best, groups = torch.cat([best, scores], 1), torch.cat([groups, numbers.expand_as(scores)], 1)
        best, kept = best.topk(min(k + _SPARE, best.shape[1]), sorted=False)
        groups = groups.gather(1, kept)

    members = (groups[:, :, None] * _GROUP + torch.arange(_GROUP, device=groups.device)).flatten(1)
    absent = members >= len(features)
    members = members.clamp(max=len(features) - 1)
    absent |= offsets[members].isinf()
    rows = max(2**20 // (members.shape[1] * features.shape[1]), 1)
    # Differences, unlike scores, stay accurate for very close neighbours.
    distances = torch.cat([
        torch.linalg.vector_norm(torch.nn.functional.embedding(own, features).sub_(query[:, None]), dim=2)
        for own, query in zip(members.split(rows), queries.split(rows), strict=True)
    ])  # fmt: skip
    distances, order = distances.masked_fill(absent, torch.inf).topk(k, largest=False)
    return Neighbours(distances, members.gather(1, order))


@torch.no_grad()
def nearest(features: Tensor, offsets: Tensor, queries: Tensor, k: int) -> Neighbours:
    """The `k` rows of `features` nearest to each query. An offset of −∞ leaves its row out."""
    with autocast(features.device, torch.float32):
        parts = [_search(features, offsets, chunk, k) for chunk in queries.split(_QUERIES)]
    return Neighbours(*map(torch.cat, zip(*parts, strict=True)))
