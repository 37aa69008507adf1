"""A bound on something that all teams draw on."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from juece.errors import ResourceExhaustedError
from juece_server.service.teams import Caller


class Budget:
    """Each team may hold `assured` even once the `total` is used up, so that none can shut out another."""

    def __init__(self, total: int, assured: int, refusal: str) -> None:
        self._total, self._assured, self._refusal = total, assured, refusal
        self._held, self._by_team = 0, Counter[str]()

    @contextmanager
    def holding(self, caller: Caller) -> Iterator[Callable[[int], None]]:
        """Gives a function to call with a call's amount so far, which refuses it if there is no room."""
        team, amount = caller.team_id, 0

        def hold(now: int) -> None:
            nonlocal amount
            more = now - amount
            if more > 0 and self._held + more > self._total and self._by_team[team] + more > self._assured:
                raise ResourceExhaustedError(self._refusal, 1)
            self._held += more
            self._by_team[team] += more
            amount = now

        try:
            yield hold
        finally:
            hold(0)
            if not self._by_team[team]:
                del self._by_team[team]
