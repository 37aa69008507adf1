"""Admits requests, and runs each on the model that it names."""

import asyncio
import gc
import logging
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Iterable
from contextlib import aclosing
from dataclasses import replace
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

from juece.errors import InternalError, JueceError, ResourceExhaustedError, UnavailableError
from juece.requests import InfoRequest, Request, TournamentRequest
from juece.results import Info, Result, StreamItem
from juece_server import metrics
from juece_server.service.admission import Admission, CallTicket, Share, Ticket
from juece_server.service.config import Config
from juece_server.service.deployment import Deployment
from juece_server.service.drift import count_answers
from juece_server.service.models import Models
from juece_server.service.shortlist import shortlisted
from juece_server.service.stream import Input, Stream, as_inputs
from juece_server.service.teams import Caller, Rates, Team
from juece_server.tasks.limits import characters
from juece_server.workers.placement import Placement, Settings

log = logging.getLogger(__name__)


class Service:
    def __init__(self, config: Config, settings: Settings, place: Placement, refuses: bool = True) -> None:
        """Unless it `refuses`, calls wait however many there are."""
        self._config, self._settings, self._refuses = config, settings, refuses
        self.models = Models(settings, place, self._workers_changed)
        self.health_changed = asyncio.Event()  # set when `is_serving` may have changed
        self._teams, self._rates = config.teams, Rates()
        self._admissions: WeakValueDictionary[tuple[str, str], Admission] = WeakValueDictionary()
        self._latest: Admission | None = None  # kept, or a lone caller would have one made for every call
        self._draining = False
        self._streams: set[Stream] = set()
        self._line = asyncio.Lock()  # in which they wait for the event loop
        self._reloading: asyncio.Task[None] | None = None
        self._to_reload: set[str] = set()

    async def start(self) -> None:
        try:
            await self.models.start(self._config)
        except BaseException:
            await self.models.pool.stop()
            raise

    @property
    def is_serving(self) -> bool:
        return not self._draining and not self.models.are_down

    def check_serving(self) -> None:
        if not self.is_serving:
            raise UnavailableError(
                "the server is stopping" if self._draining else "the server has no working engine"
            )

    def team(self, caller: Caller) -> Team:
        """Also brings the caller's up to date, since a reload may have changed it."""
        caller.team = self._teams.get(caller.scope, caller.team)
        return caller.team

    def find(self, name: str, caller: Caller) -> Deployment:
        found = self.models.find(name, self.team(caller))
        caller.model = found.info.model
        return found

    def described(self, name: str, caller: Caller) -> Deployment:
        """So that any key can list its models, one that may not call the default is told of its first."""
        if not name and (allowed := self.models.open_to(self.team(caller))):
            name = allowed[0].info.model
        return self.find(name, caller)

    async def answer(self, request: Request, caller: Caller) -> Any:
        """Answer a unary call, or refuse it before a worker spends anything on it."""
        self.check_serving()
        if isinstance(request, InfoRequest):
            return self._info(request.model, caller)
        model, size = self.find(request.model, caller), characters(request)
        if wait := self._rates.take(caller.team, streamed=False):
            message = f"this key's rate is limited to {caller.team.rate:g} requests a second"
            raise ResourceExhaustedError(message, wait)
        admission = self._admission(caller, model.info.model, model)
        ticket = CallTicket(admission, size, caller.seconds, self.models.pool.rate(model.key))
        try:
            return await self._run(request, size, ticket, caller, streamed=False)
        finally:
            ticket.release()

    async def stream(
        self, inputs: AsyncIterator[Input], caller: Caller
    ) -> AsyncGenerator[list[StreamItem[Result]], None]:
        """Yield batches of outcomes in input order. Raises UnavailableError if the rest must go elsewhere."""
        self.check_serving()
        self.team(caller)
        # Its items may name any model, and the one with the largest steps must be kept busy too.
        widest = max(self.models.open_to(Team()), key=lambda model: model.capacity.step_tokens)
        gate = Share(self._admission(caller, "", widest))
        run = partial(self._run, caller=caller, streamed=True)
        stream = Stream(self._paced(inputs, caller), gate, self._line, run)
        self._streams.add(stream)
        try:
            while batch := await stream.next_batch():
                yield batch
        finally:
            self._streams.discard(stream)
            stream.cancel()

    async def answer_all(self, inputs: Iterable[Input], caller: Caller) -> list[StreamItem[Any]]:
        """As a stream, which waits for room, gives way to short calls and takes none of their queue."""
        async with aclosing(self.stream(as_inputs(inputs), caller)) as batches:
            return [item async for batch in batches for item in batch]

    def reload(self, config: Config) -> None:
        """Each model that has changed loads beside its old version, which serves until the new one is ready.

        Meanwhile a key keeps the models that it is losing, since those that it gets may be still to load.
        """
        old, lasting = self._teams, self.models.not_replaced_by(config)
        self._config = config
        self._teams = {
            scope: team.keeping(lasting, old[scope]) if scope in old else team
            for scope, team in config.teams.items()
        }
        self._reload(set(config.models))

    def drain(self) -> None:
        """Admit nothing more. What was admitted is still answered."""
        self._draining = True
        self.health_changed.set()
        for stream in self._streams:
            stream.stop_reading()

    async def idle(self) -> None:
        """Wait until every admitted request has been answered."""
        while self._streams or not all(one.is_idle for one in self._admissions.values()):
            await asyncio.sleep(0.02)

    async def stop(self) -> None:
        self.drain()
        if self._reloading:
            self._reloading.cancel()
            await asyncio.wait([self._reloading])
        await self.models.pool.stop()

    def _info(self, name: str, caller: Caller) -> Info:
        listed = {one.info.model: one.info.fingerprint for one in self.models.open_to(self.team(caller))}
        return replace(self.described(name, caller).info, models=listed)

    def _admission(self, caller: Caller, name: str, model: Deployment) -> Admission:
        """Each team has its own queues for each model, so that one that is full refuses nobody else."""
        key = caller.team_id, name
        if not (admission := self._admissions.get(key)):
            step, workers = model.capacity.step_tokens, len(self.models.pool)
            admission = self._admissions[key] = Admission(step, workers, self._settings.queue_tokens)
            if not self._refuses:
                admission.never_refuse()
        self._latest = admission
        return admission

    async def _paced(self, inputs: AsyncIterator[Input], caller: Caller) -> AsyncIterator[Input]:
        async for item in inputs:
            while wait := self._rates.take(self.team(caller), streamed=True):
                await asyncio.sleep(wait)
            yield item

    async def _run(
        self, request: Request, size: int, ticket: Ticket, caller: Caller, streamed: bool
    ) -> Result:
        def run(model: Deployment, asked: Request) -> Awaitable[Result]:
            return model.answer(asked, size, ticket, caller, streamed)

        try:
            model = self.find(request.model, caller)
            if isinstance(request, TournamentRequest) and request.shortlist:
                near = self.models.find(request.shortlist, self.team(caller))
                return await shortlisted(request, near, model, run)
            result = await run(model, request)
            count_answers(result, self._config.watched)
            return result
        except JueceError:
            raise
        except Exception as error:
            log.exception("a request failed unexpectedly")
            raise InternalError(
                f"the server failed with {type(error).__name__}; its log says where"
            ) from error

    def _reload(self, names: set[str]) -> None:
        self._to_reload |= names
        if self._to_reload and not self._draining and not self._is_reloading:
            self._reloading = asyncio.create_task(self._update())

    @property
    def _is_reloading(self) -> bool:
        return bool(self._reloading and not self._reloading.done())

    async def _update(self) -> None:
        while self._to_reload:
            config, names, self._to_reload = self._config, self._to_reload, set()
            done = await self.models.update(config, [name for name in config.models if name in names])
            if config is self._config:  # a newer one may want back what this one takes away
                self._teams = config.teams
                await self.models.remove_others(config)
            self._latest = None  # a new version may take steps of another size
            gc.unfreeze()  # an old one is in cycles, with its tokenizer, and may date from the start
            gc.collect()
            gc.freeze()
            metrics.RELOADS.labels("done" if done else "failed").inc()

    def _workers_changed(self) -> None:
        self.health_changed.set()
        # A worker cannot be replaced from files that have changed, as it would answer for another model.
        if not self._is_reloading:
            self._reload(set(self.models.outdated()))
