"""One stream: its items run side by side, and are answered in order."""

import asyncio
import time
from collections import deque
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable
from typing import Any, NamedTuple, TypeAlias

from juece.errors import JueceError, UnavailableError
from juece.requests import Request
from juece.results import Result, StreamItem
from juece_server.service.admission import Gate, Ticket
from juece_server.tasks.limits import characters

# An item's id, and its request or why it has none.
Input: TypeAlias = tuple[str, Request | JueceError]

# Items that were read but whose outcome is not yet taken may weigh this much, roughly in bytes.
WINDOW, ITEM_WEIGHT, ENTRY_WEIGHT = 4_000_000, 2000, 200
TURN_SECONDS = 0.0005


class _Pending(NamedTuple):
    id: str
    outcome: "asyncio.Future[Result | JueceError]"
    weight: int


class Stream:
    def __init__(
        self,
        inputs: AsyncIterator[Input],
        gate: Gate,
        line: asyncio.Lock,
        run: Callable[[Request, int, Ticket], Coroutine[Any, Any, Result]],
    ) -> None:
        self._gate, self._line, self._run = gate, line, run
        self._window = Gate(WINDOW)  # a slow reader fills it, which stops the reading of inputs
        self._pending: deque[_Pending] = deque()
        self._taken = 0
        self._changed = asyncio.Event()
        self._reading = asyncio.create_task(self._read(inputs))
        self._reading.add_done_callback(lambda _: self._changed.set())

    async def next_batch(self) -> list[StreamItem[Result]]:
        """The next outcomes that are ready, or none once the stream has ended."""
        pending = self._pending
        self._window.change(-self._taken)  # only now has the last batch been passed on
        self._taken = 0
        while not pending:
            if self._reading.cancelled():
                raise UnavailableError("the server is stopping")
            if self._reading.done():
                self._reading.result()
                return []
            self._changed.clear()
            await self._changed.wait()
        if isinstance(first := await pending[0].outcome, UnavailableError):
            raise first  # not this item's fault, so the client sends it again
        batch: list[StreamItem[Result]] = []
        while pending and pending[0].outcome.done():
            if isinstance(outcome := pending[0].outcome.result(), UnavailableError):
                break
            name, _, weight = pending.popleft()
            self._taken += weight + _weight(outcome)
            if isinstance(outcome, JueceError):
                batch.append(StreamItem(name, error=outcome))
            else:
                batch.append(StreamItem(name, outcome))
        return batch

    def stop_reading(self) -> None:
        self._reading.cancel()

    def cancel(self) -> None:
        self.stop_reading()
        for item in self._pending:
            item.outcome.cancel()
        # Their tracebacks hold the requests and this stream, in a cycle that could last long.
        self._pending.clear()
        del self._reading

    async def _read(self, inputs: AsyncIterator[Input]) -> None:
        due = time.monotonic() + TURN_SECONDS
        async for name, request in inputs:
            size = size_of(request)
            await self._window.wait()
            await self._gate.wait()
            ticket = Ticket(self._gate, size)
            outcome = asyncio.create_task(self._outcome(request, size, ticket))
            outcome.add_done_callback(ticket.release)
            self._pending.append(_Pending(name, outcome, ITEM_WEIGHT + size + len(name)))
            self._window.change(self._pending[-1].weight)
            self._changed.set()
            if time.monotonic() > due:
                async with self._line:  # one stream at a time, however many there are
                    await asyncio.sleep(0)  # a large batch must not hold up other callers
                due = time.monotonic() + TURN_SECONDS

    async def _outcome(self, request: Request | JueceError, size: int, ticket: Ticket) -> Result | JueceError:
        try:
            outcome = request if isinstance(request, JueceError) else await self._run(request, size, ticket)
        except JueceError as error:
            return error.with_traceback(None)  # whose frames hold the request's tokens
        self._window.change(_weight(outcome))
        return outcome


async def as_inputs(inputs: Iterable[Input]) -> AsyncIterator[Input]:
    for one in inputs:
        yield one


def size_of(request: Request | JueceError) -> int:
    return 0 if isinstance(request, JueceError) else characters(request)


def _weight(outcome: Result | JueceError) -> int:
    """A result can take a hundred times the memory of its request."""
    options = sum(len(answer.probabilities) for answer in getattr(outcome, "answers", {}).values())
    return ENTRY_WEIGHT * (
        options + len(getattr(outcome, "entities", ())) + len(getattr(outcome, "ranking", ()))
    )
