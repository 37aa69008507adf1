"""A bound on the memory that all gRPC streams hold together."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager

from juece.errors import ResourceExhaustedError
from juece_server import metrics
from juece_server.service.stream import WINDOW

BUDGET_BYTES = 64 << 20
STALL_SECONDS = 0.25


class Streams:
    """Past the budget, a stream is ended in a way that its client can resume.

    Making them wait would not do, as those that never read their replies would hold the budget for ever.
    """

    def __init__(self) -> None:
        self._open: set[Holding] = set()
        self._bytes = 0

    @asynccontextmanager
    async def holding(self) -> AsyncIterator["Holding"]:
        try:
            async with asyncio.timeout(None) as ending:
                self._open.add(holding := Holding(self, ending))
                try:
                    yield holding
                finally:
                    self._forget(holding)
        except TimeoutError:
            raise ResourceExhaustedError(
                "the server's streams hold too much: read the replies while sending, or send smaller batches",
                1,
            ) from None

    def charge(self, holding: "Holding", size: int) -> None:
        if holding not in self._open:
            return
        self._bytes, holding.size = self._bytes + size - holding.size, size
        while self._bytes > BUDGET_BYTES:
            # Between streams of about one size the newcomer goes, as it has no work under way to lose.
            victim = max(self._open, key=lambda one: (one.stalled, one.size * (2 if one is holding else 1)))
            self._forget(victim)
            victim.ending.reschedule(0)
            metrics.EVICTIONS.labels("stream").inc()

    def _forget(self, holding: "Holding") -> None:
        if holding in self._open:
            self._open.remove(holding)
            self._bytes -= holding.size


class Holding:
    """One stream's part: the message that it is working through, and replies that its client has not read."""

    def __init__(self, streams: Streams, ending: asyncio.Timeout) -> None:
        self._streams, self.ending = streams, ending
        self.size = self._message = 0
        self.stalled = False

    def holds(self, message_bytes: int) -> None:
        self._message = min(message_bytes, BUDGET_BYTES // 4)  # even the largest has its turn
        self._charge(self.stalled)

    @contextmanager
    def writing(self) -> Iterator[None]:
        timer = asyncio.get_running_loop().call_later(STALL_SECONDS, self._charge, True)
        try:
            yield
        finally:
            timer.cancel()
            self._charge(False)

    def _charge(self, stalled: bool) -> None:
        self.stalled = stalled
        self._streams.charge(self, self._message + WINDOW * stalled)
