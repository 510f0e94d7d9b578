"""A bank of features to search."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
import torch
from torch import Tensor

from mrifeat._core.devices import DeviceLike, choose_device
from mrifeat._core.errors import InputError, require
from mrifeat._core.paths import PathLike, as_path
from mrifeat.bank.file import BankFile, copy_bank, write_features
from mrifeat.bank.search import Neighbours, nearest, spread_of

Features = Tensor | np.ndarray[Any, Any]


def _matrix(values: Features, what: str, width: int | None = None) -> Tensor:
    matrix: Tensor = torch.atleast_2d(torch.as_tensor(values).detach())
    valid = matrix.ndim == 2 and matrix.numel() and not matrix.is_complex() and width in (None, matrix.shape[1])
    require(valid, f"got {what} of {matrix.dtype} {tuple(matrix.shape)}: pass real (N, {width or 'D'}), as from embed")
    matrix = matrix.float().contiguous()
    require(math.isfinite(matrix.sum()), f"got {what} with NaN or infinite values")
    return matrix


class MemoryBank:
    """Features `(N, D)` with exact search, on the device that they are on.

    Args:
        features: real `(N, D)`. They are copied, in float32.

    Attributes:
        file: for a bank that `index` built, its patches, their origins and its encoder.
    """

    def __init__(self, features: Features) -> None:
        self.features = _matrix(features, "features").clone()
        self.file: BankFile | None = None
        self._spread = spread_of(self.features)
        longest = self._spread.centre.norm() + self._spread.radius
        require(longest.square().isfinite(), "got features too large to square in float32: rescale them")

    def __len__(self) -> int:
        return len(self.features)

    @cached_property
    def embed(self) -> Callable[[Features], Tensor]:
        """Complex patches `(Q, 90, 90)` as features, by the encoder that built the bank."""
        if self.file is None:
            raise InputError("the bank holds features alone, with no encoder: pass features, as from embed")
        return self.file.encoder().embedder(device=self.features.device)

    def search(
        self, queries: Features, k: int = 5, *, exclude: Features | Sequence[int] | Literal["self"] | None = None
    ) -> Neighbours:
        """The `k` nearest features to each of `queries` `(Q, D)`, by Euclidean distance.

        Args:
            queries: features, or complex patches `(Q, 90, 90)` for the bank's own encoder to embed.
            k: how many neighbours.
            exclude: features to leave out. For all queries: a mask `(N,)` or indices. For each: masks `(Q, N)` or
                indices `(Q, m)`. `"self"` leaves out each query's own entry, where the queries are the bank's features.

        Returns:
            Distances and indices `(Q, k)`, nearest first.
        """
        if queries.ndim == 3:
            queries = self.embed(queries)
        queries = _matrix(queries, "queries", self.features.shape[1]).to(self.features.device)
        for_all, for_each = self._excluded(exclude, queries)
        available = len(self) - int(for_all.sum()) - for_each.shape[1]
        require(1 <= k <= available, f"got k = {k}, but the bank has {available} patches to choose from")
        spread = self._spread
        if len(for_all):
            spread = spread._replace(offsets=spread.offsets.masked_fill(for_all, -torch.inf))
        found = nearest(self.features, spread, queries, k + for_each.shape[1])
        if not for_each.shape[1]:
            return found
        places = torch.searchsorted(for_each, found.indices).clamp(max=for_each.shape[1] - 1)
        kept = (for_each.gather(1, places) == found.indices).argsort(dim=1, stable=True)[:, :k]
        return Neighbours(found.distances.gather(1, kept), found.indices.gather(1, kept))

    def _excluded(self, exclude: Any, queries: Tensor) -> tuple[Tensor, Tensor]:
        """A mask for all queries, which is empty if there is none, and sorted indices `(Q, m)` for each, or −1."""
        size, device = len(self), queries.device
        for_all, for_each = (
            queries.new_empty(0, dtype=torch.bool),
            queries.new_empty((len(queries), 0), dtype=torch.long),
        )
        if exclude is None:
            return for_all, for_each
        if isinstance(exclude, str):
            is_own = exclude == "self" and torch.equal(queries, self.features[: len(queries)])
            require(is_own, f"got exclude={exclude!r}: 'self' needs the bank's own features as the queries, in order")
            return for_all, torch.arange(len(queries), device=device)[:, None]
        given = torch.as_tensor(exclude, device=device)
        is_mask = given.dtype == torch.bool
        are_indices = not (is_mask or given.is_floating_point() or given.is_complex()) or not given.numel()
        fits = given.shape[-1:] == (size,) if is_mask else are_indices and ((given >= 0) & (given < size)).all()
        require(
            fits and (given.ndim < 2 or given.shape[:-1] == (len(queries),)),
            f"got exclude of {given.dtype} {tuple(given.shape)}: pass a mask ({size},) or indices below {size}, or one "
            f"row of either for each of the {len(queries)} queries",
        )
        if given.ndim < 2:
            return given if is_mask else torch.isin(torch.arange(size, device=device), given), for_each
        if is_mask:
            is_set, given = given.byte().topk(int(given.sum(1).max()))
            given = given.where(is_set.bool(), -1)
        return for_all, given.long().sort().values

    def save(self, path: PathLike) -> None:
        """Write the bank atomically, with its patches and encoder if it has them.

        Args:
            path: the file to write.
        """
        if self.file:
            copy_bank(self.file, path)
        else:
            write_features(path, self.features)

    @classmethod
    def load(cls, path: PathLike, *, device: DeviceLike = "cpu") -> Self:
        """Read a bank's features. Its images stay on disk until they are asked for.

        Args:
            path: the file.
            device: where to hold and search the features.

        Returns:
            The bank.
        """
        file = BankFile(as_path(path))
        bank = cls(file.features().to(choose_device(device)))
        bank.file = file if file.fingerprint else None
        return bank
