"""Admits requests, runs them on the current model, and swaps that model."""

import asyncio
import logging
from collections.abc import AsyncGenerator, AsyncIterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from juece.errors import InternalError, JueceError, UnavailableError
from juece.requests import InfoRequest, Request
from juece.results import Result, StreamItem
from juece_server import metrics
from juece_server.model.errors import LoadError
from juece_server.service.admission import Admission, CallTicket, Ticket
from juece_server.service.deployment import Deployment
from juece_server.service.stream import Input, Stream
from juece_server.tasks.limits import characters
from juece_server.workers.placement import Placement, Settings

RELOAD_SECONDS = 1800  # a load that hangs would block every later one

log = logging.getLogger(__name__)


class Caller(NamedTuple):
    scope: str = ""  # callers share cached prefixes only within a scope
    seconds: float | None = None  # left until the caller's deadline


class Service:
    def __init__(self, settings: Settings, place: Placement) -> None:
        self._settings, self._place = settings, place
        self.health_changed = asyncio.Event()  # set when `is_serving` may have changed
        self._draining = False
        self._streams: set[Stream] = set()
        self._line = asyncio.Lock()  # in which they wait for the event loop
        self._chores: set[asyncio.Task[None]] = set()
        self._reloading = asyncio.Lock()
        self._reload_asked = False

    async def start(self) -> None:
        self.deployment = await Deployment.load(self._settings, self._place, self._workers_changed)
        # A reload keeps this cache size, though less memory is free while the old model is loaded.
        self._settings = replace(self._settings, cache_mb=self.deployment.setup.options.cache_bytes >> 20)
        pool = self.deployment.pool
        self.admission = Admission(
            pool.description.capacity.step_tokens, len(pool), self._settings.queue_tokens
        )

    @property
    def is_serving(self) -> bool:
        return not self._draining and not self.deployment.pool.is_down

    def check_serving(self) -> None:
        if not self.is_serving:
            raise UnavailableError(
                "the server is stopping" if self._draining else "the server has no working engine"
            )

    async def answer(self, request: Request, caller: Caller) -> Any:
        """Answer a unary call, or refuse it before a worker spends anything on it."""
        self.check_serving()
        if isinstance(request, InfoRequest):
            return self.deployment.info
        size = characters(request)
        ticket = CallTicket(self.admission, size, caller.seconds, self.deployment.pool.rate)
        try:
            return await self._run(request, size, ticket, caller, streamed=False)
        finally:
            ticket.release()

    async def stream(
        self, inputs: AsyncIterator[Input], caller: Caller
    ) -> AsyncGenerator[list[StreamItem[Result]], None]:
        """Yield batches of outcomes in input order. Raises UnavailableError if the rest must go elsewhere."""
        self.check_serving()
        run = partial(self._run, caller=caller, streamed=True)
        stream = Stream(inputs, self.admission.new_stream(), self._line, run)
        self._streams.add(stream)
        try:
            while batch := await stream.next_batch():
                yield batch
        finally:
            self._streams.discard(stream)
            stream.cancel()

    def reload(self) -> None:
        """Load the model again beside the old one, which serves until the new one is ready."""
        if not self._reload_asked and not self._draining:
            self._reload_asked = True
            chore = asyncio.create_task(self._reload())
            self._chores.add(chore)
            chore.add_done_callback(self._chores.discard)

    def drain(self) -> None:
        """Admit nothing more. What was admitted is still answered."""
        self._draining = True
        self.health_changed.set()
        for stream in self._streams:
            stream.stop_reading()

    async def idle(self) -> None:
        """Wait until every admitted request has been answered."""
        while self._streams or not self.admission.is_idle:
            await asyncio.sleep(0.02)

    async def stop(self) -> None:
        self.drain()
        for chore in self._chores:
            chore.cancel()
        await asyncio.gather(*self._chores, return_exceptions=True)
        await self.deployment.pool.stop()

    def update_gauges(self) -> None:
        self.deployment.pool.update_gauges()

    async def _run(
        self, request: Request, size: int, ticket: Ticket, caller: Caller, streamed: bool
    ) -> Result:
        try:
            return await self.deployment.answer(request, size, ticket, caller.scope, streamed)
        except JueceError:
            raise
        except Exception as error:
            log.exception("a request failed unexpectedly")
            raise InternalError(
                f"the server failed with {type(error).__name__}; its log says where"
            ) from error

    async def _reload(self) -> None:
        async with self._reloading:  # also while the old model finishes its work: at most two are in memory
            self._reload_asked = False
            try:
                async with asyncio.timeout(RELOAD_SECONDS):
                    current = self.deployment.setup.checkpoint
                    new = await Deployment.load(self._settings, self._place, self._workers_changed, current)
            except Exception as error:
                metrics.RELOADS.labels("failed").inc()
                cause = str(error) if isinstance(error, LoadError) else repr(error)
                log.error("the reload failed; keeping the old model", extra={"cause": cause})
                return
            old, self.deployment = self.deployment, new
            metrics.RELOADS.labels("done").inc()
            log.info("reloaded", extra={"model": new.info.model, "fingerprint": new.info.fingerprint})
            self.health_changed.set()
            await old.retire()

    def _workers_changed(self) -> None:
        if not hasattr(self, "deployment"):
            return
        self.health_changed.set()
        # A worker cannot be replaced from files that have changed, as it would answer for another model.
        setup, failing = self.deployment.setup, self.deployment.pool.is_short_of_workers
        if failing and not self._reloading.locked() and setup.checkpoint.stamp() != setup.stamp:
            self.reload()
