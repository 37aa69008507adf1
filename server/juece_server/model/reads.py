"""A read: the tokens of one prompt, and what to take from the pass over them."""

from collections.abc import Generator, Sequence
from itertools import pairwise
from typing import Any, Literal, NamedTuple, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

T = TypeVar("T")
Tokens: TypeAlias = tuple[int, ...]
Floats: TypeAlias = NDArray[np.float32]
Indices: TypeAlias = NDArray[np.int64]
Take: TypeAlias = Literal["logits", "mean", "max", "first", "last"]


class Encoder(NamedTuple):
    """A network that reads each prompt whole, so that no two share any work."""

    classifies: bool  # it has a classifier on top
    scorer_layers: int | None = None  # or it has a head with this many layers, which scores marked tokens


class Pointer(NamedTuple):
    """A causal model with a head that scores marked tokens against a later one."""

    both_ways: bool  # its reads are whole, and in the attention layers their tokens see later ones too


# What an engine must run. A sequence means a causal model, and holds the tokens whose logits are read.
Network: TypeAlias = Encoder | Pointer | Sequence[int]


class Whole(NamedTuple):
    """What an encoder gives for a read without spans: its head's logits, or its pooled states."""

    take: Take
    second: int = 0  # where the second text of a pair starts, if there is one
    skip: int = 0  # the first tokens, which pooling leaves out, or which in a causal model stay causal
    layers: int | None = None  # take the states after this many layers, not after all
    marks: tuple[int, ...] = ()  # the positions that a scorer gives a logit for
    kind: int = 0  # the number of the question's type, for a scorer


class SpanLayout(NamedTuple):
    """Where the span head looks, in token positions."""

    labels: tuple[tuple[int, int], ...]  # each type's label, end exclusive
    bounds: tuple[int, ...]  # where each unit of the text starts, then where the last one ends
    blank: tuple[bool, ...]  # which units are whitespace; only such a unit may have no tokens
    following: tuple[int, ...]  # for each unit, the token that shows what comes after it
    # If the types were read apart: their unit vectors in float32, which count as the first tokens.
    types: bytes = b""

    @property
    def work(self) -> int:
        """What the head costs a step, as if in tokens."""
        return len(self.blank) + len(self.labels)


class Marks(NamedTuple):
    """Where a pointer head looks. It gives a logit for each option of each question, in one list."""

    questions: tuple[tuple[int, ...], ...]  # the positions of each one's options, and then its own

    @property
    def work(self) -> int:
        return len(self.questions)


Layout: TypeAlias = SpanLayout | Marks


class Span(NamedTuple):
    first: int  # unit
    last: int  # unit, inclusive
    type: int
    score: float


class Read(NamedTuple):
    # Joined, they are the prompt. If there are several, other prompts may begin with the first, so a snapshot
    # after it is worth keeping.
    pieces: tuple[Tokens, ...]
    spans: Layout | None = None  # None: take the letters' logits at the last position
    whole: Whole | None = None  # for an encoder, which takes one piece

    @property
    def length(self) -> int:
        return sum(map(len, self.pieces))


# What a read gives: its numbers, or its spans. None if a value was not finite.
Output: TypeAlias = list[float] | list[Span] | None
# A computation that yields the reads of one round, is sent their outputs, and returns its result.
Task: TypeAlias = Generator[list[Read], list[Any], T]


def common_length(one: Tokens, other: Tokens) -> int:
    """The length of the longest beginning that both have."""
    shorter = min(len(one), len(other))
    if one is other or one[:shorter] == other[:shorter]:
        return shorter
    return next(index for index in range(shorter) if one[index] != other[index])


def distinct_tokens(reads: Sequence[Read]) -> int:
    """The reads' tokens, counting a shared beginning once."""
    if reads and reads[0].whole:
        return sum(read.length for read in set(reads))
    total = sum(read.length for read in reads)
    for before, after in pairwise(sorted(read.pieces for read in reads)):
        for one, other in zip(before, after, strict=False):
            total -= common_length(one, other)
            if one is not other and one != other:
                break
    return total
