"""Bounds on waiting work."""

import asyncio
import sys

from juece.errors import ResourceExhaustedError
from juece_server.scheduling.job import Lane, Turn

QUEUED_STEPS = 32  # the default bound on each lane, for each worker
INLINE_CHARACTERS = 8000  # larger requests are tokenised on a thread, so that they stall nobody
HUGE_CHARACTERS = 250_000  # four calls of this size may be there at once


class Gate:
    """A budget that lets anyone in while it is not used up, so that even the largest request has its turn.

    No request counts for more than `largest`, so that one cannot shut out all others.
    """

    turn: Turn | None = None

    def __init__(self, limit: int, largest: int = sys.maxsize) -> None:
        self.limit, self.largest, self.used = limit, largest, 0
        self.tickets: set[Ticket] = set()
        self._opened = asyncio.Event()

    @property
    def is_full(self) -> bool:
        return self.used >= self.limit

    async def wait(self) -> None:
        while self.is_full:
            self._opened.clear()
            await self._opened.wait()

    def change(self, amount: int) -> None:
        self.used += amount
        if amount < 0 and not self.is_full:
            self._opened.set()


class Share(Gate):
    """One stream's part of a gate. It may hold its own limit, however much the others do."""

    def __init__(self, admission: "Admission") -> None:
        whole = admission.streams
        super().__init__(min(admission.step, whole.limit), whole.largest)
        self._whole, self.turn = whole, Turn()
        self._admission = admission  # which lasts only while it is in use

    @property
    def is_full(self) -> bool:
        return super().is_full and self._whole.is_full

    def change(self, amount: int) -> None:
        self._whole.change(amount)
        super().change(amount)


class Ticket:
    """One request's part of a gate: a guess at first, then the cost of each round, then nothing."""

    def __init__(self, gate: Gate, size: int) -> None:
        self._gate, self.size, self.turn = gate, 0, gate.turn
        self._resize(size)

    def admit(self, lane: Lane, cost: int) -> None:
        self._resize(cost)

    def release(self, *_: object) -> None:
        self._resize(0)

    def _resize(self, size: int) -> None:
        size = min(size, self._gate.largest)
        self._gate.change(size - self.size)
        self.size = size
        (self._gate.tickets.add if size else self._gate.tickets.discard)(self)


class Admission:
    """One team's gates: for each lane, and for the calls being tokenised, whose lane is not yet known."""

    def __init__(self, step: int, workers: int, queue_tokens: int | None) -> None:
        limit = queue_tokens or QUEUED_STEPS * step * workers
        self.intake = Gate(4 * HUGE_CHARACTERS, HUGE_CHARACTERS)
        self.lanes = {lane: Gate(limit, max(limit // 4, 4 * step)) for lane in (Lane.SHORT, Lane.LONG)}
        # Streams wait instead of failing, so they need no more than keeps the workers busy.
        self.streams, self.step = Gate(max(limit // 4, 1), 4 * step), step

    @property
    def is_idle(self) -> bool:
        return not any(gate.used for gate in (self.intake, self.streams, *self.lanes.values()))

    def never_refuse(self) -> None:
        for gate in (self.intake, *self.lanes.values()):
            gate.limit = sys.maxsize


class CallTicket(Ticket):
    """A call is refused, if at all, before its first round."""

    def __init__(self, admission: Admission, characters: int, seconds: float | None, rate: float) -> None:
        """It has `seconds` left, and the workers do `rate` tokens in each."""
        if characters > INLINE_CHARACTERS and admission.intake.is_full:
            raise ResourceExhaustedError("the server is busy: it is reading other large calls", 0.25)
        super().__init__(admission.intake, characters)
        self._admission, self._seconds, self._rate = admission, seconds, rate

    def admit(self, lane: Lane, cost: int) -> None:
        gate = self._admission.lanes[lane]
        if self._gate is self._admission.intake:
            # Long calls take turns, so none holds this one up for longer than this one takes.
            ahead = gate.used if lane is Lane.SHORT else sum(min(other.size, cost) for other in gate.tickets)
            wait = ahead / self._rate if self._rate else 1.0
            # A call that would expire in the queue could only take time from those that will not.
            if gate.is_full or (self._seconds is not None and self._rate and wait > 0.7 * self._seconds):
                pause = min(max(wait / 4, 0.01), 5)
                raise ResourceExhaustedError(f"the server is busy: {gate.used:,} tokens wait", pause)
        self.release()
        self._gate = gate
        super().admit(lane, cost)
