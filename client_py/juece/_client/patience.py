"""How long to keep trying."""

import random
import time
from collections.abc import Callable

from juece.errors import JueceError

FIRST_PAUSE, LONGEST_PAUSE = 0.1, 2.0


class Patience:
    """One deadline over all tries of a call, or over a stream's tries to get going again."""

    def __init__(self, timeout: float, retry_seconds: Callable[[], float]) -> None:
        self._timeout, self._retry_seconds = timeout, retry_seconds
        self.renew()

    def renew(self) -> None:
        self._start, self._backoff = time.monotonic(), FIRST_PAUSE

    def left(self) -> float:
        return self._start + self._timeout - time.monotonic()

    def runs_out_in(self, seconds: float) -> bool:
        return time.monotonic() + seconds >= self._start + self._retry_seconds()

    def pause_after(self, error: JueceError) -> float:
        """The seconds until a call's next try. They are random, so that callers do not return together."""
        pushback: float | None = getattr(error, "retry_after", None)
        pause = random.uniform(0, self._backoff) if pushback is None else pushback * random.uniform(1, 1.5)
        self._backoff = min(2 * self._backoff, LONGEST_PAUSE)
        return pause
