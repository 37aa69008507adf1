"""Which snapshots a worker keeps, and what they cost."""

from collections import OrderedDict
from collections.abc import Iterable, Iterator
from itertools import chain, islice

from juece_server.scheduling.hosted import Tally
from juece_server.scheduling.job import Job
from juece_server.scheduling.tree import Node, Snapshot

OWN_VISITS = 3  # the rounds of one large tournament


class Cache:
    """The budget is for all of the worker's engines together."""

    def __init__(self, budget: int) -> None:
        self._budget = budget
        self.kept: OrderedDict[Node, None] = OrderedDict()  # least recently used first
        self._scaffolding: dict[Node, None] = {}  # kept only while a waiting read needs it
        self._on_trial: dict[Node, None] = {}  # made for one item of a stream, so the first to go
        self.bytes = 0

    def keep(self, node: Node, lasting: bool) -> None:
        self.kept[node] = None
        if not lasting:
            self._scaffolding[node] = None
        self._use(node.snapshot, 1)

    def touch(self, node: Node, job: Job) -> None:
        """The job resumes from this node."""
        if node in self.kept and _is_proven(node, job):
            self.kept.move_to_end(node)
            self._on_trial.pop(node, None)

    def admit(self, node: Node, job: Job) -> None:
        """A snapshot made for this job has survived its own step."""
        if not _is_proven(node, job):
            self._on_trial[node] = None

    def spent(self) -> list[Node]:
        """The scaffolding that no read needs any more."""
        return [node for node in self._scaffolding if not node.is_needed()]

    def drop(self, node: Node) -> int:
        """Forget a node's snapshot, and return its handle."""
        assert node.snapshot
        del self.kept[node]
        self._scaffolding.pop(node, None)
        self._on_trial.pop(node, None)
        self._use(node.snapshot, -1)
        handle, node.snapshot = node.snapshot.handle, None
        return handle

    def victims(self, engine: Tally, heads: Iterable[Node]) -> Iterator[Node]:
        """Yield nodes, which the caller drops, until the rest fits after a step of this engine.

        `heads` are the reads that run next, oldest first. Their snapshots outrank the byte budget, or a
        prompt larger than it would never end. They yield only to the engine's own limits.
        """
        if self._fits(engine):
            return
        nearest = (node for head in heads for node in islice(head.kept_above(), 2))
        pinned = dict.fromkeys(node for node in nearest if node.is_needed())
        loose = [node for node in {**self._on_trial, **self.kept} if node not in pinned]
        for node in chain((node for node in loose if not node.is_needed()), reversed(loose)):
            if self._fits(engine):
                return
            if node.snapshot and (self.bytes > self._budget or node.snapshot.model.engine is engine):
                yield node
        for node in reversed(pinned):
            if node.snapshot and node.snapshot.model.engine is engine and engine.is_overfull:
                yield node

    def _fits(self, engine: Tally) -> bool:
        return self.bytes <= self._budget and not engine.is_overfull

    def _use(self, snapshot: Snapshot | None, change: int) -> None:
        """Add or remove a user. A snapshot's first user holds its ancestors, and its last lets them go."""
        assert snapshot
        engine = snapshot.model.engine
        engine.snapshots += change
        self.bytes += change * engine.capacity.state_bytes
        while snapshot:
            snapshot.users += change
            if snapshot.users != (change > 0):
                return
            engine.tokens += change * snapshot.tokens
            self.bytes += change * snapshot.bytes
            snapshot = snapshot.parent


def _is_proven(node: Node, job: Job) -> bool:
    """Whether a snapshot is likely to be asked for again. Those of a stream's items seldom are."""
    return not job.streamed or node.visits > OWN_VISITS
