"""The workers of one model, and which of them gets a job."""

import asyncio
from collections.abc import Callable, Sequence

from juece.errors import UnavailableError
from juece_server import metrics
from juece_server.engines.runner import Description
from juece_server.scheduling.job import Job, Lane
from juece_server.workers.supervisor import Supervisor, check_alike
from juece_server.workers.worker import Worker

LOYALTY = 4  # a worker that holds N tokens of a job gets it, until it is this many times N tokens busier


class Pool:
    def __init__(
        self,
        workers: Sequence[Callable[[], Worker]],
        cache_bytes: int,
        step_timeout: float | None,
        on_change: Callable[[], None],
    ) -> None:
        self._supervisors = [Supervisor(new, cache_bytes, step_timeout, self._move) for new in workers]
        self._on_change = on_change

    async def start(self) -> None:
        """If it fails, call `stop`."""
        starts = [asyncio.create_task(supervisor.start()) for supervisor in self._supervisors]
        try:
            await asyncio.gather(*starts)
            for supervisor in self._supervisors:
                check_alike(supervisor.description, self.description)
        finally:
            for start in starts:
                start.cancel()
            await asyncio.wait(starts)

    async def stop(self) -> None:
        await asyncio.gather(*(supervisor.stop() for supervisor in self._supervisors))

    def __len__(self) -> int:
        return len(self._supervisors)

    @property
    def description(self) -> Description:
        return self._supervisors[0].description

    @property
    def is_down(self) -> bool:
        return all(supervisor.failing for supervisor in self._supervisors)

    @property
    def is_short_of_workers(self) -> bool:
        return any(supervisor.failing for supervisor in self._supervisors)

    @property
    def rate(self) -> float:
        """Tokens a second, lately; 0 until the first step."""
        return sum(supervisor.scheduler.pace.rate for supervisor in self._supervisors)

    def update_gauges(self) -> None:
        schedulers = [supervisor.scheduler for supervisor in self._supervisors]
        metrics.WORKERS.set(sum(supervisor.ready for supervisor in self._supervisors))
        metrics.CACHE_BYTES.set(sum(scheduler.cache.bytes for scheduler in schedulers))
        for lane in Lane:
            metrics.QUEUED_TOKENS.labels(lane).set(sum(scheduler.backlog[lane] for scheduler in schedulers))

    def submit(self, job: Job) -> None:
        usable = [supervisor for supervisor in self._supervisors if not supervisor.failing]
        # Each suspect waits for a replacement, so that one bad input cannot take down every worker.
        usable = [supervisor for supervisor in usable if supervisor.ready != bool(job.strikes)] or usable
        if not usable:
            job.fail(UnavailableError("no worker can be started; the server's log says why"))
        else:
            (usable[0] if len(usable) == 1 else min(usable, key=lambda one: _wait(one, job))).add(job)

    def _move(self, jobs: Sequence[Job]) -> None:
        for job in jobs:
            self.submit(job)
        self._on_change()


def _wait(supervisor: Supervisor, job: Job) -> int:
    """In tokens. A short call passes all other work but the step that is running."""
    scheduler = supervisor.scheduler
    lane, _, cost = scheduler.appraise(job)
    background = scheduler.backlog[Lane.LONG] + scheduler.backlog[Lane.STREAM]
    if lane is Lane.SHORT:
        background = min(background, scheduler.pace.background)
    return scheduler.backlog[Lane.SHORT] + background + LOYALTY * cost
