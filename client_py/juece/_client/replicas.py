"""The servers behind a client's target, and which of them to call."""

import itertools
import math
import socket
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass

from juece.wire.targets import is_name

FIRST_LOOK_UP = 2.0  # seconds to wait for a name's addresses, after which gRPC gets the name itself
LOOK_UP_EVERY = 5.0  # seconds, while the client is in use
SHUN_SECONDS = 2.0  # a replica that failed is the last choice for this long


@dataclass(eq=False)
class Replica:
    target: str  # as the caller wrote it
    address: str  # the same, or one of the addresses of its name
    calls: int = 0  # in progress
    shunned_until: float = 0.0
    retired: bool = False  # its name no longer leads to it

    def __str__(self) -> str:
        return self.target if self.address == self.target else f"{self.target} ({self.address})"

    def shun(self, seconds: float | None) -> None:
        self.shunned_until = time.monotonic() + (SHUN_SECONDS if seconds is None else seconds)


class Replicas:
    """gRPC could balance calls over a name's addresses, but has no way to open one stream on each."""

    def __init__(self, targets: Sequence[str]) -> None:
        self._all = [Replica(target, target) for target in targets]
        self._names = [target for target in targets if is_name(target)]
        self._due = 0.0 if self._names else math.inf
        self.reached = False  # a server has answered
        self._turns = itertools.count()
        self._known = threading.Event()
        if not self._names:
            self._known.set()

    def __len__(self) -> int:
        return len(self._all)

    def refresh(self) -> threading.Event:
        """Start a look-up if one is due. Calls wait only for the first, whose end is the event."""
        if time.monotonic() > self._due:
            self._due = math.inf
            threading.Thread(target=self._look_up, daemon=True).start()
        return self._known

    def best_first(self) -> list[Replica]:
        """Those that have not failed lately, the least busy first. Equals take turns."""
        self.refresh()
        now, replicas = time.monotonic(), self._all
        turn = next(self._turns) % len(replicas)
        return sorted(replicas[turn:] + replicas[:turn], key=lambda one: (one.shunned_until > now, one.calls))

    def _look_up(self) -> None:
        for name in self._names:
            if found := _addresses(name):  # if not, the last answer stands
                old = {one.address: one for one in self._all if one.target == name}
                new = [old.pop(address, Replica(name, address)) for address in found]
                self._all = [one for one in self._all if one.target != name] + new
                for replica in old.values():
                    replica.retired = True
        self._due = time.monotonic() + LOOK_UP_EVERY
        self._known.set()


def _addresses(name: str) -> list[str]:
    from urllib.request import getproxies_environment, proxy_bypass  # slow to import

    host, _, port = name.rpartition(":")
    if getproxies_environment().keys() & {"grpc", "https", "http"} and not proxy_bypass(host):
        return []  # gRPC hands the name to the proxy
    try:
        found = [str(entry[4][0]) for entry in socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)]
    except (OSError, UnicodeError):
        return []
    return [f"[{ip}]:{port}" if ":" in ip else f"{ip}:{port}" for ip in dict.fromkeys(found)]
