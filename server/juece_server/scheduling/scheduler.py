"""Merges the jobs of one worker into its prefix tree, and cuts the tree into steps."""

import asyncio
import itertools
import time
from collections import deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from juece_server import metrics
from juece_server.engines.interface import Capacity, Plan, Segment
from juece_server.engines.runner import Order, Reply
from juece_server.model.reads import Output
from juece_server.scheduling.cache import Cache
from juece_server.scheduling.draft import Draft
from juece_server.scheduling.job import Job, Lane, Turn
from juece_server.scheduling.pace import Pace
from juece_server.scheduling.tree import Node, PrefixTree, Reader

WORTH_KEEPING = 4  # a branch point gets a lasting state if that saves this many tokens
DELIVERED_AT_ONCE = 16


class Step(NamedTuple):
    order: Order  # for the worker
    readers: list[list[Reader]]  # of each of the order's readouts
    jobs: list[Job]
    tokens: int
    work: int  # with the span head's
    turn: Turn | None  # of the caller that went first after the short calls


class Scheduler:
    def __init__(self, capacity: Capacity, cache_bytes: int, hidden_bytes: int = 0) -> None:
        self.capacity = capacity
        self.pace = Pace(capacity.step_tokens)
        self._cache_bytes, self._hidden_bytes = cache_bytes, hidden_bytes
        self._handles = itertools.count()
        self._lanes = [Lane.STREAM, Lane.LONG]  # these take turns to go first
        self._passed_over = False  # the last step held short calls only, while other work waited
        self._start_over()

    def _start_over(self) -> None:
        self.tree = PrefixTree()
        self.cache = Cache(self.capacity, self._cache_bytes)
        self.jobs: dict[Job, Lane] = {}  # every unfinished job
        self.backlog = dict.fromkeys(Lane, 0)  # their cost
        self._queues: dict[Lane, dict[Job, deque[tuple[Node, Reader]]]] = {lane: {} for lane in Lane}
        self._fresh = True

    def reset(self) -> list[Job]:
        """Forget every state, as the worker will at the next step. Returns the unfinished jobs."""
        jobs = list(self.jobs)
        self._start_over()
        return jobs

    def appraise(self, job: Job) -> tuple[Lane, int, int]:
        """The lane that the job would take, the tokens that it finds kept, and the work that it would add."""
        kept, shared = self.tree.shared(job.scope, job.reads[0])
        short = job.work - kept <= self.capacity.step_tokens
        lane = Lane.STREAM if job.streamed else Lane.SHORT if short else Lane.LONG
        return lane, kept, max(job.work - shared, 1)

    def add(self, job: Job) -> None:
        lane, kept, job.cost = self.appraise(job)
        job.admit(lane, job.cost)
        if kept:
            metrics.CACHE_HITS.inc()
            metrics.CACHED_TOKENS.inc(kept)
        if lane is Lane.SHORT and (self.backlog[Lane.LONG] or self.backlog[Lane.STREAM]):
            self.pace.short_call_waits(job.work - kept)
        self.jobs[job] = lane
        self.backlog[lane] += job.cost
        self._queues[lane][job] = deque(self.tree.insert(job))

    def remove(self, job: Job) -> None:
        """Forget a job that is done or cancelled."""
        if lane := self.jobs.pop(job, None):
            self.backlog[lane] -= job.cost
            for node, reader in self._queues[lane].pop(job, ()):
                if reader in node.readers:
                    node.release([reader])
                    node.tidy()

    def next_step(self) -> Step | None:
        """Plan a step, on the assumption that all earlier ones will succeed."""
        draft = Draft(
            self._handles, self.capacity.step_segments, self.capacity.token_bytes, self._hidden_bytes
        )
        # Short calls go first, and get the step to themselves, but not twice in a row.
        full, background = self.pace.full, self.pace.background
        others = {lane: jobs for lane in self._lanes if (jobs := self._line(lane))}
        owed = self._passed_over and bool(others)
        reserved = min(background, full // 8) if owed else 0
        draft.room = full - reserved
        # A suspect needs a step to itself, and so may a read that cannot be cut.
        if not (owed and any(first.strikes or first.reads[0].whole for first, *_ in others.values())):
            self._fill(draft, Lane.SHORT, self._line(Lane.SHORT))
        short = len(draft.parts)
        self._passed_over = bool(short and others and not owed)
        if not self._passed_over:
            draft.room = min(background, max(draft.room, 0) + reserved)
            self._lanes.reverse()
            for lane in self._lanes:
                self._fill(draft, lane, others.get(lane, ()))
            if owed and not draft.parts:  # the others' reads were planned with equal ones
                return self.next_step()
        turn = draft.parts[short].job.turn if len(draft.parts) > short else None
        return self._commit(draft, turn) if draft.parts else None

    def finish(self, step: Step, reply: Reply) -> None:
        for readers, output in zip(step.readers, reply, strict=True):
            _deliver(readers, output)
        if step.turn:
            step.turn.go_last()  # also behind those who came meanwhile

    def _line(self, lane: Lane) -> list[Job]:
        """A lane's jobs, caller by caller. Short calls never go last, so they keep their order."""
        jobs = [job for job in self._queues[lane] if not job.done.done()]
        if jobs:
            jobs[0].turn.crowded_out = False
        return sorted((job for job in jobs if not job.turn.crowded_out), key=lambda job: job.turn.place)

    def _fill(self, draft: Draft, lane: Lane, line: Sequence[Job]) -> None:
        for job in line:
            # A job that was there when a step failed runs alone, so that a second failure names the culprit.
            if draft.parts and (job.strikes or draft.parts[0].job.strikes):
                return
            ends = self._queues[lane][job]
            while ends:
                node, reader = ends[0]
                if reader in node.readers:
                    draft.reach(node, job)
                if reader in node.readers:
                    return
                ends.popleft()
            del self._queues[lane][job]

    def _commit(self, draft: Draft, turn: Turn | None) -> Step:
        if turn:
            turn.go_last()
        free = self._update_cache(draft)
        segments, readouts, readers = [], [], list[list[Reader]]()
        for node, state, _, ending in draft.parts:
            parent = state.parent.handle if state.parent else None
            keep, logits = node.state is state, bool(ending) and not node.hidden
            start = node.end - state.tokens
            segments.append(
                Segment(state.handle, parent, start, node.tokens, keep, logits, node.hidden, node.whole)
            )
            readouts += [(state.handle, spans) for spans in ending]
            readers += ending.values()
        for node in [*(part.node for part in reversed(draft.parts)), *free]:
            node.tidy()
        jobs = list(
            dict.fromkeys([part.job for part in draft.parts] + [job for own in readers for job, _ in own])
        )
        for job in jobs:
            if not job.started:
                job.started = True
                metrics.QUEUE_SECONDS.observe(time.monotonic() - job.arrived)
        order = Order(Plan(segments, list(free.values())), readouts, self._fresh)
        self._fresh = False
        return Step(order, readers, jobs, sum(len(segment.tokens) for segment in segments), draft.work, turn)

    def _update_cache(self, draft: Draft) -> dict[Node, int]:
        """Decide which states outlive the step. Returns the older ones that do not, with their handles."""
        cache = self.cache
        for node, job in draft.sources.items():
            cache.touch(node, job)
        # Ask first: the answers depend on the states that the step's own nodes still have.
        spent = cache.spent()
        new = {
            part.node: (part, part.node.is_needed()) for part in draft.parts if part.node.state is part.state
        }
        saved: dict[Node | None, int] = {}  # tokens since the last lasting state
        for node, (part, needed) in new.items():
            since = saved.get(node.parent, 0) + part.state.tokens
            lasting = node.marked or (len(node.children) > 1 and since >= WORTH_KEEPING)
            saved[node] = 0 if lasting else since
            if lasting or needed:
                cache.keep(node, lasting)
            else:
                node.state = None
        dropped = {node: cache.drop(node) for node in itertools.chain(spent, cache.victims(self._heads()))}
        for job, end in self._begun() if dropped else ():
            nearest = next((node for node in end.upward() if node.state or node in dropped), None)
            job.turn.crowded_out |= nearest in dropped  # more turns would only lose more
        for node, (part, _) in new.items():
            if node.state:
                cache.admit(node, part.job)
        return {node: handle for node, handle in dropped.items() if node not in new}

    def _heads(self) -> Iterator[Node]:
        """Where the next read ends: of each lane's oldest job, oldest first, then of the cheapest begun."""
        firsts = [next(iter(queue.items())) for queue in self._queues.values() if queue]
        yield from (ends[0][0] for _, ends in sorted(firsts, key=lambda first: first[0].arrived))
        if begun := [(job, end) for job, end in self._begun() if not job.turn.crowded_out]:
            yield min(begun, key=lambda one: one[0].cost)[1]

    def _begun(self) -> list[tuple[Job, Node]]:
        """The jobs that have had a part of a step and wait for more, each with its next read's end."""
        queued = (item for queue in self._queues.values() for item in queue.items())
        return [(job, ends[0][0]) for job, ends in queued if job.computed]


def _deliver(readers: list[Reader], output: Output) -> None:
    """A few in each turn of the loop: thousands may share an output, and each then words its answer."""
    for job, number in readers[:DELIVERED_AT_ONCE]:
        job.deliver(number, output)
    if rest := readers[DELIVERED_AT_ONCE:]:
        asyncio.get_running_loop().call_soon(_deliver, rest, output)
