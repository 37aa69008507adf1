"""What the server's tournaments and the ranking of tools have in common."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeVar

T = TypeVar("T")


def deal(field: Sequence[T], group_size: int) -> list[Sequence[T]]:
    """The fewest groups that hold the field, as equal in size as they can be."""
    count = math.ceil(len(field) / group_size)
    return [field[first::count] for first in range(count)]


def with_eliminated(weights: Mapping[str, float], groups: Iterable[Mapping[str, float]]) -> dict[str, float]:
    """Add a round's losers. Each weighs its odds against its group's winner, times the winner's weight."""
    weights = dict(weights)
    for group in groups:
        winner = max(group, key=group.__getitem__)
        scale = weights[winner] / group[winner]
        weights |= {key: probability * scale for key, probability in group.items() if key not in weights}
    return weights
