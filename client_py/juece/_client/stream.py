"""Drives a stream for either client, with a thread for each server.

Nothing here blocks the caller. It is handed futures, which `Client` waits for and `AsyncClient` awaits.
"""

import itertools
import sys
import threading
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from functools import partial
from typing import Any, Generic

from juece._client.channels import Channels
from juece._client.patience import Patience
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
    def __init__(self, call: StreamCall[R], patience: Patience, channels: Channels) -> None:
        self._window = Window(call)
        self._spread = Spread(self._window, patience)
        self._channels, self._headers = channels, tuple(call.metadata.items())
        self._positions = itertools.count()
        self._lock = threading.RLock()
        self._waiting: dict[Callable[[], bool], Future[None]] = {}

    @property
    def closed(self) -> bool:
        return self._spread.closed

    def put(self, value: Json | Item) -> Future[None] | None:
        """Add an input. If that fills the window, wait for the future: it ends with room, or with closing."""
        entry = self._window.entry(next(self._positions), value)
        with self._lock:
            self._window.add(entry)
            if len(self._window.unsent) == 1:  # a further one changes nothing that anybody waits for
                self._wake()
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
                    for leg in self._spread.adopt(self._channels.replicas.best_first()):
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
            if not sys.is_finalizing():  # then Python has stopped the threads, and one may hold a lock
                with self._changing():
                    self._spread.close()

    def _drive(self, leg: Leg) -> None:
        def is_unwanted() -> bool:
            return not self._spread.wants(leg)

        while not is_unwanted():
            failure = None
            try:
                with self._channels.using(leg.replica) as stub:
                    self._converse(getattr(stub, f"{self._window.rpc.name}Stream"), leg)
            except Exception as error:
                failure = error
            with self._changing():
                pause = self._spread.ended(leg, failure)
            wait([self._when(is_unwanted)], pause)

    def _converse(self, method: Any, leg: Leg) -> None:
        with self._lock:
            if not self._spread.wants(leg):
                return
            leg.call = responses = method(self._messages(leg, leg.ends), metadata=self._headers)
            timer = threading.Timer(self._spread.seconds_to_connect(), responses.cancel)
        timer.start()
        try:
            request_id = dict(responses.initial_metadata() or ()).get(REQUEST_ID)
        finally:
            timer.cancel()
        if responses.cancelled():
            raise DeadlineExceededError(f"{leg.replica} did not accept the stream in time")
        if request_id:
            self._channels.replicas.reached = True
            with self._changing():
                self._spread.accepted(leg, request_id)
        for response in responses:  # of a call that was refused, this raises the reason
            with self._changing():
                leg.receive(response, self._window.model)

    def _messages(self, leg: Leg, call: int) -> Iterator[Any]:
        can_send = partial(self._spread.can_send, leg, call)
        while True:
            self._when(can_send).result()
            with self._changing():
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
        with self._lock:
            yield
            self._wake()

    def _wake(self) -> None:
        """Only those who can go on."""
        for holds in [holds for holds in self._waiting if holds()]:
            self._waiting.pop(holds).set_result(None)
