"""Bounds on waiting work."""

import asyncio
import sys


class Gate:
    """A budget that lets anyone in while it is not used up, so that even the largest request has its turn.

    No request counts for more than `largest`, so that one cannot shut out all others.
    """

    def __init__(self, limit: int, largest: int = sys.maxsize) -> None:
        self.limit, self.largest, self.used = limit, largest, 0
        self._opened = asyncio.Event()
        self._line = asyncio.Lock()  # first come, first served

    @property
    def is_full(self) -> bool:
        return self.used >= self.limit

    async def wait(self) -> None:
        async with self._line:
            while self.is_full:
                self._opened.clear()
                await self._opened.wait()

    def change(self, amount: int) -> None:
        self.used += amount
        if not self.is_full:
            self._opened.set()


class Ticket:
    """One request's part of a gate: a guess at first, then its real size, then nothing."""

    def __init__(self, gate: Gate, size: int) -> None:
        self._gate, self._size = gate, 0
        self.resize(size)

    def resize(self, size: int) -> None:
        size = min(size, self._gate.largest)
        self._gate.change(size - self._size)
        self._size = size

    def release(self, *_: object) -> None:
        self.resize(0)
