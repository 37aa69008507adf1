"""Merges the jobs of one worker into its prefix tree, and cuts the tree into steps."""

import itertools
import time
from collections import deque
from typing import NamedTuple

from juece_server import metrics
from juece_server.engines.interface import Capacity, Plan, Segment
from juece_server.engines.runner import Order, Reply
from juece_server.scheduling.cache import Cache
from juece_server.scheduling.draft import Draft
from juece_server.scheduling.job import Job, Lane
from juece_server.scheduling.pace import Pace
from juece_server.scheduling.tree import Node, PrefixTree, Reader

WORTH_KEEPING = 4  # a branch point gets a lasting state if that saves this many tokens


class Step(NamedTuple):
    order: Order  # for the worker
    readers: list[Reader]  # one for each of the order's readouts
    jobs: list[Job]
    tokens: int


class Scheduler:
    def __init__(self, capacity: Capacity, cache_bytes: int, hidden_bytes: int = 0) -> None:
        self.capacity = capacity
        self.pace = Pace(capacity.step_tokens)
        self._cache_bytes, self._hidden_bytes = cache_bytes, hidden_bytes
        self._handles = itertools.count()
        self._turns = [Lane.STREAM, Lane.LONG]  # these take turns to go first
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

    def add(self, job: Job) -> None:
        job.cost = max(job.size - self.tree.shared(job.scope, job.reads[0]), 1)
        ends = deque(self.tree.insert(job))
        cached = next((node.end for node in ends[0][0].kept_above()), 0)
        if cached:
            metrics.CACHE_HITS.inc()
            metrics.CACHED_TOKENS.inc(cached)
        short = job.size - cached <= self.capacity.step_tokens
        lane = Lane.STREAM if job.streamed else Lane.SHORT if short else Lane.LONG
        if lane is Lane.SHORT and (self.backlog[Lane.LONG] or self.backlog[Lane.STREAM]):
            self.pace.short_call_waits(job.size - cached)
        self.jobs[job] = lane
        self.backlog[lane] += job.cost
        self._queues[lane][job] = ends

    def remove(self, job: Job) -> None:
        """Forget a job that is done or cancelled."""
        if lane := self.jobs.pop(job, None):
            self.backlog[lane] -= job.cost
            for node, reader in self._queues[lane].pop(job, ()):
                if reader in node.readers:
                    node.readers.remove(reader)
                    node.release(1)
                    node.tidy()

    def next_step(self) -> Step | None:
        """Plan a step, on the assumption that all earlier ones will succeed."""
        draft = Draft(
            self._handles, self.capacity.step_segments, self.capacity.token_bytes, self._hidden_bytes
        )
        # Short calls go first, and get the step to themselves, but not twice in a row.
        full, background = self.pace.full, self.pace.background
        others = [next(iter(queue)) for lane in self._turns if (queue := self._queues[lane])]
        owed = self._passed_over and bool(others)
        reserved = min(background, full // 8) if owed else 0
        draft.room = full - reserved
        if not (owed and any(job.strikes for job in others)):  # a suspect needs the whole step
            self._fill(draft, Lane.SHORT)
        self._passed_over = bool(draft.parts and others and not owed)
        if not self._passed_over:
            draft.room = min(background, draft.room + reserved)
            self._turns.reverse()
            for lane in self._turns:
                self._fill(draft, lane)
            if owed and not draft.parts:  # the others were cancelled a moment ago
                return self.next_step()
        return self._commit(draft) if draft.parts else None

    def finish(self, step: Step, reply: Reply) -> None:
        for (job, number), output in zip(step.readers, reply, strict=True):
            job.deliver(number, output)

    def _fill(self, draft: Draft, lane: Lane) -> None:
        queue, planned = self._queues[lane], []
        for job, ends in queue.items():
            if job.done.done():
                continue  # cancelled a moment ago
            # A job that was there when a step failed runs alone, so that a second failure names the culprit.
            if draft.parts and (job.strikes or draft.parts[0].job.strikes):
                break
            while ends and (ends[0][1] not in ends[0][0].readers or draft.reach(ends[0][0], job)):
                ends.popleft()
            if ends:
                break
            planned.append(job)
        for job in planned:
            del queue[job]

    def _commit(self, draft: Draft) -> Step:
        free = self._update_cache(draft)
        segments, readouts, readers = [], [], []
        for node, state, _, ending in draft.parts:
            parent = state.parent.handle if state.parent else None
            keep, logits = node.state is state, bool(ending) and not node.hidden
            start = node.end - state.tokens
            segments.append(
                Segment(state.handle, parent, start, node.tokens, keep, logits, node.hidden, node.whole)
            )
            readouts += [(state.handle, job.reads[number].spans) for job, number in ending]
            readers += ending
        for node in [*(part.node for part in reversed(draft.parts)), *free]:
            node.tidy()
        jobs = list(dict.fromkeys([part.job for part in draft.parts] + [reader.job for reader in readers]))
        for job in jobs:
            if not job.started:
                job.started = True
                metrics.QUEUE_SECONDS.observe(time.monotonic() - job.arrived)
        order = Order(Plan(segments, list(free.values())), readouts, self._fresh)
        self._fresh = False
        return Step(order, readers, jobs, sum(len(segment.tokens) for segment in segments))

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
        for node, (part, _) in new.items():
            if node.state:
                cache.admit(node, part.job)
        return {node: handle for node, handle in dropped.items() if node not in new}

    def _heads(self) -> list[Node]:
        """Where the next read of each lane ends, oldest first."""
        firsts = [next(iter(queue.items())) for queue in self._queues.values() if queue]
        return [ends[0][0] for _, ends in sorted(firsts, key=lambda first: first[0].arrived)]
