"""The blocking client."""

import threading
from collections.abc import Generator, Iterable, Iterator
from typing import Any, TypeVar

import grpc
import tenacity

from juece._client.calls import Call, StreamCall
from juece._client.connection import FIRST_LOOK_UP, Connection, check_size
from juece._client.replicas import Replica
from juece._client.retries import is_passing
from juece._client.spread import TICK, Leg, Spread
from juece._client.window import Window
from juece.api import Api
from juece.errors import DeadlineExceededError, JueceError
from juece.results import StreamItem
from juece.values import wrong_type
from juece.wire import REQUEST_ID, RPCS

T = TypeVar("T")


class Client(Connection, Api):
    """A client of one Juece server, or of several that serve the same model. Threads may share it.

    A stream reads its input on a thread of its own, so that a live source never holds back the results.
    """

    _library = grpc

    def close(self) -> None:
        self._closed = True
        for channel in self._spent_channels():
            channel.close()

    def _servers(self) -> list[Replica]:
        self._check_open()
        self._replicas.refresh()
        self._replicas.known.wait(FIRST_LOOK_UP)
        for channel in self._spent_channels():
            channel.close()
        return self._replicas.best_first()

    def _call(self, call: Call[T]) -> T:
        rpc = RPCS[type(call.request)]
        message = rpc.write_request(call.request)
        check_size(message.ByteSize())
        patience = self._patience(call.timeout)

        def attempt() -> Any:
            for replica in (replicas := self._servers()):
                try:
                    with self._using(replica, rpc.name) as send:
                        return send(message, timeout=patience.left(), metadata=self._metadata)
                except JueceError as error:
                    if replica is replicas[-1] or not is_passing(error):
                        raise
            return None

        result: T = rpc.read_result(tenacity.Retrying(**patience.policy)(attempt))
        self._reached = True
        return result

    def _stream(self, call: StreamCall[T]) -> Generator[StreamItem[T], None, None]:
        if not isinstance(call.inputs, Iterable):
            raise wrong_type(call.inputs, "the input of Client's stream", "a list or an iterator")
        window, changed = Window(call), threading.Condition()
        spread = Spread(window, self._patience(call.timeout))
        threading.Thread(target=_feed, args=(call.inputs, spread, changed), daemon=True).start()
        try:
            while True:
                replicas = self._servers()
                with changed:
                    for leg in spread.adopt(replicas):
                        threading.Thread(target=self._drive, args=(leg, spread, changed), daemon=True).start()
                    changed.wait_for(spread.has_news, TICK)
                    if spread.is_done():
                        changed.wait_for(spread.is_quiet, TICK)
                        break
                    entries = window.take()
                    changed.notify_all()
                yield from map(window.outcome, entries)
            if window.failure:
                raise window.failure
        finally:
            with changed:
                spread.close()
                changed.notify_all()

    def _drive(self, leg: Leg, spread: Spread[T], changed: threading.Condition) -> None:
        while True:
            failure = None
            try:
                with self._using(leg.replica, f"{spread.window.rpc.name}Stream") as send:
                    self._converse(send, leg, spread, changed)
            except Exception as error:
                failure = error
            with changed:
                if leg.call:
                    leg.call.cancel()
                pause = spread.ended(leg, failure)
                changed.notify_all()
                if changed.wait_for(lambda: not spread.wants(leg), pause):
                    return

    def _converse(self, send: Any, leg: Leg, spread: Spread[T], changed: threading.Condition) -> None:
        with changed:
            if not spread.wants(leg):
                return
            leg.call = responses = send(_messages(leg, leg.ends, spread, changed), metadata=self._metadata)
            timer = threading.Timer(spread.seconds_to_connect(), responses.cancel)
        timer.start()
        try:
            request_id = dict(responses.initial_metadata() or ()).get(REQUEST_ID)
        finally:
            timer.cancel()
        if responses.cancelled():
            raise DeadlineExceededError(f"{leg.replica} did not accept the stream in time")
        if request_id:
            self._reached = True
            with changed:
                spread.accepted(leg, request_id)
                changed.notify_all()
        for response in responses:  # of a call that was refused, this raises the reason
            with changed:
                leg.receive(response)
                changed.notify_all()


def _feed(inputs: Iterable[Any], spread: Spread[T], changed: threading.Condition) -> None:
    window = spread.window
    try:
        for position, value in enumerate(inputs):
            entry = window.entry(position, value)
            with changed:
                window.add(entry)
                changed.notify_all()
                changed.wait_for(lambda: window.has_room() or spread.closed)
                if spread.closed:
                    return
    except BaseException as error:  # the caller gets it after the results of all earlier inputs
        window.failure = error
    with changed:
        window.ended = True
        changed.notify_all()


def _messages(leg: Leg, call: int, spread: Spread[T], changed: threading.Condition) -> Iterator[Any]:
    while True:
        with changed:
            changed.wait_for(lambda: spread.can_send(leg, call))
            message = spread.next_message(leg, call)
        if message is None:
            return
        yield message
