"""The snapshots: a slot of keys and values for each token, and one for the recurrent layers' state."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import torch

from juece_server.engines.interface import Capacity, Segment
from juece_server.engines.torch.batch import Batch, Span
from juece_server.engines.torch.kernels import Kernels
from juece_server.engines.torch.memory import Pool
from juece_server.engines.torch.shape import Shape
from juece_server.model.reads import Indices

_MOST_SNAPSHOTS = 1024
_WARM_SNAPSHOTS, _WARM_TOKENS, _WARM_BYTES = 64, 8192, 64 << 20
_MOST_TOKENS = 1 << 20


class _Snapshot(NamedTuple):
    slots: Indices  # of every token from position 0; snapshots with a common prefix share those slots
    recurrent: int  # its slot in `Store.snapshots`


_START = _Snapshot(np.empty(0, np.int64), -1)


class Store:
    def __init__(self, shape: Shape, kernels: Kernels, budget: int, max_length: int) -> None:
        attention, delta = shape.attention, shape.delta
        token = torch.Size((shape.recurrent.count(False), 2, attention.key_heads, attention.size))
        recurrent = torch.Size((shape.recurrent.count(True), delta.heads, delta.state_size))
        token_bytes, state_bytes = token.numel() * kernels.dtype.itemsize, recurrent.numel() * 4
        self.capacity = capacity = Capacity(
            token_bytes=token_bytes,
            state_bytes=state_bytes,
            max_states=min(budget // state_bytes + 3, _MOST_SNAPSHOTS) if state_bytes else _MOST_SNAPSHOTS,
            max_tokens=min(budget // max(token_bytes, 1), _MOST_TOKENS) + max_length,
            step_tokens=kernels.step_tokens,
            step_segments=kernels.step_segments,
            plans_ahead=kernels.plans_ahead,
        )
        # A plan writes its own snapshots while the parents that it frees are still there.
        slots = capacity.max_states + min(capacity.max_states, capacity.step_segments)
        self.tokens = Pool(capacity.max_tokens + capacity.step_tokens, token, kernels.dtype, kernels.device)
        self.snapshots = Pool(slots, recurrent, torch.float32, kernels.device)
        self._budget = budget
        self._kept: dict[int, _Snapshot] = {}

    def warm(self) -> None:
        """On fresh pages, writing a snapshot can take as long as a short prompt."""
        self.snapshots.warm(min(self._budget // max(self.capacity.state_bytes, 1), _WARM_SNAPSHOTS))
        self.tokens.warm(
            min(min(self._budget, _WARM_BYTES) // max(self.capacity.token_bytes, 1), _WARM_TOKENS)
        )

    def place(self, segments: Sequence[Segment]) -> Batch:
        """Lay the segments out as rows, and find room for their snapshots."""
        if not all(segment.tokens for segment in segments):
            raise ValueError("a segment has no tokens")
        slots = self.tokens.find(sum(len(segment.tokens) for segment in segments))
        snapshots = iter(self.snapshots.find(sum(segment.keep for segment in segments)).tolist())
        children = Counter(segment.parent for segment in segments)
        numbers: dict[int | None, int] = {}
        spans: list[Span] = []
        contexts: list[Indices] = []
        reads: list[int] = []
        row = context = 0
        for segment in segments:
            parent = numbers.get(segment.parent, -1)
            if parent >= 0:
                before = _Snapshot(contexts[parent], -1)
            else:
                before = _START if segment.parent is None else self._kept[segment.parent]
            rows = len(segment.tokens)
            span = Span(
                row=row,
                rows=rows,
                read=len(reads),
                reads=rows if segment.hidden else int(segment.logits),
                context=context,
                length=len(before.slots) + rows,
                parent=parent,
                source=before.recurrent,
                target=next(snapshots) if segment.keep else -1,
                children=children[segment.handle],
            )
            numbers[segment.handle] = len(spans)
            spans.append(span)
            contexts.append(np.concatenate([before.slots, slots[row : row + rows]]))
            row, context = row + rows, context + span.length
            reads.extend(range(row - span.reads, row))
            if segment.keep:
                self._kept[segment.handle] = snapshot = _Snapshot(contexts[-1], span.target)
                self._count(snapshot, 1)
        return Batch(
            spans=spans,
            table=_tensor(spans),
            tokens=_tensor(np.concatenate([segment.tokens for segment in segments])),
            positions=_tensor(np.concatenate([np.arange(s.length - s.rows, s.length) for s in spans])),
            slots=_tensor(slots),
            context=_tensor(np.concatenate(contexts)),
            reads=_tensor(reads),
            wants_hidden=any(segment.hidden for segment in segments),
            causal_rows=tuple(segment.whole.skip for segment in segments if segment.whole),
        )

    def free(self, handles: Iterable[int]) -> None:
        for handle in handles:
            if snapshot := self._kept.pop(handle, None):
                self._count(snapshot, -1)

    def trim(self, crowded: bool) -> None:
        self.tokens.trim()
        room = self._budget - self.tokens.used_bytes() - self.snapshots.used_bytes()
        self.snapshots.trim(0 if crowded else room)

    def _count(self, snapshot: _Snapshot, change: int) -> None:
        self.tokens.references[snapshot.slots] += change
        self.snapshots.references[snapshot.recurrent] += change


def _tensor(values: object) -> torch.Tensor:
    return torch.from_numpy(np.asarray(values, np.int64))
