"""Keeps one worker fed with steps, and replaces it when it is lost."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import NoReturn

from juece.errors import InternalError, JueceError, ResourceExhaustedError, UnavailableError
from juece_server import metrics
from juece_server.engines.runner import Description
from juece_server.model.errors import LoadError
from juece_server.scheduling.job import Job
from juece_server.scheduling.scheduler import Scheduler, Step
from juece_server.workers.worker import Worker, WorkerLostError

STRIKES = 3  # the first may be a neighbour's fault, and the second bad luck

log = logging.getLogger(__name__)


class Supervisor:
    def __init__(
        self,
        new_worker: Callable[[], Worker],
        cache_bytes: int,
        step_timeout: float | None,
        on_change: Callable[[Sequence[Job]], None],
    ) -> None:
        """`on_change` is told when `ready` or `failing` changes, and gets the jobs to move."""
        self.ready = False
        self.failing = False  # the last attempt to replace the worker failed
        self._new_worker, self._on_change = new_worker, on_change
        self._cache_bytes, self._step_timeout = cache_bytes, step_timeout
        self._worker = new_worker()
        self._running: deque[Step] = deque()
        self._since = 0.0  # when the worker began the oldest running step
        self._stale = 0  # replies still to come for steps that were given up
        self._watchdog: asyncio.Timeout | None = None
        self._task: asyncio.Task[None] | None = None
        self._kicked = False

    async def start(self) -> None:
        began = time.monotonic()
        self._plan_for(await self._worker.start())
        self._load_timeout = 60 + 10 * (time.monotonic() - began)
        self.ready = True
        self._task = asyncio.create_task(self._supervise())

    async def stop(self) -> None:
        self.ready = False
        if self._task:
            self._task.cancel()
            await asyncio.wait([self._task])
            for job in self.scheduler.reset():
                job.fail(UnavailableError("the server has stopped"))
        await self._worker.stop()

    def add(self, job: Job) -> None:
        self.scheduler.add(job)
        job.done.add_done_callback(lambda _: self.scheduler.remove(job))
        if not self._kicked:  # no timer, but jobs that arrive in the same turn of the loop share a step
            self._kicked = True
            asyncio.get_running_loop().call_soon(self._feed)

    def _plan_for(self, description: Description) -> None:
        self.description = description
        self.scheduler = Scheduler(description.capacity, self._cache_bytes, description.hidden_bytes)

    def _feed(self) -> None:
        self._kicked = False
        scheduler = self.scheduler
        while self.ready and not self._stale and self._has_room() and (step := scheduler.next_step()):
            self._worker.send(step.order)
            self._running.append(step)
            if len(self._running) == 1:
                self._begin()
            metrics.STEP_TOKENS.observe(step.tokens)
            metrics.STEP_READS.observe(sum(map(len, step.readers)))
            metrics.COMPUTED_TOKENS.inc(step.tokens)

    def _has_room(self) -> bool:
        if not self._running:
            return True
        # A step planned ahead would make a short call wait for two, and would share a suspect's blame.
        scheduler = self.scheduler
        if len(self._running) > scheduler.capacity.plans_ahead or scheduler.pace.crowded:
            return False
        return not any(job.strikes for job in scheduler.jobs)

    def _begin(self) -> None:
        self._since = time.monotonic()
        if self._watchdog and not self._watchdog.expired():
            limit = self._step_timeout if self._running or self._stale else None
            self._watchdog.reschedule(limit and asyncio.get_running_loop().time() + limit)

    async def _supervise(self) -> None:
        pause = 1
        while True:
            try:
                await (self._watch() if self.ready else self._replace())
                pause = 1
            except Exception as error:
                cause, foreseen = str(error) or repr(error), isinstance(error, LoadError | OSError)
                log.error("cannot replace a worker", extra={"cause": cause}, exc_info=not foreseen)
                self.ready, self.failing = False, True
                self._tell(self._give_up(None))
                await asyncio.sleep(pause)
                pause = min(2 * pause, 15)

    def _tell(self, jobs: Sequence[Job]) -> None:
        try:
            self._on_change(jobs)
        except Exception:
            log.exception("a worker's change was not handled")

    async def _watch(self) -> None:
        """Serve until the worker is lost."""
        try:
            async with asyncio.timeout(None) as self._watchdog:
                self._begin()
                await self._serve()
        except TimeoutError:
            self.scheduler.pace.timed_out()
            cause = f"did not finish a step in {self._step_timeout:g} s"
        except WorkerLostError as lost:
            cause = str(lost)
        except Exception:
            log.exception("the scheduler failed")
            cause = "lost its scheduler"
        self.ready, self._watchdog, self._stale = False, None, 0
        log.error("replacing a worker", extra={"cause": f"it {cause}"})
        metrics.RESTARTS.inc()
        self._tell(self._give_up(InternalError(f"this input stops the engine: a worker {cause}")))

    async def _serve(self) -> NoReturn:
        while True:
            self._feed()
            reply = await self._worker.receive()
            if self._stale:
                self._stale -= 1
            elif reply is None:
                self._split()
            else:
                step, seconds = self._running.popleft(), time.monotonic() - self._since
                self.scheduler.finish(step, reply)
                if any(job.ran_out_of_memory for job in step.jobs):  # or a long one would start over for ever
                    self.scheduler.pace.stay_small()
                self.scheduler.pace.step_took(step.work, seconds)
                metrics.STEP_SECONDS.observe(seconds)
            self._begin()

    def _split(self) -> None:
        tokens, self._stale = self._running[0].tokens, len(self._running) - 1
        log.warning("out of memory; splitting the step", extra={"tokens": tokens})
        metrics.OUT_OF_MEMORY.inc()
        for job in self._running[0].jobs:
            job.ran_out_of_memory = True
        halved = self.scheduler.pace.out_of_memory(tokens)
        for job in self._give_up(
            None if halved else ResourceExhaustedError("the engine has no memory for this input")
        ):
            self.add(job)

    def _give_up(self, error: JueceError | None) -> list[Job]:
        """Forget all state, and return the jobs to redo. With an error, running ones get strikes."""
        if error:
            for job in {job for step in self._running for job in step.jobs}:
                job.strikes += 1
                if job.strikes >= STRIKES:
                    job.fail(type(error)(error.message))
        self._running.clear()
        return [job for job in self.scheduler.reset() if not job.done.done()]

    async def _replace(self) -> None:
        lost, self._worker = self._worker, self._new_worker()
        await lost.stop()
        description = await asyncio.wait_for(self._worker.start(), self._load_timeout)
        check_alike(description, self.description)
        self.ready, self.failing = True, False
        if description.capacity != self.description.capacity:  # it is on another kind of machine
            waiting = self._give_up(None)
            self._plan_for(description)
            for job in waiting:
                self.add(job)
        self._tell(())


def check_alike(worker: Description, other: Description) -> None:
    """All of a model's answers carry one fingerprint, which covers the precision."""
    if worker.precision != other.precision:
        raise LoadError(
            f"one worker chose {worker.precision} and another {other.precision}; name one with `precision`"
        )
