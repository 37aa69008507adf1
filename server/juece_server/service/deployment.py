"""One loaded model with its workers. A request stays with one deployment from start to end."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import replace
from importlib.metadata import version
from typing import Any, Self

import xxhash

from juece.results import Info, Result, Usage
from juece_server import metrics
from juece_server.engines.interface import check_loadable
from juece_server.engines.runner import Setup
from juece_server.model.checkpoint import Checkpoint
from juece_server.model.errors import loading
from juece_server.model.families import family_of
from juece_server.model.family import Family
from juece_server.model.limits import check_total
from juece_server.model.opening import open_checkpoint
from juece_server.model.reads import Read, Task, distinct_tokens
from juece_server.scheduling.job import Job
from juece_server.service.admission import INLINE_CHARACTERS, Ticket
from juece_server.tasks import TASKS
from juece_server.tasks.limits import limits
from juece_server.threads import in_daemon_thread
from juece_server.workers.placement import Opened, Placed, Placement, Settings
from juece_server.workers.pool import Pool


class Deployment:
    def __init__(self, setup: Setup, family: Family, pool: Pool, digest: str) -> None:
        self.setup, self.family, self.pool = setup, family, pool
        self.loaded_at, self._requests = time.time(), 0
        self._idle = asyncio.Event()
        described = pool.description
        self.info = Info(
            model=setup.checkpoint.name,
            fingerprint=xxhash.xxh3_64_hexdigest(
                repr((digest, family.identity, described.precision)).encode()
            ),
            engine=described.engine,
            device=described.device,
            precision=described.precision,
            workers=len(pool),
            abilities=("decide", "tournament", *(("extract", "fill_slots") if family.extracts else ())),
            question_types=family.question_types,
            limits=limits(family),
            notes=described.notes,
            version=version("juece"),
        )

    @classmethod
    async def load(
        cls,
        settings: Settings,
        place: Placement,
        on_change: Callable[[], None],
        old: Checkpoint | None = None,
    ) -> Self:
        with loading(settings.model):
            preparing = in_daemon_thread(_prepare, settings, place, old)
            (setup, workers), family, digest = await asyncio.wrap_future(preparing)
            pool = Pool(workers, setup.options.cache_bytes, settings.step_timeout, on_change)
            try:
                await pool.start()
                return cls(setup, family, pool, await asyncio.wrap_future(digest))
            except BaseException:
                await pool.stop()
                raise

    async def retire(self) -> None:
        """Stop the workers once the requests in progress have ended."""
        try:
            while self._requests:
                self._idle.clear()
                await self._idle.wait()
        finally:
            await self.pool.stop()

    async def answer(
        self, request: Any, characters: int, ticket: Ticket, scope: str, streamed: bool
    ) -> Result:
        self._requests += 1
        try:
            task = self._task(request, scope)
            outputs, input_tokens, computed_tokens = None, 0, 0
            while True:
                if characters > INLINE_CHARACTERS:
                    turn = await asyncio.to_thread(_advance, task, outputs)
                else:
                    turn = _advance(task, outputs)
                if isinstance(turn, Result):
                    break
                job = Job(*turn, scope, streamed, ticket.turn, ticket.admit)
                self.pool.submit(job)
                outputs = await job.done
                input_tokens += sum(read.length for read in job.reads)
                computed_tokens += job.computed
        finally:
            self._requests -= 1
            self._idle.set()
        metrics.INPUT_TOKENS.inc(input_tokens)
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


def _prepare(
    settings: Settings, place: Placement, old: Checkpoint | None
) -> tuple[Placed, Family, Future[str]]:
    def check(bare: Checkpoint) -> None:
        family_of(bare)
        check_loadable(bare, settings.engine)

    checkpoint = open_checkpoint(settings.model, settings.adapter, settings.revision, check)
    if old:
        checkpoint.check_succeeds(old)
    stamp, family = checkpoint.stamp(), family_of(checkpoint)
    digest = in_daemon_thread(checkpoint.digest)
    return place(Opened(checkpoint, stamp, family.network, digest), settings), family, digest
