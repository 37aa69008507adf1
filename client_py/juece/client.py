"""The blocking client."""

import threading
import time
from collections.abc import Generator, Iterable
from concurrent.futures import Future, wait
from contextlib import closing
from typing import Any, TypeVar

from juece._client.connection import Connection
from juece._client.replicas import FIRST_LOOK_UP
from juece._client.stream import TICK, Stream
from juece.api import Api, finish
from juece.calls import Call, StreamCall
from juece.results import StreamItem
from juece.values import wrong_type

T = TypeVar("T")


class Client(Connection, Api):
    """A client of one Juece server, or of several that serve the same models. Threads may share it.

    A stream reads its input on a thread of its own, so that a live source never holds back the results.
    """

    def close(self) -> None:
        self._channels.close()

    async def _look_up(self) -> None:
        self._channels.replicas.refresh().wait(FIRST_LOOK_UP)

    async def _send(self, method: Any, message: Any, **options: Any) -> Any:
        return method.with_call(message, **options)

    async def _sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    def _call(self, call: Call[T]) -> T:
        return finish(self._unary(call))

    def _stream(self, call: StreamCall[T]) -> Generator[StreamItem[T], None, None]:
        if not isinstance(call.inputs, Iterable):
            raise wrong_type(call.inputs, "the input of Client's stream", "a list or an iterator")
        with self._streaming(call) as stream:
            finish(self._look_up())
            threading.Thread(target=_feed, args=(call.inputs, stream), daemon=True).start()
            with closing(stream.outcomes()) as outcomes:
                for outcome in outcomes:
                    if isinstance(outcome, Future):
                        wait([outcome], TICK)
                    else:
                        yield outcome


def _feed(inputs: Iterable[Any], stream: Stream[T]) -> None:
    try:
        for value in inputs:
            if room := stream.put(value):
                room.result()
            if stream.closed:
                return
        stream.end()
    except BaseException as error:
        stream.end(error)
