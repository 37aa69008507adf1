"""uvicorn, as one part of the front process."""

import contextlib
import logging
from collections.abc import Iterator

import uvicorn

from juece_server.service.service import Service
from juece_server.transport.http.app import application
from juece_server.transport.http.connections import Connection
from juece_server.transport.http.sites import Sites
from juece_server.transport.security import Security


class HttpServer(uvicorn.Server):
    def __init__(self, service: Service, security: Security, sites: Sites, grpc_port: int) -> None:
        tls = security.ssl_context()
        config = uvicorn.Config(
            application(service, security, sites, grpc_port),
            ssl_context_factory=(lambda *_: tls) if tls else None,
            http=Connection,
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
        super().__init__(config)

    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # `serve` handles them
