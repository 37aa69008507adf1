"""Keeps pages on other sites from using the server through a visitor's browser."""

import ipaddress
import re
from collections.abc import Iterable
from functools import lru_cache

from starlette.requests import Request

from juece.values import quote
from juece.wire.targets import is_loopback
from juece_server.transport.http.errors import HttpError

_is_loopback = lru_cache(16)(is_loopback)  # parsing an address is slow, and every call has two


class Sites:
    def __init__(self, allowed_hosts: Iterable[str], setting: str) -> None:
        """`setting` is where an operator lists those hosts."""
        self._allowed, self._setting = frozenset(map(_name, allowed_hosts)), setting

    def check(self, request: Request) -> None:
        if not self._knows_host(request):
            name = quote(_name(request.headers["host"]))
            raise HttpError(403, f"this server does not answer to {name}; name it with {self._setting}")
        if _is_cross_origin(request):
            raise HttpError(403, "a page from another origin may not call this server")

    def _knows_host(self, request: Request) -> bool:
        """A site can point its own name at loopback (DNS rebinding). With TLS, that name would not verify."""
        in_clear_on_loopback = request.scope["scheme"] == "http" and _is_loopback(request.scope["server"][0])
        if not (in_clear_on_loopback or self._allowed):
            return True
        name = _name(request.headers.get("host", "localhost"))  # browsers always send one
        return name == "localhost" or name in self._allowed or _is_address(name)


def _is_cross_origin(request: Request) -> bool:
    headers = request.headers
    if site := headers.get("sec-fetch-site"):
        follows_link = request.method == "GET" and headers.get("sec-fetch-dest") == "document"
        return site not in ("same-origin", "none") and not follows_link
    # Browsers send that header only to loopback and over TLS, but this one with every POST.
    return "origin" in headers and headers["origin"].partition("://")[2] != headers.get("host")


def _name(host: str) -> str:
    return re.sub(r":\d*$", "", host).strip("[]").lower()


@lru_cache(16)
def _is_address(name: str) -> bool:
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return False
    return True
