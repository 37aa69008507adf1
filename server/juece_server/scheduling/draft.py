"""One step while it is being put together."""

from collections.abc import Iterator
from typing import NamedTuple

from juece_server.engines.interface import Segment
from juece_server.model.reads import Layout
from juece_server.scheduling.hosted import Hosted
from juece_server.scheduling.job import Job
from juece_server.scheduling.tree import Node, Reader, Snapshot


class Part(NamedTuple):
    """A node that the step computes."""

    node: Node
    snapshot: Snapshot
    job: Job  # the first that needed it
    readouts: dict[Layout | None, list[Reader]]  # equal reads share one

    def segment(self) -> Segment:
        """Once the cache has decided whether the node keeps its snapshot."""
        node, snapshot = self.node, self.snapshot
        parent = snapshot.parent.handle if snapshot.parent else None
        keep, logits = node.snapshot is snapshot, bool(self.readouts) and not node.hidden
        start = node.end - snapshot.tokens
        return Segment(snapshot.handle, parent, start, node.tokens, keep, logits, node.hidden, node.whole)


class Draft:
    def __init__(self, handles: Iterator[int], model: Hosted) -> None:
        self.parts: list[Part] = []
        self.sources: dict[Node, Job] = {}  # the nodes that parts continue from, and for whom
        self.room = self.work = 0  # in tokens, and the span head's work as if it were tokens
        self.model, self._handles, self._capacity = model, handles, model.engine.capacity

    def reach(self, end: Node, job: Job) -> None:
        """Add the path from the nearest snapshot down to `end`, or as much as there is room for."""
        path = []
        for node in end.upward():
            # A snapshot gives no logits, so the last node is computed even if it has one.
            if node.snapshot and node is not end:
                self.sources[node] = job
                break
            path.append(node)
        for node in reversed(path):
            if self.room <= 0 or len(self.parts) >= self._capacity.step_segments:
                return
            if len(node.tokens) <= self.room or (node.whole and not self.parts):
                self._add(node, job)
            elif not node.whole:  # a whole read cannot be cut, so a long one has a step to itself
                self._add(node.split(self.room), job)

    def _add(self, node: Node, job: Job) -> None:
        assert node.parent
        length = len(node.tokens)
        size = length * (self._capacity.token_bytes + node.hidden * self.model.hidden_bytes)
        snapshot = Snapshot(next(self._handles), node.parent.snapshot, length, size, self.model)
        node.snapshot = node.snapshot or snapshot  # for the rest of this step at least
        job.computed += length
        self._charge(length)
        readouts: dict[Layout | None, list[Reader]] = {}
        for reader, spans in node.readers.items():
            if equal := readouts.get(spans):
                equal.append(reader)
            elif self.room > 0 or not readouts:  # the others wait, and the node is computed again
                readouts[spans] = [reader]
                self._charge(spans.work if spans else 0)
        for readers in readouts.values():
            node.release(readers)
        self.parts.append(Part(node, snapshot, job, readouts))

    def _charge(self, work: int) -> None:
        self.room -= work
        self.work += work
