"""Drives a stream for either client, with a thread for each server.

Nothing here blocks the caller. It is handed futures, which `Client` waits for and `AsyncClient` awaits.
"""

import itertools
import threading
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, wait
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any, Generic

from juece._client.replicas import Replica, Replicas
from juece._client.retries import Patience
from juece._client.spread import Leg, Spread
from juece._client.window import Window
from juece.calls import StreamCall
from juece.errors import DeadlineExceededError
from juece.questions import Item
from juece.results import R, StreamItem
from juece.values import Json
from juece.wire import REQUEST_ID

TICK = 1.0  # the longest wait before a look for new servers, or for the calls of a finished stream to end


class Stream(Generic[R]):
    def __init__(
        self,
        call: StreamCall[R],
        patience: Patience,
        replicas: Replicas,
        using: Callable[[str, Replica], AbstractContextManager[Any]],
    ) -> None:
        self._window = Window(call)
        self._spread = Spread(self._window, patience)
        self._replicas, self._using = replicas, partial(using, f"{self._window.rpc.name}Stream")
        self._positions = itertools.count()
        self._lock = threading.RLock()
        self._waiting: dict[Callable[[], bool], Future[None]] = {}

    @property
    def closed(self) -> bool:
        return self._spread.closed

    def put(self, value: Json | Item) -> Future[None] | None:
        """Add an input. If that fills the window, wait for the future: it ends with room, or with closing."""
        entry = self._window.entry(next(self._positions), value)
        with self._changing():
            self._window.add(entry)
        return None if self._window.has_room() else self._when(lambda: self._window.has_room() or self.closed)

    def end(self, failure: BaseException | None = None) -> None:
        """No more inputs will come. The caller gets their source's `failure` after all earlier results."""
        with self._changing():
            self._window.ended, self._window.failure = True, failure

    def outcomes(self) -> Generator[StreamItem[R] | Future[None], None, None]:
        """The items in input order. Between them come futures, each to wait for until TICK has passed."""
        try:
            while True:
                with self._lock:
                    for leg in self._spread.adopt(self._replicas.best_first()):
                        threading.Thread(target=self._drive, args=[leg], daemon=True).start()
                yield self._when(self._spread.has_news)
                with self._changing():
                    if self._spread.is_done():
                        break
                    entries = self._window.take()
                yield from map(self._window.outcome, entries)
            yield self._when(self._spread.is_quiet)
            if self._window.failure:
                raise self._window.failure
        finally:
            with self._changing():
                self._spread.close()

    def _drive(self, leg: Leg) -> None:
        def is_unwanted() -> bool:
            return not self._spread.wants(leg)

        while not is_unwanted():
            failure = None
            try:
                with self._using(leg.replica) as send:
                    self._converse(send, leg)
            except Exception as error:
                failure = error
            with self._changing():
                pause = self._spread.ended(leg, failure)
            wait([self._when(is_unwanted)], pause)

    def _converse(self, send: Any, leg: Leg) -> None:
        with self._lock:
            if not self._spread.wants(leg):
                return
            leg.call = responses = send(self._messages(leg, leg.ends))
            timer = threading.Timer(self._spread.seconds_to_connect(), responses.cancel)
        timer.start()
        try:
            request_id = dict(responses.initial_metadata() or ()).get(REQUEST_ID)
        finally:
            timer.cancel()
        if responses.cancelled():
            raise DeadlineExceededError(f"{leg.replica} did not accept the stream in time")
        if request_id:
            self._replicas.reached = True
            with self._changing():
                self._spread.accepted(leg, request_id)
        for response in responses:  # of a call that was refused, this raises the reason
            with self._changing():
                leg.receive(response, self._window.model)

    def _messages(self, leg: Leg, call: int) -> Iterator[Any]:
        can_send = partial(self._spread.can_send, leg, call)
        while True:
            self._when(can_send).result()
            with self._lock:
                if not can_send():  # another leg was quicker
                    continue
                message = self._spread.next_message(leg, call)
            if message is None:
                return
            yield message

    def _when(self, holds: Callable[[], bool]) -> Future[None]:
        future: Future[None] = Future()
        future.set_running_or_notify_cancel()  # so that a waiter who leaves cannot cancel it
        with self._changing():
            self._waiting[holds] = future
        return future

    @contextmanager
    def _changing(self) -> Iterator[None]:
        """Hold the lock, and then wake only those who can go on."""
        with self._lock:
            yield
            for holds in [holds for holds in self._waiting if holds()]:
                self._waiting.pop(holds).set_result(None)
