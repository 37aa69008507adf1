"""Sharing a worker's time between teams."""

from collections.abc import Collection

from juece_server.scheduling.job import Lane


class Account:
    """What is remembered of a team while it competes for the worker."""

    def __init__(self) -> None:
        self.used = 0.0  # seconds over its share, on the common clock
        self.short_backlog = 0
        self.lanes = [Lane.STREAM, Lane.LONG]  # these take turns to go first
        self.passed_over = False  # its last step held short calls only, while its other work waited
        self.served: dict[str, int] = {}  # when each model last took its short calls


class Fairness:
    """Start-time fair queueing: the team that has used least goes next, and being idle earns nothing."""

    def __init__(self) -> None:
        self._clock = 0.0
        self._accounts: dict[str, Account] = {}

    def __getitem__(self, team: str) -> Account:
        if team not in self._accounts:
            self._accounts[team] = Account()
        return self._accounts[team]

    def order(self, waiting: Collection[str]) -> list[str]:
        """The first of them gets the next step."""
        teams = sorted(waiting, key=lambda team: self[team].used)
        if teams:
            self._clock = max(self._clock, self[teams[0]].used)
        self._accounts = {
            team: account
            for team, account in self._accounts.items()
            if team in waiting or account.short_backlog or (teams and account.used > self._clock)
        }
        return teams

    def charge(self, team: str, seconds: float) -> None:
        account = self[team]
        account.used = max(account.used, self._clock) + seconds
