"""Merges the jobs of one worker into its prefix tree, and cuts the tree into steps."""

import asyncio
import itertools
import time
from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeAlias

from juece_server import metrics
from juece_server.engines.interface import Plan
from juece_server.engines.loading import Description
from juece_server.engines.runner import Order, Reply
from juece_server.model.reads import Output
from juece_server.scheduling.cache import Cache
from juece_server.scheduling.draft import Draft
from juece_server.scheduling.fairness import Account, Fairness
from juece_server.scheduling.hosted import Hosted, Tally
from juece_server.scheduling.job import Job, Lane, Party, Turn
from juece_server.scheduling.tree import Node, PrefixTree, Reader

WORTH_KEEPING = 4  # a branch point gets a lasting snapshot if that saves this many tokens
DELIVERED_AT_ONCE = 16

Lines: TypeAlias = dict[Lane, list[Job]]  # of one team; no lane in it is empty


class Step(NamedTuple):
    order: Order  # for the worker
    engine: Tally
    readers: list[list[Reader]]  # of each of the order's readouts
    jobs: list[Job]
    tokens: Counter[Party]
    work: int  # with the span head's
    turn: Turn | None  # of the caller that went first after the short calls


class Scheduler:
    def __init__(self, cache_bytes: int) -> None:
        self.models: dict[str, Hosted] = {}
        self._engines: dict[str, Tally] = {}
        self._cache_bytes = cache_bytes
        self._handles, self._steps = itertools.count(), itertools.count(1)
        self._hurried: str | None = None  # the last team with little to do whose short call had to wait
        self._start_over()

    def _start_over(self) -> None:
        self.tree, self.cache, self._teams = PrefixTree(), Cache(self._cache_bytes), Fairness()
        self.jobs: dict[Job, Lane] = {}  # every unfinished job
        self.backlog = dict.fromkeys(Lane, 0)  # their cost
        self._queues: dict[Lane, dict[Job, deque[tuple[Node, Reader]]]] = {lane: {} for lane in Lane}
        self._fresh = True
        for engine in self._engines.values():
            engine.snapshots = engine.tokens = 0

    def reset(self) -> list[Job]:
        """Forget every snapshot, as the worker will at the next step. Returns the unfinished jobs."""
        jobs = list(self.jobs)
        self._start_over()
        return jobs

    def host(self, key: str, described: Description) -> None:
        """The worker has loaded this model. A replacement on another kind of machine has other limits."""
        engine = self._engines.get(described.base)
        if not engine or engine.capacity != described.capacity:
            engine = self._engines[described.base] = Tally(described.capacity)
        self.models[key] = Hosted(key, engine, described.hidden_bytes)

    def forget(self, key: str) -> None:
        """The model has no more jobs, and the worker will free its snapshots with it."""
        model = self.models.pop(key)
        for node in [node for node in self.cache.kept if node.snapshot and node.snapshot.model is model]:
            self.cache.drop(node)
            node.tidy()
        used = {one.engine for one in self.models.values()}
        self._engines = {base: engine for base, engine in self._engines.items() if engine in used}

    def appraise(self, job: Job) -> tuple[Lane, int, int]:
        """The lane that the job would take, the tokens that it finds kept, and the work that it would add."""
        kept, shared = self.tree.shared(job)
        short = job.work - kept <= self.models[job.party.model].engine.capacity.step_tokens
        lane = Lane.STREAM if job.streamed else Lane.SHORT if short else Lane.LONG
        return lane, kept, max(job.work - shared, 1)

    def add(self, job: Job) -> None:
        lane, kept, job.cost = self.appraise(job)
        job.admit(lane, job.cost)
        if kept:
            metrics.CACHE_HITS.inc()
            metrics.CACHED_TOKENS.inc(kept)
        if lane is Lane.SHORT:
            self._notice_waiting(job, job.work - kept)
            self._teams[job.party.team].short_backlog += job.cost
        self.jobs[job] = lane
        self.backlog[lane] += job.cost
        self._queues[lane][job] = deque(self.tree.insert(job))

    def _notice_waiting(self, job: Job, size: int) -> None:
        """Steps shrink for a short call that meets long work, or another team's flood."""
        own = self._teams[job.party.team].short_backlog
        step = self.models[job.party.model].engine.capacity.step_tokens
        if flooded := own < step < self.backlog[Lane.SHORT] - own:
            self._hurried = job.party.team
        if flooded or self.backlog[Lane.LONG] or self.backlog[Lane.STREAM]:
            for engine in self._engines.values():
                engine.pace.short_call_waits(size)

    def remove(self, job: Job) -> None:
        """Forget a job that is done or cancelled."""
        if lane := self.jobs.pop(job, None):
            self.backlog[lane] -= job.cost
            if lane is Lane.SHORT:
                self._teams[job.party.team].short_backlog -= job.cost
            for node, reader in self._queues[lane].pop(job, ()):
                if reader in node.readers:
                    node.release([reader])
                    node.tidy()

    def next_step(self) -> Step | None:
        """Plan a step, on the assumption that all earlier ones will succeed."""
        while teams := self._teams.order(lines := self._lines()):
            draft, turn = self._draft(teams[0], lines[teams[0]])
            if not draft.parts:  # its reads were planned with equal ones
                continue
            # Any room left takes a short call of each other team, so that many small callers share a pass.
            for team in teams[1:]:
                first = lines[team].get(Lane.SHORT, [])[:1]
                self._fill(draft, Lane.SHORT, [job for job in first if job.cost <= draft.room])
            return self._commit(draft, turn)
        return None

    def finish(self, step: Step, reply: Reply, seconds: float) -> None:
        for readers, output in zip(step.readers, reply, strict=True):
            _deliver(readers, output)
        if step.turn:
            step.turn.go_last()  # also behind those who came meanwhile
        each = seconds / step.tokens.total()
        for party, tokens in step.tokens.items():
            self._teams.charge(party.team, each * tokens / party.share)

    def _lines(self) -> dict[str, Lines]:
        """Each team's jobs, caller by caller. Short calls never go last, so they keep their order."""
        lines: dict[str, Lines] = defaultdict(dict)
        for lane, queue in self._queues.items():
            if jobs := [job for job in queue if not job.done.done()]:
                jobs[0].turn.crowded_out = False
            for job in sorted(jobs, key=lambda job: job.turn.place):
                if not job.turn.crowded_out:
                    lines[job.party.team].setdefault(lane, []).append(job)
        return lines

    def _draft(self, team: str, lines: Lines) -> tuple[Draft, Turn | None]:
        """Short calls go first, and get the step to themselves, but not twice in a row."""
        account = self._teams[team]
        short = sorted(lines.get(Lane.SHORT, []), key=lambda job: account.served.get(job.party.model, 0))
        others = [lines[lane][0] for lane in reversed(account.lanes) if lane in lines]
        owed = account.passed_over and bool(others)
        # A suspect needs a step to itself, as does another model, and so may a read that cannot be cut.
        if short and owed and any(_needs_own_step(job, short[0]) for job in others):
            short = []
        draft = Draft(self._handles, self.models[(short or others)[0].party.model])
        pace = draft.model.engine.pace
        reserved = min(pace.background, pace.full // 8) if owed else 0
        draft.room = max((pace.background if self._floods(team, account, draft) else pace.full) - reserved, 1)
        self._fill(draft, Lane.SHORT, short)
        if taken := len(draft.parts):
            account.served[draft.model.key] = next(self._steps)
        account.passed_over = bool(taken and others and not owed)
        if others and not account.passed_over:
            draft.room = min(pace.background, max(draft.room, 0) + reserved)
            account.lanes.reverse()
            for lane in account.lanes:
                self._fill(draft, lane, lines.get(lane, []))
        return draft, draft.parts[taken].job.turn if len(draft.parts) > taken else None

    def _floods(self, team: str, account: Account, draft: Draft) -> bool:
        """Whether this team's short calls are holding up another's."""
        return self._hurried not in (None, team) and account.short_backlog > draft.model.engine.pace.full

    def _fill(self, draft: Draft, lane: Lane, line: Sequence[Job]) -> None:
        for job in line:
            if job.party.model != draft.model.key:
                continue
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
        segments, readouts, readers, tokens = [], [], list[list[Reader]](), Counter[Party]()
        for part in draft.parts:
            tokens[part.job.party] += part.snapshot.tokens
            segments.append(part.segment())
            readouts += [(part.snapshot.handle, layout) for layout in part.readouts]
            readers += part.readouts.values()
        for node in [*(part.node for part in reversed(draft.parts)), *free]:
            node.tidy()
        served = [part.job for part in draft.parts] + [job for equal in readers for job, _ in equal]
        jobs = list(dict.fromkeys(served))
        for job in jobs:
            if not job.started:
                job.started = time.monotonic()
                metrics.QUEUE_SECONDS.observe(job.started - job.arrived)
        order = Order(draft.model.key, Plan(segments, list(free.values())), readouts, self._fresh)
        self._fresh = False
        return Step(order, draft.model.engine, readers, jobs, tokens, draft.work, turn)

    def _update_cache(self, draft: Draft) -> dict[Node, int]:
        """Decide which snapshots outlive the step. Returns the older ones that do not, with their handles."""
        cache = self.cache
        for node, job in draft.sources.items():
            cache.touch(node, job)
        # Ask first: the answers depend on the snapshots that the step's own nodes still have.
        spent = cache.spent()
        new = {
            part.node: (part, part.node.is_needed())
            for part in draft.parts
            if part.node.snapshot is part.snapshot
        }
        saved: dict[Node | None, int] = {}  # tokens since the last lasting snapshot
        for node, (part, needed) in new.items():
            since = saved.get(node.parent, 0) + part.snapshot.tokens
            lasting = node.marked or (len(node.children) > 1 and since >= WORTH_KEEPING)
            saved[node] = 0 if lasting else since
            if lasting or needed:
                cache.keep(node, lasting)
            else:
                node.snapshot = None
        victims = cache.victims(draft.model.engine, self._heads())
        dropped = {node: cache.drop(node) for node in itertools.chain(spent, victims)}
        for job, end in self._begun() if dropped else ():
            nearest = next((node for node in end.upward() if node.snapshot or node in dropped), None)
            job.turn.crowded_out |= nearest in dropped  # more turns would only lose more
        for node, (part, _) in new.items():
            if node.snapshot:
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


def _needs_own_step(job: Job, beside: Job) -> bool:
    return bool(job.strikes or job.reads[0].whole) or job.party.model != beside.party.model


def _deliver(readers: list[Reader], output: Output) -> None:
    """A few in each turn of the loop: thousands may share an output, and each then words its answer."""
    for job, number in readers[:DELIVERED_AT_ONCE]:
        job.deliver(number, output)
    if rest := readers[DELIVERED_AT_ONCE:]:
        asyncio.get_running_loop().call_soon(_deliver, rest, output)
