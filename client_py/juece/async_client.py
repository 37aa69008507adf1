"""The asyncio client."""

import asyncio
from collections.abc import AsyncGenerator
from concurrent.futures import Future
from contextlib import closing
from typing import Any, TypeVar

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
        self._channels.close()

    async def _look_up(self) -> None:
        if not (known := self._channels.replicas.refresh()).is_set():
            await asyncio.to_thread(known.wait, FIRST_LOOK_UP)

    async def _send(self, method: Any, message: Any, **options: Any) -> Any:
        """On a blocking channel, which unlike one of `grpc.aio` is tied to no event loop."""
        loop, ended = asyncio.get_running_loop(), asyncio.Event()
        call = method.future(message, **options)
        call.add_done_callback(lambda done: done.cancelled() or loop.call_soon_threadsafe(ended.set))
        try:
            await ended.wait()
            return call.result(), call
        finally:
            call.cancel()

    async def _sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def _call(self, call: Call[T]) -> T:
        return await self._unary(call)

    async def _stream(self, call: StreamCall[T]) -> AsyncGenerator[StreamItem[T], None]:
        with self._streaming(call) as stream:
            await self._look_up()
            feeding = asyncio.create_task(_feed(call.inputs, stream))
            try:
                with closing(stream.outcomes()) as outcomes:
                    for outcome in outcomes:
                        if isinstance(outcome, Future):
                            # Not `wait_for`, which in Python 3.11 can swallow a cancellation.
                            await asyncio.wait([asyncio.wrap_future(outcome)], timeout=TICK)
                        else:
                            yield outcome
            finally:
                feeding.cancel()


async def _feed(inputs: Inputs, stream: Stream[T]) -> None:
    try:
        async for value in each(inputs):
            if room := stream.put(value):
                await asyncio.wrap_future(room)
        stream.end()
    except Exception as error:
        stream.end(error)
