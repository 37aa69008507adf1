"""A bound on the memory that all streams hold together, with the HTTP calls that queue as streams."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Collection, Iterator
from contextlib import asynccontextmanager, contextmanager

from juece.errors import ResourceExhaustedError
from juece_server import metrics
from juece_server.service.stream import WINDOW, Input, size_of
from juece_server.service.teams import Caller

BUDGET_BYTES = 64 << 20
ITEM_BYTES = 200  # what a parsed item takes, beside its text
STALL_SECONDS = 0.25


class Streams:
    """Past the budget, a stream is ended in a way that its client can resume.

    Making them wait would not do, as those that never read their replies would hold the budget for ever.
    """

    def __init__(self) -> None:
        self._open: set[Holding] = set()
        self._bytes = 0

    @asynccontextmanager
    async def holding(self, caller: Caller, inputs: Collection[Input] = ()) -> AsyncIterator["Holding"]:
        try:
            async with asyncio.timeout(None) as ending:
                self._open.add(holding := Holding(self, caller.team_id, ending))
                try:
                    holding.holds(sum(size_of(request) for _, request in inputs), len(inputs))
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
            victim = self._victim(holding)
            self._forget(victim)
            victim.ending.reschedule(0)
            metrics.EVICTIONS.labels("stream").inc()

    def _victim(self, newcomer: "Holding") -> "Holding":
        """One of the team that holds most, or its many small streams would push out another's large one."""
        teams = Counter[str]()
        for one in self._open:
            teams[one.team] += one.size
        # Between streams of about one size the newcomer goes, as it has no work under way to lose.
        return max(
            self._open,
            key=lambda one: (teams[one.team], one.stalled, one.size * (2 if one is newcomer else 1)),
        )

    def _forget(self, holding: "Holding") -> None:
        if holding in self._open:
            self._open.remove(holding)
            self._bytes -= holding.size


class Holding:
    """One stream's part: the message that it is working through, and replies that its client has not read."""

    def __init__(self, streams: Streams, team: str, ending: asyncio.Timeout) -> None:
        self._streams, self.team, self.ending = streams, team, ending
        self.size = self._message = 0
        self.stalled = False

    def holds(self, size: int, items: int) -> None:
        self._message = min(size + ITEM_BYTES * items, BUDGET_BYTES // 4)  # even the largest has its turn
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
