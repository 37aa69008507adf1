"""A plan as the forward pass sees it: one row for each token, and where each segment's state lies."""

from dataclasses import dataclass, field, fields, replace
from typing import NamedTuple, Self

import torch
from torch import Tensor


class Span(NamedTuple):
    """A segment's place in a batch. -1 stands for none."""

    row: int  # its first
    rows: int
    read: int  # its first entry in `Batch.reads`
    reads: int  # how many of its last rows are read
    context: int  # its first entry in `Batch.context`
    length: int  # of its whole prompt so far, and so of its context
    parent: int  # the earlier span that it continues
    source: int  # or else the snapshot that it continues
    target: int  # the snapshot that receives its final state
    children: int  # how many later spans continue it


@dataclass(frozen=True)
class Batch:
    """Every tensor is int64."""

    spans: list[Span]
    table: Tensor  # the same, as [spans, fields]
    tokens: Tensor  # [rows]
    positions: Tensor  # [rows]
    slots: Tensor  # [rows]: where each row's key and value go
    context: Tensor  # for each span in turn, the slots of its prompt from position 0 to its own last token
    reads: Tensor  # the rows whose final hidden state is needed, in order
    wants_hidden: bool  # False if only logits leave the engine
    # If given, only so many of each span's first rows cannot see ahead.
    causal_rows: tuple[int, ...] = field(default=(), kw_only=True)

    def to(self, device: torch.device) -> Self:
        values = {one.name: getattr(self, one.name) for one in fields(self)}
        moved = {name: value.to(device) for name, value in values.items() if isinstance(value, Tensor)}
        return replace(self, **moved)  # type: ignore[arg-type]
