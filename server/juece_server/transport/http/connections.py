"""What ASGI does not tell of a request's connection."""

import asyncio
import ssl
from typing import Any

from starlette.requests import Request
from uvicorn.protocols.http.h11_impl import H11Protocol

_certificates: dict[Any, bytes] = {}  # by the two ends of a connection


class Connection(H11Protocol):
    """h11, unlike httptools, bounds the size of headers."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._ends = tuple((transport.get_extra_info(end) or ())[:2] for end in ("peername", "sockname"))
        if (tls := transport.get_extra_info("ssl_object")) and (der := tls.getpeercert(binary_form=True)):
            _certificates[self._ends] = ssl.DER_cert_to_PEM_cert(der).encode()

    def connection_lost(self, exc: Exception | None) -> None:
        _certificates.pop(self._ends, None)
        super().connection_lost(exc)


def certificate(request: Request) -> bytes:
    """The client's, if any. In PEM, as gRPC has it, so that a caller has one cache scope on both ports."""
    return _certificates.get((request.scope["client"], request.scope["server"]), b"")
