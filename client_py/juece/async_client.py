"""The asyncio client."""

import asyncio
from collections.abc import AsyncGenerator
from concurrent.futures import Future
from contextlib import closing, suppress
from typing import Any, TypeVar

import tenacity

from juece._client.connection import Connection
from juece._client.replicas import FIRST_LOOK_UP
from juece._client.stream import TICK, Stream
from juece.api import AsyncApi
from juece.calls import Call, Inputs, StreamCall, each
from juece.results import StreamItem

T = TypeVar("T")


class AsyncClient(Connection, AsyncApi):
    """Client's counterpart, for any number of event loops. Its streams also take asynchronous iterators."""

    async def close(self) -> None:
        self._close()

    async def _look_up(self) -> None:
        if not (known := self._replicas.refresh()).is_set():
            await asyncio.to_thread(known.wait, FIRST_LOOK_UP)

    async def _call(self, call: Call[T]) -> T:
        async def attempt() -> Any:
            for turn in self._turns(unary, "future"):
                with turn as send:
                    sent = send()
                    return unary.read(await _reply(sent), sent)
            return None

        with self._calling(call) as unary:
            await self._look_up()
            result: T = await tenacity.AsyncRetrying(**unary.patience.policy)(attempt)
        return result

    async def _stream(self, call: StreamCall[T]) -> AsyncGenerator[StreamItem[T], None]:
        with self._streaming(call) as stream:
            await self._look_up()
            feeding = asyncio.create_task(_feed(call.inputs, stream))
            try:
                with closing(stream.outcomes()) as outcomes:
                    for outcome in outcomes:
                        if isinstance(outcome, Future):
                            with suppress(TimeoutError):
                                await asyncio.wait_for(asyncio.wrap_future(outcome), TICK)
                        else:
                            yield outcome
            finally:
                feeding.cancel()


async def _reply(call: Any) -> Any:
    """Await a call of a blocking channel, which unlike one of `grpc.aio` is tied to no event loop."""
    loop, ended = asyncio.get_running_loop(), asyncio.Event()
    call.add_done_callback(lambda done: done.cancelled() or loop.call_soon_threadsafe(ended.set))
    try:
        await ended.wait()
        return call.result()
    finally:
        call.cancel()


async def _feed(inputs: Inputs, stream: Stream[T]) -> None:
    try:
        async for value in each(inputs):
            if room := stream.put(value):
                await asyncio.wrap_future(room)
        stream.end()
    except Exception as error:
        stream.end(error)
