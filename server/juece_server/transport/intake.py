"""Bounds on what a message costs before the service has admitted it: memory, and the event loop's time."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from juece.errors import InvalidArgumentError
from juece.requests import MAX_MESSAGE_BYTES
from juece.values import MAX_DEPTH
from juece_server.model.limits import MAX_REQUEST_TOKENS
from juece_server.transport.budget import Budget

T = TypeVar("T")

SMALL_BYTES = 1 << 16  # such a message is never refused for what others hold
MAX_MARKS = MAX_REQUEST_TOKENS  # each would take about a token
FREE_SECONDS = 0.005  # of converting, which need no rest

# The bytes of larger calls that are still arriving, or wait to be converted.
LARGE = Budget(32 << 20, MAX_MESSAGE_BYTES, "the server is busy with other large requests")

# One thread, since with each more the event loop would get the interpreter less often.
_converter = ThreadPoolExecutor(1, "juece-intake")
_rested = 0.0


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
