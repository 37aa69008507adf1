"""The places where adapters act on a shared base, whose weights never change.

Whatever depends on an adapter is a site. It says how to prepare its part of one, and in a pass it asks for
its part of the adapter at work.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor

from juece_server.engines.torch.adapter import Adapter, Factors

T = TypeVar("T")


class Taken(NamedTuple):
    """An adapter that fits the base."""

    factors: dict[str, Factors]  # by layer
    characters: Tensor | None


class Source(NamedTuple):
    """Some outputs of one of the base's linear layers."""

    sites: "Sites"
    name: str
    rows: Tensor


class Piece(NamedTuple):
    """From `first` on, a product's outputs gain scale * x downᵀ upᵀ."""

    first: int
    down: Tensor
    up: Tensor
    scale: float


class Sites:
    def __init__(self) -> None:
        self.at_work: Sequence[Any] = ()  # what `prepare` gave; nothing for the bare base
        self.layers: dict[str, tuple[Sequence[int], bool]] = {}
        self._preparers: list[Callable[[Taken], Any]] = []

    def layer(self, name: str, shape: Sequence[int], transposed: bool = False) -> Source:
        """Let adapters have factors for this layer. A transposed one's weight is [inputs, outputs]."""
        self.layers[name] = shape, transposed
        return Source(self, name, torch.arange(shape[transposed], dtype=torch.int32))

    def add(self, prepare: Callable[[Taken], T | None]) -> Callable[[], T | None]:
        """`prepare` runs beside passes, on another thread. It gives None where an adapter changes nothing."""
        number = len(self._preparers)
        self._preparers.append(prepare)
        return lambda: self.at_work[number] if self.at_work else None

    def take(self, adapter: Adapter) -> Taken:
        found = {}
        for name, (shape, transposed) in self.layers.items():
            if factors := adapter.take(name, torch.empty(()).expand(*shape)):
                down, up, alpha = factors
                found[name] = factors if transposed == adapter.flipped else Factors(up.T, down.T, alpha)
        adapter.check_used()
        return Taken(found, adapter.characters)

    def prepare(self, taken: Taken) -> list[Any]:
        return [prepare(taken) for prepare in self._preparers]

    def clear(self) -> None:
        """Sites and their preparers refer to each other, which would keep a dropped model in memory."""
        self.layers.clear()
        self._preparers.clear()


def product_site(sources: Sequence[Source], arrange: Callable[[list[Piece]], T]) -> Callable[[], T | None]:
    """For a product whose outputs are those of the sources, side by side. A lone model's has none."""

    def prepare(taken: Taken) -> T | None:
        pieces, first = [], 0
        for _, name, rows in sources:
            if factors := taken.factors.get(name):
                pieces.append(Piece(first, factors.down, factors.up[rows], factors.scale))
            first += len(rows)
        return arrange(pieces) if pieces else None

    return sources[0].sites.add(prepare) if sources else lambda: None


def adaptable(
    product: Callable[[Tensor], Tensor], sources: Sequence[Source], device: torch.device, dtype: torch.dtype
) -> Callable[[Tensor], Tensor]:
    """The product with the change of the adapter at work, in plain torch."""
    site = product_site(sources, partial(place, device, dtype))
    return (lambda x: add_pieces(product(x), x, site())) if sources else product


def place(device: torch.device, dtype: torch.dtype, pieces: list[Piece]) -> list[Piece]:
    dtype = narrowest(pieces, dtype)
    return [one._replace(down=one.down.to(device, dtype), up=one.up.to(device, dtype)) for one in pieces]


def narrowest(pieces: list[Piece], dtype: torch.dtype) -> torch.dtype:
    """Factors that came in bfloat16 stay so, whatever the model's type."""
    factors = (x for piece in pieces for x in (piece.down, piece.up))
    needs_digits = dtype == torch.float32 and any((x.bfloat16() != x).any() for x in factors)
    return torch.float32 if needs_digits else torch.bfloat16


def add_pieces(out: Tensor, x: Tensor, pieces: list[Piece] | None) -> Tensor:
    """In place."""
    for first, down, up, scale in pieces or ():
        low = x.flatten(0, -2).to(out.dtype) @ down.to(out.dtype).T
        out.view(-1, out.shape[-1])[:, first : first + len(up)].addmm_(low, up.to(out.dtype).T, alpha=scale)
    return out


def characters_site(sites: Sites, embedding: Tensor) -> Callable[[], Tensor | None]:
    empty = embedding[:0].clone()  # joining it checks the width
    return sites.add(
        lambda taken: None if taken.characters is None else torch.cat([empty, taken.characters.to(empty)])
    )


def embed(embedding: Tensor, characters: Tensor | None, tokens: Tensor) -> Tensor:
    """As if the characters' rows followed the embedding's."""
    if characters is None or not len(characters):
        return embedding[tokens]
    beyond = tokens - len(embedding)
    return characters[beyond.clamp(0)].where(beyond[..., None] >= 0, embedding[tokens.where(beyond < 0, 0)])
