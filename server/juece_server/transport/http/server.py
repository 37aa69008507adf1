"""uvicorn, as one part of the front process."""

import asyncio
import contextlib
import logging
import socket
from collections.abc import Iterator

import uvicorn
from starlette.types import ASGIApp

from juece_server.transport.budget import Budget
from juece_server.transport.http.connections import Connection, accept
from juece_server.transport.security import Security

MAX_CONNECTIONS = 4096


class HttpServer(uvicorn.Server):
    def __init__(self, app: ASGIApp, security: Security, files: int, connection_seconds: float) -> None:
        self._security, self._most = security, min(files, MAX_CONNECTIONS)
        config = uvicorn.Config(
            app,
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
            limit_connection_max_age=round(connection_seconds),
            timeout_graceful_shutdown=1,
        )
        super().__init__(config)

    async def serve_on(self, listener: socket.socket) -> None:
        """uvicorn's own accepting has no bound, and keeps one certificate for ever."""
        self.config.load()
        most = self._most
        waiting = Budget(most * 3 // 4, max(most // 32, 1), "the server is busy: too many calls wait")
        accepting = asyncio.create_task(
            accept(
                listener,
                most,
                lambda: Connection(self, waiting),
                lambda: self._security.tls and self._security.tls.http,
            )
        )
        try:
            await self.serve(sockets=[])
        finally:
            accepting.cancel()

    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # `serve` handles them
