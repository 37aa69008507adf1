"""Sequences laid end to end, and attention within each of them in plain torch."""

from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from juece_server.engines.interface import Segment

EVERYTHING = 1 << 20


class Reach(NamedTuple):
    """How many keys before and after its own a query sees."""

    back: int = EVERYTHING
    ahead: int = EVERYTHING


class Distances:
    """What a score gains from the distance between its key and query. The distance 0 is in the middle.

    DeBERTa has a key and a query for each, [distances, heads, size]. MPNet has biases, [distances, heads].
    """

    def __init__(
        self, keys: Tensor | None = None, queries: Tensor | None = None, biases: Tensor | None = None
    ) -> None:
        self.keys, self.queries, self.biases = keys, queries, biases
        self.tables: tuple[Any, ...] = ()  # the same, once they are in the CPU kernel's layout
        self.site: Callable[[], Distances | None] = lambda: None

    def current(self) -> "Distances":
        return self.site() or self


class Pack:
    """It goes to transformers' layers as their attention mask, and so reaches `attend`."""

    def __init__(self, segments: Sequence[Segment], device: torch.device) -> None:
        self.lengths = np.array([len(segment.tokens) for segment in segments])
        self.starts = np.append(0, self.lengths.cumsum())
        tokens = np.fromiter(chain.from_iterable(segment.tokens for segment in segments), np.int64)
        positions = np.arange(len(tokens)) - self.starts[:-1].repeat(self.lengths)
        seconds = np.array([(one.whole and one.whole.second) or EVERYTHING for one in segments])
        columns = np.stack([tokens, positions, positions >= seconds.repeat(self.lengths)])
        self.tokens, self.positions, self.types = torch.from_numpy(columns).to(device)[:, None]  # [1, rows]

    @cached_property
    def firsts(self) -> Tensor:
        return torch.from_numpy(self.starts[:-1]).to(self.tokens.device)

    @cached_property
    def lasts(self) -> Tensor:
        return torch.from_numpy(self.starts[1:] - 1).to(self.tokens.device)

    def attend(
        self, queries: Tensor, keys: Tensor, values: Tensor, scale: float, reach: Reach, by: Distances | None
    ) -> Tensor:
        """From [rows, heads, size] to [rows, heads * size]. Each row has a query, or each sequence one."""
        parts, single = [], len(queries) < len(keys)
        for members, rows, real in self._groups:
            asking = members[:, None] if single else rows
            q, k, v = (
                _rows(x, at).transpose(1, 2) for x, at in ((queries, asking), (keys, rows), (values, rows))
            )
            steps = torch.arange(rows.shape[1], device=rows.device)
            distance = steps[: asking.shape[1], None] - steps
            seen = real[:, None, None] & (distance <= reach.back) & (distance >= -reach.ahead)
            seen |= distance == 0  # or a padded query might see nothing
            if by:
                seen = (_by_distance(q, k, distance, by) * scale).masked_fill(~seen, -torch.inf)
            mixed = F.scaled_dot_product_attention(q, k, v, seen, scale=scale)
            parts.append(mixed.transpose(1, 2).flatten(0, 1))
        return _rows(torch.cat(parts), self._places[single]).flatten(1)

    @cached_property
    def _places(self) -> tuple[Tensor, Tensor]:
        """Where each row lies among the groups' results, and each sequence."""
        members, rows, real = (
            torch.cat([one.flatten() for one in part]) for part in zip(*self._groups, strict=True)
        )
        return rows.where(real, EVERYTHING).argsort()[: self.starts[-1]], members.argsort()

    @cached_property
    def _groups(self) -> list[tuple[Tensor, ...]]:
        """Sequences of about one length, padded for attention alone: their numbers, rows, and real places."""
        sizes, groups = np.ceil(np.log2(self.lengths.clip(16))), []
        for size in np.unique(sizes):
            members = np.flatnonzero(sizes == size)
            lengths = self.lengths[members, None]
            steps = np.arange(lengths.max())
            parts = members, self.starts[members, None] + np.minimum(steps, lengths - 1), steps < lengths
            groups.append(tuple(torch.from_numpy(part).to(self.tokens.device) for part in parts))
        return groups


def _rows(x: Tensor, at: Tensor) -> Tensor:
    """Training runs this too, and unlike that of plain indexing, its gradient is the same on every run."""
    return x.index_select(0, at.flatten()).view(*at.shape, *x.shape[1:])


def _by_distance(queries: Tensor, keys: Tensor, distance: Tensor, by: Distances) -> Tensor:
    if by.biases is not None:
        return by.biases[distance + len(by.biases) // 2].permute(2, 0, 1).to(queries.dtype)
    assert by.keys is not None and by.queries is not None
    length, middle = len(distance), len(by.keys) // 2
    used = slice(middle - length + 1, middle + length)
    index = (distance + length - 1).expand(*queries.shape[:2], -1, -1)
    of_queries = torch.einsum("bhrs,dhs->bhrd", queries, by.keys[used].to(queries.dtype)).gather(3, index)
    return of_queries + torch.einsum("bhrs,dhs->bhrd", keys, by.queries[used].to(keys.dtype)).mT.gather(
        2, index
    )
