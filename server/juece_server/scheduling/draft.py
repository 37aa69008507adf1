"""One step while it is being put together."""

from collections.abc import Iterator
from typing import NamedTuple

from juece_server.scheduling.job import Job
from juece_server.scheduling.tree import Node, Reader, State


class Part(NamedTuple):
    """A node that the step computes."""

    node: Node
    state: State
    job: Job  # the first that needed it
    readers: list[Reader]


class Draft:
    def __init__(self, handles: Iterator[int], max_parts: int, token_bytes: int, hidden_bytes: int) -> None:
        self.parts: list[Part] = []
        self.sources: dict[Node, Job] = {}  # the nodes that parts continue from, and for whom
        self.room = 0  # in tokens
        self._handles, self._max_parts = handles, max_parts
        self._token_bytes, self._hidden_bytes = token_bytes, hidden_bytes

    def reach(self, end: Node, job: Job) -> bool:
        """Add the path from the nearest state down to `end`, or as much as there is room for."""
        path = []
        for node in end.upward():
            # A state gives no logits, so the last node is computed even if it has one.
            if node.state and node is not end:
                self.sources[node] = job
                break
            path.append(node)
        for node in reversed(path):
            if self.room <= 0 or len(self.parts) >= self._max_parts:
                return False
            if node.whole:  # it cannot be cut, so a long one has a step to itself
                if len(node.tokens) > self.room and self.parts:
                    return False
            elif len(node.tokens) > self.room:
                self._add(node.split(self.room), job)
                return False
            self._add(node, job)
        return True

    def _add(self, node: Node, job: Job) -> None:
        assert node.parent
        length = len(node.tokens)
        size = length * (self._token_bytes + node.hidden * self._hidden_bytes)
        state = State(next(self._handles), node.parent.state, length, size)
        node.state = node.state or state  # for the rest of this step at least
        readers, node.readers = node.readers, []
        if readers:
            node.release(len(readers))
        self.parts.append(Part(node, state, job, readers))
        self.room -= length
        job.computed += length
