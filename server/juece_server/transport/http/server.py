"""uvicorn, as one part of the front process."""

import asyncio
import contextlib
import logging
import ssl
from collections.abc import Iterator

import uvicorn
from uvicorn.protocols.http.h11_impl import H11Protocol

from juece_server.service.service import Service
from juece_server.transport.http.app import application
from juece_server.transport.http.sites import Sites
from juece_server.transport.security import Security


class HttpServer(uvicorn.Server):
    def __init__(self, service: Service, security: Security, sites: Sites, grpc_port: int) -> None:
        config = uvicorn.Config(
            application(service, security, sites, grpc_port),
            http=_Connection,
            ws="none",
            lifespan="off",
            log_config=None,
            log_level=logging.ERROR,  # its warnings are about callers' mistakes, one for each request
            access_log=False,
            proxy_headers=False,
            server_header=False,
            headers=[("x-content-type-options", "nosniff")],
            timeout_keep_alive=120,  # longer than pools and proxies wait, so none reuses a closing connection
            timeout_graceful_shutdown=1,
        )
        config.load()
        config.ssl = security.ssl_context()
        super().__init__(config)

    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # `serve` handles them


class _Connection(H11Protocol):
    """Gives each request the client's certificate. h11, unlike httptools, bounds the size of headers."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        tls = transport.get_extra_info("ssl_object")
        certificate = tls.getpeercert(binary_form=True) if tls else None
        # In PEM, as gRPC has it, so that a caller has one cache scope on both ports.
        self.app_state = {
            "certificate": ssl.DER_cert_to_PEM_cert(certificate).encode() if certificate else b""
        }
