"""The blocking client."""

import threading
from collections.abc import Generator, Iterable
from concurrent.futures import Future, wait
from contextlib import closing
from typing import Any, TypeVar

import tenacity

from juece._client.connection import Connection
from juece._client.replicas import FIRST_LOOK_UP
from juece._client.stream import TICK, Stream
from juece.api import Api
from juece.calls import Call, StreamCall
from juece.results import StreamItem
from juece.values import wrong_type

T = TypeVar("T")


class Client(Connection, Api):
    """A client of one Juece server, or of several that serve the same models. Threads may share it.

    A stream reads its input on a thread of its own, so that a live source never holds back the results.
    """

    def close(self) -> None:
        self._close()

    def _call(self, call: Call[T]) -> T:
        def attempt() -> Any:
            for turn in self._turns(unary, "with_call"):
                with turn as send:
                    return unary.read(*send())
            return None

        with self._calling(call) as unary:
            self._replicas.refresh().wait(FIRST_LOOK_UP)
            result: T = tenacity.Retrying(**unary.patience.policy)(attempt)
        return result

    def _stream(self, call: StreamCall[T]) -> Generator[StreamItem[T], None, None]:
        if not isinstance(call.inputs, Iterable):
            raise wrong_type(call.inputs, "the input of Client's stream", "a list or an iterator")
        with self._streaming(call) as stream:
            self._replicas.refresh().wait(FIRST_LOOK_UP)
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
