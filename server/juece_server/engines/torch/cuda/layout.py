"""Describe any batch in tables of a few fixed sizes, since a CUDA graph replays fixed sizes and addresses."""

import itertools
import math
from collections.abc import Sized
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from juece_server.engines.torch.batch import Batch, Span
from juece_server.model.reads import Indices

CHUNK = 32  # rows of one span that a kernel takes together; every bucket is a multiple
LANES = 8  # trees whose delta rule runs side by side

_ROWS_PER_CHUNK = CHUNK // 2  # a bucket has room for chunks that are half empty


class Chunk(NamedTuple):
    row: int
    rows: int
    position: int  # of its first row
    context: int  # its span's first entry in `Tables.context`
    source: int  # the snapshot that its tree continues
    target: int  # the snapshot that receives the state after its last row


class Visit(NamedTuple):
    """A span, as the delta rule walks it."""

    row: int
    rows: int
    chunk: int  # its first
    parent: int  # the span whose final state it continues
    source: int  # or else the snapshot
    final: int  # its own number, if other spans continue it
    target: int


class Tables(NamedTuple):
    """Views of one int64 buffer. -1 stands for none, and fills the unused slots and chunks."""

    tokens: Tensor  # [rows]
    positions: Tensor  # [rows]
    slots: Tensor  # [rows]
    reads: Tensor  # [rows]
    history: Tensor  # [rows, taps]: the rows that each convolves; -n is n tokens before its tree starts
    chunks: Tensor  # [chunks, fields]
    visits: Tensor  # [spans, fields], lane by lane, parents first
    lanes: Tensor  # [LANES, 2]: where each lane's visits start and end
    context: Tensor  # the rest of the buffer, so that only the used part is copied


@dataclass(frozen=True)
class Padded(Batch):
    """Every row counts as read, so that no size depends on the plan. Unused rows hold anything."""

    tables: Tables


def padded(tables: Tables) -> Padded:
    reads = torch.arange(len(tables.tokens), device=tables.tokens.device)
    rows = tables.tokens, tables.positions, tables.slots
    return Padded([], tables.visits[:0], *rows, tables.context, reads, wants_hidden=True, tables=tables)


class Layout:
    def __init__(self, most_rows: int, most_spans: int, taps: int) -> None:
        self._most_spans, self._taps = most_spans, taps
        self.buckets = [CHUNK]  # rows; four sizes to each doubling waste at most a fifth
        while self.buckets[-1] < max(most_rows, _ROWS_PER_CHUNK * (most_rows // CHUNK + most_spans)):
            self.buckets.append(self.buckets[-1] + max(CHUNK, 1 << (self.buckets[-1].bit_length() - 3)))

    def size(self, bucket: int, context: int) -> int:
        return self._starts(bucket)[-1] + context

    def tables(self, buffer: Tensor, bucket: int) -> Tables:
        return Tables(*self._split(buffer, bucket))

    def blank(self, bucket: int, context: int = 0) -> Indices:
        """The buffer of a pass that writes no state."""
        buffer = np.zeros(self.size(bucket, context), np.int64)
        tables = self.tables(torch.from_numpy(buffer), bucket)
        tables.slots.numpy()[:] = tables.chunks.numpy()[:] = -1
        return buffer

    def pack(self, batch: Batch) -> tuple[int, Indices]:
        """The smallest bucket that holds the batch, and its buffer."""
        chunks, visits, lanes = _walk(batch.spans)
        needed = max(len(batch.tokens), _ROWS_PER_CHUNK * len(chunks))
        bucket = next(rows for rows in self.buckets if rows >= needed)
        buffer = self.blank(bucket, len(batch.context))
        history = _history(batch.spans, self._taps)
        rows = (tensor.numpy() for tensor in (batch.tokens, batch.positions, batch.slots, batch.reads))
        contents: list[Sized] = [*rows, history, chunks, visits, lanes, batch.context.numpy()]
        for table, content in zip(self._split(torch.from_numpy(buffer), bucket), contents, strict=True):
            table.numpy()[: len(content)] = content
        return bucket, buffer

    def _shapes(self, bucket: int) -> list[tuple[int, ...]]:
        chunks = bucket // _ROWS_PER_CHUNK
        visits = (min(chunks, self._most_spans), len(Visit._fields))
        return [*[(bucket,)] * 4, (bucket, self._taps), (chunks, len(Chunk._fields)), visits, (LANES, 2)]

    def _starts(self, bucket: int) -> list[int]:
        # Triton compiles a kernel anew for a pointer that is not a multiple of 16 bytes.
        sizes = (math.prod(shape) for shape in self._shapes(bucket))
        return [0, *itertools.accumulate(size + size % 2 for size in sizes)]

    def _split(self, buffer: Tensor, bucket: int) -> list[Tensor]:
        *starts, end = self._starts(bucket)
        places = zip(starts, self._shapes(bucket), strict=True)
        return [*(buffer[at : at + math.prod(shape)].view(shape) for at, shape in places), buffer[end:]]


def _walk(spans: list[Span]) -> tuple[list[Chunk], list[Visit], list[tuple[int, int]]]:
    """Cut the spans into chunks, and deal whole trees to the lanes, so that no lane waits for another."""
    chunks: list[Chunk] = []
    lanes: list[list[Visit]] = [[] for _ in range(LANES)]
    turns = itertools.cycle(lanes)
    trees: list[tuple[list[Visit], int]] = []  # for each span, its tree's lane and snapshot
    for number, span in enumerate(spans):
        lane, source = trees[span.parent] if span.parent >= 0 else (next(turns), span.source)
        trees.append((lane, source))
        final = number if span.children else -1
        lane.append(Visit(span.row, span.rows, len(chunks), span.parent, span.source, final, span.target))
        for done in range(0, span.rows, CHUNK):
            left = span.rows - done
            target = span.target if left <= CHUNK else -1
            chunks.append(
                Chunk(span.row + done, min(left, CHUNK), span.length - left, span.context, source, target)
            )
    bounds = itertools.pairwise([0, *itertools.accumulate(map(len, lanes))])
    return chunks, [visit for lane in lanes for visit in lane], list(bounds)


def _history(spans: list[Span], taps: int) -> Indices:
    rows = np.arange(spans[-1].row + spans[-1].rows)
    before = np.concatenate([rows, np.arange(-taps, 0)]) - 1  # negative rows index its end
    for span in spans:
        before[span.row] = spans[span.parent].row + spans[span.parent].rows - 1 if span.parent >= 0 else -1
    history = [rows]
    while len(history) < taps:
        history.append(before[history[-1]])
    return np.stack(history[::-1], axis=1)
