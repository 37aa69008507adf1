"""HTTP's connections: a bound on their number, and what ASGI does not tell of one."""

import asyncio
import socket
import ssl
from collections import OrderedDict
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any

from starlette.requests import ClientDisconnect, Request
from uvicorn import Server
from uvicorn.protocols.http.h11_impl import H11Protocol

from juece_server import metrics
from juece_server.service.teams import Caller
from juece_server.transport.budget import Budget

HANDSHAKE_SECONDS = 10

_open: OrderedDict[Any, "Connection"] = OrderedDict()  # by their two ends; the longest silent is first


class Connection(H11Protocol):
    """h11, unlike httptools, bounds the size of headers."""

    certificate = b""  # the client's, in PEM as gRPC has it, so that a caller has one scope on both ports
    answering: asyncio.Timeout | None = None  # ends the work for the call that waits on it

    def __init__(self, server: Server, waiting: Budget) -> None:
        """`waiting` bounds the connections that wait for an answer, since those cannot be evicted."""
        super().__init__(server.config, server.server_state, {})
        self.waiting = waiting

    async def run(self, accepted: socket.socket, tls: ssl.SSLContext | None) -> None:
        """Counted from before the handshake, which a silent client never starts."""
        self._socket, self._ends = accepted, None
        try:
            self._ends = accepted.getpeername()[:2], accepted.getsockname()[:2]
            _open[self._ends] = self
            await asyncio.get_running_loop().connect_accepted_socket(
                lambda: self, accepted, ssl=tls, ssl_handshake_timeout=HANDSHAKE_SECONDS if tls else None
            )
        except OSError:
            self._forget()
            accepted.close()

    def evict(self) -> None:
        self._forget()
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)  # its transport then closes it
        metrics.EVICTIONS.labels("connection").inc()

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        if (tls := transport.get_extra_info("ssl_object")) and (der := tls.getpeercert(binary_form=True)):
            self.certificate = ssl.DER_cert_to_PEM_cert(der).encode()

    def data_received(self, data: bytes) -> None:
        if self._ends in _open:
            _open.move_to_end(self._ends)
        super().data_received(data)

    def connection_lost(self, exc: Exception | None) -> None:
        self._forget()
        if self.answering:
            self.answering.reschedule(0)
        super().connection_lost(exc)

    def _forget(self) -> None:
        if _open.get(self._ends) is self:
            del _open[self._ends]


async def accept(
    listener: socket.socket,
    most: int,
    connection: Callable[[], Connection],
    tls: Callable[[], ssl.SSLContext | None],
) -> None:
    """Past `most`, a new connection takes the place of the longest silent one that waits for no answer."""
    loop, starting = asyncio.get_running_loop(), set()
    listener.setblocking(False)
    listener.listen(socket.SOMAXCONN)
    while True:
        try:
            accepted, _ = await loop.sock_accept(listener)
        except OSError:  # the client has left already, or descriptors are short
            await asyncio.sleep(0.01)
            continue
        if len(_open) >= most:
            if not (idle := next((one for one in _open.values() if not one.answering), None)):
                accepted.close()
                continue
            idle.evict()
        starting.add(task := loop.create_task(connection().run(accepted, tls())))
        task.add_done_callback(starting.discard)
        await asyncio.sleep(0)  # for it to be counted


def of(request: Request) -> Connection:
    """Raises ClientDisconnect if it has closed."""
    if connection := _open.get((request.scope["client"], request.scope["server"])):
        return connection
    raise ClientDisconnect


@asynccontextmanager
async def while_connected(request: Request, caller: Caller) -> AsyncIterator[None]:
    """Cancel the work if its caller leaves. ASGI servers let it run on."""
    connection = of(request)
    connection.flow.resume_reading()  # a large body pauses it, and then the leaving would go unseen
    with connection.waiting.holding(caller) as hold:
        hold(1)
        try:
            async with asyncio.timeout(None) as connection.answering:
                yield
        except TimeoutError:
            raise ClientDisconnect from None
        finally:
            connection.answering = None
