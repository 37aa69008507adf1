"""Keeps one worker fed with steps, and blames the jobs of those that fail."""

import asyncio
import logging
import time
from collections import deque
from contextlib import suppress
from typing import NoReturn

from juece.errors import JueceError, ResourceExhaustedError
from juece_server import metrics
from juece_server.scheduling.job import Job
from juece_server.scheduling.scheduler import Scheduler, Step
from juece_server.workers.worker import Worker, WorkerLostError

STRIKES = 3  # the first may be a neighbour's fault, and the second bad luck

log = logging.getLogger(__name__)


class Feeder:
    """It outlives its workers, and jobs wait in it while there is none."""

    def __init__(self, scheduler: Scheduler, step_timeout: float | None) -> None:
        self._scheduler, self._step_timeout = scheduler, step_timeout
        self._worker: Worker | None = None
        self._running: deque[Step] = deque()
        self._since = 0.0  # when the worker began the oldest running step
        self._stale = 0  # replies still to come for steps that were given up
        self._watchdog: asyncio.Timeout | None = None
        self._kicked = False

    def add(self, job: Job) -> None:
        self._scheduler.add(job)
        job.done.add_done_callback(lambda _: self._scheduler.remove(job))
        if not self._kicked:  # no timer, but jobs that arrive in the same turn of the loop share a step
            self._kicked = True
            asyncio.get_running_loop().call_soon(self._feed)

    async def serve(self, worker: Worker) -> NoReturn:
        """Until the worker is lost."""
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(None) as self._watchdog:
                    self._worker = worker
                    await self._serve(worker)
        finally:
            self._worker, self._watchdog, self._stale = None, None, 0
        for step in self._running:
            step.engine.pace.timed_out()
        raise WorkerLostError(f"did not finish a step in {self._step_timeout:g} s")

    def give_up(self, error: JueceError | None) -> list[Job]:
        """Forget every snapshot, and return the jobs to redo. With an error, running ones get strikes."""
        if error:
            for job in {job for step in self._running for job in step.jobs}:
                job.strikes += 1
                if job.strikes >= STRIKES:
                    job.fail(type(error)(error.message))
        self._running.clear()
        return [job for job in self._scheduler.reset() if not job.done.done()]

    def _feed(self) -> None:
        self._kicked = False
        while self._worker and not self._stale and self._has_room() and (step := self._scheduler.next_step()):
            self._worker.send(step.order)
            self._running.append(step)
            if len(self._running) == 1:
                self._begin()
            metrics.STEP_TOKENS.observe(tokens := step.tokens.total())
            metrics.STEP_READS.observe(sum(map(len, step.readers)))
            metrics.COMPUTED_TOKENS.inc(tokens)

    def _has_room(self) -> bool:
        if not self._running:
            return True
        # A step planned ahead would make a short call wait for two, and would share a suspect's blame.
        engine = self._running[-1].engine
        if len(self._running) > engine.capacity.plans_ahead or engine.pace.crowded:
            return False
        return not any(job.strikes for job in self._scheduler.jobs)

    def _begin(self) -> None:
        self._since = time.monotonic()
        if self._watchdog and not self._watchdog.expired():
            limit = self._step_timeout if self._running or self._stale else None
            self._watchdog.reschedule(limit and asyncio.get_running_loop().time() + limit)

    async def _serve(self, worker: Worker) -> NoReturn:
        while True:
            self._feed()
            reply = await worker.receive()
            if self._stale:
                self._stale -= 1
            elif reply is None:
                self._split()
            else:
                step, seconds = self._running.popleft(), time.monotonic() - self._since
                self._scheduler.finish(step, reply, seconds)
                if any(job.ran_out_of_memory for job in step.jobs):  # or a long one would start over for ever
                    step.engine.pace.stay_small()
                step.engine.pace.step_took(step.work, seconds)
                metrics.STEP_SECONDS.observe(seconds)
            self._begin()

    def _split(self) -> None:
        step, self._stale = self._running[0], len(self._running) - 1
        log.warning("out of memory; splitting the step", extra={"tokens": step.tokens.total()})
        metrics.OUT_OF_MEMORY.inc()
        for job in step.jobs:
            job.ran_out_of_memory = True
        halved = step.engine.pace.out_of_memory(step.tokens.total())
        error = None if halved else ResourceExhaustedError("the engine has no memory for this input")
        for job in self.give_up(error):
            self.add(job)
