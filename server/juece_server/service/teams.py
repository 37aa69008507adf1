"""Who calls: their keys, and what their team may do."""

import hashlib
import time
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from juece_server.model.errors import LoadError
from juece_server.service.trace import Trace


@dataclass(frozen=True)
class Team:
    name: str = ""  # none for a key that the config file does not list, which is a team by itself
    models: frozenset[str] | None = None  # None: all
    rate: float | None = None  # calls and streamed items a second
    share: float = 1

    def may_call(self, model: str) -> bool:
        return self.models is None or model in self.models

    def keeping(self, models: Iterable[str], old: "Team") -> "Team":
        """With those of these models that it could call before."""
        if self.models is None:
            return self
        return replace(self, models=self.models.union(filter(old.may_call, models)))


@dataclass
class Caller:
    scope: str = ""  # callers share cached prefixes only within a scope
    seconds: float | None = None  # left until the caller's deadline
    team: Team = Team()  # as last known, so that a call whose key is removed keeps its limits
    model: str = ""  # for logs and metrics: the last one that it reached
    trace: Trace | None = None

    @property
    def team_id(self) -> str:
        """Also tells apart the keys that are teams by themselves, which have no name."""
        return self.team.name or self.scope


class Rates:
    """A bucket for each team, which holds a second's worth of requests, and at least one."""

    def __init__(self) -> None:
        self._buckets: dict[str, tuple[float, float]] = {}  # what each held, and when

    def take(self, team: Team, streamed: bool) -> float:
        """0, or else the seconds until there is one to take. Streams leave half to the team's calls."""
        if not team.rate:
            return 0
        now, size = time.monotonic(), max(team.rate, 1)
        held, then = self._buckets.get(team.name, (size, now))
        held = min(held + (now - then) * team.rate, size)
        lacking = 1 + streamed * (size - 1) / 2 - held
        self._buckets[team.name] = held - (lacking <= 0), now
        return max(lacking, 0) / team.rate


def read_keys(file: Path) -> list[str]:
    """The file holds a key on each line. Empty lines and those that start with # are skipped."""
    lines = map(str.strip, file.read_text("utf-8-sig", "replace").splitlines())
    return [line for line in lines if line and line[0] != "#"]


def scopes_of(keys: Iterable[str]) -> frozenset[str]:
    listed = [key.strip() for key in keys]
    if not all(key and key.isascii() and key.isprintable() for key in listed):
        raise LoadError("an API key must be printable ASCII, and not empty; save a file of keys as UTF-8")
    return frozenset(map(scope_of, listed))


def scope_of(key: str) -> str:
    return hashlib.sha256(key.encode(errors="replace")).hexdigest()
