"""Bounds on what a message costs before the service has admitted it: memory, and the event loop's time."""

import asyncio
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeVar

from juece.errors import InvalidArgumentError, ResourceExhaustedError
from juece.values import MAX_DEPTH
from juece_server.model.limits import MAX_REQUEST_TOKENS

T = TypeVar("T")

SMALL_BYTES = 1 << 16  # such a message is never refused for what others hold
BUDGET_BYTES = 32 << 20  # of larger calls that are still arriving, or wait to be converted
MAX_MARKS = MAX_REQUEST_TOKENS  # each would take about a token
FREE_SECONDS = 0.005  # of converting, which need no rest

# One thread, since with each more the event loop would get the interpreter less often.
_converter = ThreadPoolExecutor(1, "juece-intake")
_held, _rested = 0, 0.0


async def converted(convert: Callable[..., T], *arguments: Any) -> T:
    return await asyncio.wrap_future(_converter.submit(_in_turn, convert, arguments))


def _in_turn(convert: Callable[..., T], arguments: tuple[Any, ...]) -> T:
    """After slow work the thread rests as long, so that the event loop waits behind one message at most."""
    global _rested
    time.sleep(max(_rested - time.monotonic(), 0))
    start = time.thread_time()
    try:
        return convert(*arguments)
    finally:
        _rested = time.monotonic() + time.thread_time() - start - FREE_SECONDS


@contextmanager
def holding() -> Iterator[Callable[[int], None]]:
    """Gives a function to call with a message's size so far, which refuses it if there is no room."""
    size = 0

    def hold(now: int) -> None:
        global _held
        nonlocal size
        if now > SMALL_BYTES and _held - size + now > BUDGET_BYTES:
            raise ResourceExhaustedError("the server is busy with other large requests", 1)
        _held, size = _held - size + now, now

    try:
        yield hold
    finally:
        hold(0)


def count_marks(data: bytes) -> int:
    """At least as many as the JSON values in it. Counting takes a millisecond where parsing takes seconds."""
    return sum(map(data.count, b",[{")) if len(data) > MAX_MARKS else 0


def check_marks(data: bytes, what: str) -> None:
    """A parser holds the interpreter until it is done, so not even a thread may be given too many values."""
    if (count := count_marks(data)) > MAX_MARKS:
        raise InvalidArgumentError(
            f"{what} has {count:,} commas and opening brackets; a request has a limit of {MAX_MARKS:,}, "
            f"and its JSON a limit of {MAX_DEPTH} levels"
        )
