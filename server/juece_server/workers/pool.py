"""The workers, which all hold every model, and which of them gets a job."""

import asyncio
from collections.abc import Callable, Sequence

from juece.errors import UnavailableError
from juece_server import metrics
from juece_server.engines.loading import Description
from juece_server.scheduling.job import Job, Lane
from juece_server.workers.supervisor import Supervisor, check_alike
from juece_server.workers.worker import Manifest, Worker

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
        self.descriptions: dict[str, Description] = {}  # of the loaded models, by key

    async def load(self, model: Manifest) -> Description:
        """Into every worker, or else into none. The first load starts them."""
        key = model.setup.key
        if key not in self.descriptions:
            loads = (supervisor.load(model) for supervisor in self._supervisors)
            outcomes = await asyncio.gather(*loads, return_exceptions=True)
            try:
                for outcome in outcomes:
                    if isinstance(outcome, BaseException):
                        raise outcome
                    check_alike(outcome, self.descriptions.setdefault(key, outcome))
            except BaseException:
                await self.unload(key)
                raise
        return self.descriptions[key]

    def restore_from(self, model: Manifest) -> None:
        """New workers get this model from here. The path that it first came by may lead elsewhere by then."""
        for supervisor in self._supervisors:
            supervisor.restore_from(model)

    async def unload(self, key: str) -> None:
        """It must have no more jobs."""
        self.descriptions.pop(key, None)
        await asyncio.gather(*(supervisor.unload(key) for supervisor in self._supervisors))

    async def stop(self) -> None:
        await asyncio.gather(*(supervisor.stop() for supervisor in self._supervisors))

    def __len__(self) -> int:
        return len(self._supervisors)

    def holding(self, key: str) -> list[Supervisor]:
        """The workers that have the model, or that are being replaced and should soon."""
        return [supervisor for supervisor in self._supervisors if key not in supervisor.missing]

    def rate(self, key: str) -> float:
        """The model's tokens a second, lately; 0 until its first step."""
        return sum(supervisor.scheduler.models[key].engine.pace.rate for supervisor in self._supervisors)

    def update_gauges(self) -> None:
        schedulers = [supervisor.scheduler for supervisor in self._supervisors]
        metrics.WORKERS.set(sum(supervisor.ready for supervisor in self._supervisors))
        metrics.CACHE_BYTES.set(sum(scheduler.cache.bytes for scheduler in schedulers))
        for lane in Lane:
            metrics.QUEUED_TOKENS.labels(lane).set(sum(scheduler.backlog[lane] for scheduler in schedulers))

    def submit(self, job: Job) -> None:
        usable = self.holding(job.party.model)
        # Each suspect waits for a replacement, so that one bad input cannot take down every worker.
        usable = [supervisor for supervisor in usable if supervisor.ready != bool(job.strikes)] or usable
        if not usable:
            job.fail(UnavailableError("no worker can be started; the server's log says why"))
        else:
            chosen = usable[0] if len(usable) == 1 else min(usable, key=lambda one: _wait(one, job))
            job.worker = self._supervisors.index(chosen)
            chosen.add(job)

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
        background = min(background, scheduler.models[job.party.model].engine.pace.background)
    return scheduler.backlog[Lane.SHORT] + background + LOYALTY * cost
