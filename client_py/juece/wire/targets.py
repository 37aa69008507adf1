"""Where a server is, as a caller writes it."""

import ipaddress
from collections.abc import Sequence

from juece.errors import InvalidArgumentError
from juece.values import wrong_type

DEFAULT_TARGET = "localhost:50051"

_SOCKETS = ("unix:", "unix-abstract:")
_SCHEMES = ("dns:", "ipv4:", "ipv6:", "xds:", *_SOCKETS)  # gRPC reads these itself


def split(target: str | Sequence[str]) -> list[str]:
    """The distinct targets in a list, or in a string with commas."""
    given = [target] if isinstance(target, str) else target
    if not isinstance(given, Sequence) or not all(isinstance(one, str) for one in given):
        raise wrong_type(target, "target", "HOST:PORT, or a list of them")
    parts: list[str] = []
    for one in given:
        text = one.replace("dns:///", "").strip()
        parts += [text] if text.startswith(_SCHEMES) else map(str.strip, text.split(","))
    if any(part.startswith(("http://", "https://")) for part in parts):
        raise InvalidArgumentError("target must be the gRPC address, HOST:PORT, not a URL")
    if not any(parts):
        raise InvalidArgumentError("target is empty; give the server's HOST:PORT")
    return list(dict.fromkeys(filter(None, parts)))


def is_name(target: str) -> bool:
    """Whether it may lead to several addresses."""
    host, _, port = target.rpartition(":")
    is_plain = bool(host) and port.isdecimal() and not target.startswith(_SCHEMES)
    return is_plain and host != "localhost" and not _ip_of(host)


def is_local(target: str) -> bool:
    return target.startswith(_SOCKETS) or is_loopback(target.rpartition(":")[0] or target)


def is_loopback(host: str) -> bool:
    address = _ip_of(host)
    return address.is_loopback if address else host == "localhost"


def _ip_of(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host.strip("[]"))
    except ValueError:
        return None
