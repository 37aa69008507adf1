"""The servers behind a client's target, and which of them to call."""

import ipaddress
import itertools
import math
import socket
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass

from juece.errors import InvalidArgumentError
from juece.values import wrong_type

FIRST_LOOK_UP = 2.0  # seconds to wait for a name's addresses, after which gRPC gets the name itself
LOOK_UP_EVERY = 5.0  # seconds, while the client is in use
SHUN_SECONDS = 2.0  # a replica that failed is the last choice for this long
_SCHEMES = ("dns:", "ipv4:", "ipv6:", "unix:", "unix-abstract:", "xds:")  # gRPC reads these itself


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
        self._names = [target for target in targets if _is_name(target)]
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


def split(target: str | Sequence[str]) -> list[str]:
    """The distinct targets in a list, or in a string with commas."""
    given = [target] if isinstance(target, str) else target
    if not isinstance(given, Sequence) or not all(isinstance(one, str) for one in given):
        raise wrong_type(target, "target", "HOST:PORT, or a list of them")
    texts = [one.replace("dns:///", "").strip() for one in given]
    parts = [part.strip() for text in texts for part in ([text] if _has_scheme(text) else text.split(","))]
    if any(part.startswith(("http://", "https://")) for part in parts):
        raise InvalidArgumentError("target must be the gRPC address, HOST:PORT, not a URL")
    if not any(parts):
        raise InvalidArgumentError("target is empty; give the server's HOST:PORT")
    return list(dict.fromkeys(filter(None, parts)))


def ip_of(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host.strip("[]"))
    except ValueError:
        return None


def _has_scheme(target: str) -> bool:
    return target.startswith(_SCHEMES)


def _is_name(target: str) -> bool:
    host, _, port = target.rpartition(":")
    return bool(host) and port.isdecimal() and not (_has_scheme(target) or ip_of(host) or host == "localhost")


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
