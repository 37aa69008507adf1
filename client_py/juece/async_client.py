"""The asyncio client."""

import asyncio
import itertools
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Callable
from contextlib import suppress
from typing import Any, TypeVar

import grpc
import tenacity

from juece._client.calls import Call, Inputs, StreamCall
from juece._client.connection import FIRST_LOOK_UP, Connection, check_size
from juece._client.replicas import Replica
from juece._client.retries import is_passing
from juece._client.spread import TICK, Leg, Spread
from juece._client.window import Window
from juece.api import AsyncApi
from juece.errors import DeadlineExceededError, JueceError
from juece.results import StreamItem
from juece.wire import REQUEST_ID, RPCS

T = TypeVar("T")


class AsyncClient(Connection, AsyncApi):
    """Client's counterpart, for one event loop. Its streams also take asynchronous iterators."""

    _library = grpc.aio

    async def close(self) -> None:
        self._closed = True
        for channel in self._spent_channels():
            await channel.close()

    async def _servers(self) -> list[Replica]:
        self._check_open()
        self._replicas.refresh()
        if not self._replicas.known.is_set():
            await asyncio.to_thread(self._replicas.known.wait, FIRST_LOOK_UP)
        for channel in self._spent_channels():
            await channel.close()
        return self._replicas.best_first()

    async def _call(self, call: Call[T]) -> T:
        rpc = RPCS[type(call.request)]
        message = rpc.write_request(call.request)
        check_size(message.ByteSize())
        patience = self._patience(call.timeout)

        async def attempt() -> Any:
            for replica in (replicas := await self._servers()):
                try:
                    with self._using(replica, rpc.name) as send:
                        return await send(message, timeout=patience.left(), metadata=self._metadata)
                except JueceError as error:
                    if replica is replicas[-1] or not is_passing(error):
                        raise
            return None

        result: T = rpc.read_result(await tenacity.AsyncRetrying(**patience.policy)(attempt))
        self._reached = True
        return result

    async def _stream(self, call: StreamCall[T]) -> AsyncGenerator[StreamItem[T], None]:
        window, changed = Window(call), _Changed()
        spread = Spread(window, self._patience(call.timeout))
        tasks = [asyncio.create_task(_feed(call.inputs, window, changed))]
        try:
            while True:
                for leg in spread.adopt(await self._servers()):
                    tasks.append(asyncio.create_task(self._drive(leg, spread, changed)))
                await changed.wait_for(spread.has_news, TICK)
                if spread.is_done():
                    await changed.wait_for(spread.is_quiet, TICK)
                    break
                entries = window.take()
                changed.notify()
                for entry in entries:
                    yield window.outcome(entry)
            if window.failure:
                raise window.failure
        finally:
            spread.close()
            for task in tasks:
                task.cancel()

    async def _drive(self, leg: Leg, spread: Spread[T], changed: "_Changed") -> None:
        while spread.wants(leg):
            failure = None
            try:
                with self._using(leg.replica, f"{spread.window.rpc.name}Stream") as send:
                    leg.call = send(metadata=self._metadata)
                    await self._converse(leg, spread, changed)
            except Exception as error:
                failure = error
            if leg.call:
                leg.call.cancel()
            pause = spread.ended(leg, failure)
            changed.notify()
            await asyncio.sleep(pause)

    async def _converse(self, leg: Leg, spread: Spread[T], changed: "_Changed") -> None:
        try:
            async with asyncio.timeout(spread.seconds_to_connect()):
                if not (request_id := (await leg.call.initial_metadata()).get(REQUEST_ID)):
                    await leg.call.read()  # raises the reason
                    return
        except TimeoutError:
            raise DeadlineExceededError(f"{leg.replica} did not accept the stream in time") from None
        self._reached = True
        spread.accepted(leg, request_id)
        # Not before it is accepted: a failed write would hide the server's reason for refusing.
        sender = asyncio.create_task(_send(leg, spread, changed))
        try:
            async for response in leg.call:
                leg.receive(response)
                changed.notify()
        finally:
            sender.cancel()


class _Changed:
    """A condition without a lock, which one event loop does not need. Only those who can go on are woken."""

    def __init__(self) -> None:
        self._waiters: dict[asyncio.Event, Callable[[], bool]] = {}

    def notify(self) -> None:
        for event, holds in self._waiters.items():
            if holds():
                event.set()

    async def wait_for(self, holds: Callable[[], bool], seconds: float | None = None) -> None:
        if holds():
            return
        self._waiters[event := asyncio.Event()] = holds
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    while not holds():
                        event.clear()
                        await event.wait()
        finally:
            del self._waiters[event]


async def _feed(inputs: Inputs, window: Window[T], changed: _Changed) -> None:
    positions = itertools.count()
    try:
        async for value in _each(inputs):
            window.add(window.entry(next(positions), value))
            changed.notify()
            await changed.wait_for(window.has_room)
    except Exception as error:  # the caller gets it after the results of all earlier inputs
        window.failure = error
    window.ended = True
    changed.notify()


async def _each(inputs: Inputs) -> AsyncIterator[Any]:
    if isinstance(inputs, AsyncIterable):
        async for value in inputs:
            yield value
    else:
        for value in inputs:
            yield value
            await asyncio.sleep(0)  # a slow generator must not hold up the sender or the caller's tasks


async def _send(leg: Leg, spread: Spread[T], changed: _Changed) -> None:
    call, number = leg.call, leg.ends
    with suppress(grpc.RpcError, asyncio.InvalidStateError):  # the reader sees the same failure
        while True:
            await changed.wait_for(lambda: spread.can_send(leg, number))
            if (message := spread.next_message(leg, number)) is None:
                await call.done_writing()
                return
            await call.write(message)
