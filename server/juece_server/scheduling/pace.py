"""How many tokens go into a step."""

import time

STEP_SECONDS = 2.0  # the longest that a step should take
CROWDED_SECONDS = 10.0  # steps stay small for this long after a short call had to wait
CAUTIOUS_SECONDS = 30.0  # and after memory ran out
SMALLEST = 16


class Pace:
    def __init__(self, most: int) -> None:
        self._most = most
        self.full = max(most // 2, 1)  # until the worker's speed is known
        self.rate = 0.0  # tokens a second, lately
        self._tokens = self._seconds = 0.0
        self._short_size = 0.0
        self._crowded_until = self._cautious_until = 0.0

    @property
    def crowded(self) -> bool:
        return time.monotonic() < self._crowded_until

    @property
    def background(self) -> int:
        """Tokens of long and streamed work. About one short call's worth while such calls arrive."""
        return min(self.full, max(self._most // 16, int(self._short_size), 1)) if self.crowded else self.full

    def short_call_waits(self, size: int) -> None:
        """On any engine of the worker."""
        self._short_size = min(size, 0.8 * self._short_size + 0.2 * size) if self.crowded else size
        self._crowded_until = time.monotonic() + CROWDED_SECONDS

    def step_took(self, tokens: int, seconds: float) -> None:
        self._tokens, self._seconds = 0.8 * self._tokens + tokens, 0.8 * self._seconds + seconds
        self.rate = self._tokens / max(self._seconds, 1e-6)
        affordable = int(tokens * STEP_SECONDS / max(seconds, 1e-6))
        if seconds > STEP_SECONDS:
            # Not too far: a very small step costs as much as reading the weights, whatever it holds.
            self.full = min(self.full, max(affordable, self.full // 2, self._most // 8, 1))
        elif time.monotonic() > self._cautious_until:
            self.full = min(self._most, max(self.full, min(affordable, 2 * self.full)))

    def timed_out(self) -> None:
        """The worker may be slow rather than hung, so its successor starts with less."""
        self.full = min(self.full, max(self.full // 4, SMALLEST))

    def out_of_memory(self, tokens: int) -> bool:
        """Halve the step. False if it was already too small to blame."""
        self.full = min(self.full, max(tokens // 2, SMALLEST))
        self.stay_small()
        return tokens > SMALLEST

    def stay_small(self) -> None:
        self._cautious_until = time.monotonic() + CAUTIOUS_SECONDS
