"""One version of a served model. A request stays with one deployment from start to end."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from importlib.metadata import version
from typing import Any

import xxhash

from juece.results import Info, Result, Usage
from juece_server import metrics
from juece_server.engines.loading import Description
from juece_server.model.limits import check_total
from juece_server.model.reads import Read, Task, distinct_tokens
from juece_server.scheduling.job import Job, Party
from juece_server.service.admission import INLINE_CHARACTERS, Ticket
from juece_server.service.finding import Found
from juece_server.service.teams import Caller
from juece_server.tasks import TASKS
from juece_server.tasks.limits import limits
from juece_server.workers.pool import Pool
from juece_server.workers.worker import Manifest


class Deployment:
    def __init__(
        self, name: str, found: Found, manifest: Manifest, pool: Pool, described: Description
    ) -> None:
        self.manifest, setup, digest = manifest, manifest.setup, manifest.digest.result()
        self.found, self.family, self.checkpoint, self.key = found, found.family, setup.checkpoint, setup.key
        self.threads, self.capacity, self._pool = setup.options.threads, described.capacity, pool
        self.loaded_at, self._requests = time.time(), 0
        self._idle = asyncio.Event()
        family, rounding = self.family, described.precision
        if rounding == "int8" and self.checkpoint.adapter and described.base == setup.base:
            rounding += " beside its adapter"  # which is not the same as quantising their sum
        self.info = Info(
            model=name or self.checkpoint.name,
            fingerprint=xxhash.xxh3_64_hexdigest(repr((digest, family.identity, rounding)).encode()),
            engine=described.engine,
            device=described.device,
            precision=described.precision,
            workers=len(pool),
            abilities=(
                "decide",
                "tournament",
                *(("extract", "fill_slots") if family.extracts else ()),
                *(("shortlist",) if family.nearness else ()),
            ),
            question_types=family.question_types,
            limits=limits(family),
            notes=described.notes,
            version=version("juece"),
        )

    @contextmanager
    def held(self) -> Iterator[None]:
        """It stays loaded meanwhile, even if it is replaced or removed."""
        self._requests += 1
        try:
            yield
        finally:
            self._requests -= 1
            self._idle.set()

    async def idle(self) -> None:
        while self._requests:
            self._idle.clear()
            await self._idle.wait()

    async def answer(
        self, request: Any, characters: int, ticket: Ticket, caller: Caller, streamed: bool
    ) -> Result:
        team = caller.team
        party = Party(self.key, caller.scope, caller.team_id, team.share)
        with self.held():
            task = self._task(request, caller.scope)
            outputs, input_tokens, computed_tokens = None, 0, 0
            while True:
                if characters > INLINE_CHARACTERS:
                    turn = await asyncio.to_thread(_advance, task, outputs)
                else:
                    turn = _advance(task, outputs)
                if isinstance(turn, Result):
                    break
                job = Job(*turn, party, streamed, ticket.turn, ticket.admit)
                self._pool.submit(job)
                try:
                    outputs = await job.done
                finally:
                    if caller.trace:
                        caller.trace.add(job, self.info.model)
                input_tokens += sum(read.length for read in job.reads)
                computed_tokens += job.computed
        metrics.INPUT_TOKENS.labels(team.name, self.info.model).inc(input_tokens)
        usage = Usage(input_tokens, min(computed_tokens, input_tokens))  # work redone is not theirs
        return replace(turn, usage=usage, model=self.info.model, fingerprint=self.info.fingerprint)

    def _task(self, request: Any, scope: str) -> Task[Result]:
        return (yield from TASKS[type(request)](request, self.family, scope))  # only once advanced


def _advance(task: Task[Result], outputs: Any) -> Result | tuple[list[Read], int]:
    """The task's result, or its next reads and their size."""
    try:
        reads = task.send(outputs)
    except StopIteration as done:
        result: Result = done.value
        return result
    size = distinct_tokens(reads)
    check_total(size)
    return reads, size
