"""The front process: ports, health, signals, and the order of starting and stopping."""

import asyncio
import logging
import os
import resource
import signal
import socket
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from juece.requests import MAX_MESSAGE_BYTES
from juece.wire import SERVICE
from juece_server import metrics
from juece_server.model.errors import LoadError, load_errors
from juece_server.service.config import Config
from juece_server.service.service import Service
from juece_server.service.teams import Team
from juece_server.transport.grpc_api import DecisionService
from juece_server.transport.http.app import application
from juece_server.transport.http.server import HttpServer
from juece_server.transport.http.sites import Sites
from juece_server.transport.security import Security
from juece_server.transport.streams import Streams

log = logging.getLogger(__name__)

MAX_FILES = 65_536

_GRPC_OPTIONS = [
    ("grpc.so_reuseport", 0),  # or a second server would share the port without a word
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    ("grpc.keepalive_time_ms", 60_000),  # frees the streams of clients that vanished
    ("grpc.keepalive_permit_without_calls", 1),
    ("grpc.http2.min_ping_interval_without_data_ms", 5000),
    # gRPC would cancel a burst of more than 1,000 new calls. Admission answers them with pushback.
    ("grpc.server.max_pending_requests", 20_000),
    ("grpc.server.max_pending_requests_hard_limit", 30_000),
    # Left to itself, gRPC reads many megabytes ahead of each stream.
    ("grpc.http2.bdp_probe", 0),
    ("grpc.http2.lookahead_bytes", 256 << 10),
    ("grpc.server_handshake_timeout_ms", 10_000),
]


@dataclass(frozen=True)
class Ports:
    host: str
    grpc: int
    http: int
    health: int | None  # gRPC health alone and without TLS, for probes that cannot do more
    sites: Sites  # the names that HTTP answers to
    connection_seconds: float


async def serve(
    service: Service,
    ports: Ports,
    security: Security,
    read_config: Callable[[], Config],
    drain_seconds: float,
    announce: Callable[[str], None],
) -> None:
    """Serve until SIGTERM or SIGINT. Raises LoadError if the server cannot start."""
    loop, stop, reload = asyncio.get_running_loop(), asyncio.Event(), asyncio.Event()
    for number, event in ((signal.SIGTERM, stop), (signal.SIGINT, stop), (signal.SIGHUP, reload)):
        loop.add_signal_handler(number, event.set)

    # Each port has a share of the descriptors, so that none can take those of another, or of a new worker.
    files = _raise_file_limit()
    options = [*_GRPC_OPTIONS, ("grpc.max_connection_age_ms", round(ports.connection_seconds * 1000))]

    # Take the ports before the slow load, so that one in use fails at once.
    checker, streams = health.aio.HealthServicer(), Streams()

    def grpc_server(port: int, option: str, share: int, credentials: Any = None) -> tuple[Any, str]:
        server = grpc.aio.server(options=[*options, ("grpc.max_allowed_incoming_connections", share)])
        health_pb2_grpc.add_HealthServicer_to_server(checker, server)
        return server, _bind(server, ports.host, port, option, credentials)

    main, address = grpc_server(ports.grpc, "`port`", files // 2, security.grpc_credentials())
    main.add_generic_rpc_handlers([DecisionService(service, security, streams).handler()])
    reflection.enable_server_reflection([SERVICE, health.SERVICE_NAME, reflection.SERVICE_NAME], main)
    probes = [] if ports.health is None else [grpc_server(ports.health, "`health_port`", files // 16)]
    http_socket = _listen(ports.host, ports.http, "`http_port`")
    app = application(service, security, streams, ports.sites, int(address.rpartition(":")[2]))
    http = HttpServer(app, security, files // 4, ports.connection_seconds)

    starting, stopping = asyncio.create_task(service.start()), asyncio.create_task(stop.wait())
    await asyncio.wait([starting, stopping], return_when=asyncio.FIRST_COMPLETED)
    if starting.cancel():
        await asyncio.wait([starting])
        return
    starting.result()

    chores: list[asyncio.Task[Any]] = [
        asyncio.create_task(_follow_health(service, checker)),
        asyncio.create_task(_reload_on(reload, service, security, read_config)),
    ]
    serving_http = asyncio.create_task(http.serve_on(http_socket))
    try:
        for server in (main, *(server for server, _ in probes)):
            await server.start()
        url = f"{'https' if security.cert else 'http'}://{_address(ports.host, http_socket.getsockname()[1])}"
        announce(_banner(service, address, [url, *(f"health {at}" for _, at in probes)]))
        await stopping
        stop.clear()
        log.info("draining")
        service.drain()
        await asyncio.sleep(0)  # for those who watch health to hear of it
        # GOAWAY at once, and no new connections, or a TCP balancer's clients would keep retrying here.
        # The other ports stay open, so that probes see NOT_SERVING. A second signal ends the wait.
        waits = [asyncio.create_task(service.idle()), asyncio.create_task(stop.wait())]
        chores += [*waits, asyncio.create_task(main.stop(drain_seconds + 1))]
        await asyncio.wait(waits, timeout=drain_seconds, return_when=asyncio.FIRST_COMPLETED)
    finally:
        http.should_exit = True
        await asyncio.gather(main.stop(1), *(server.stop(0) for server, _ in probes), serving_http)
        for chore in chores:
            chore.cancel()
        await service.stop()


def _banner(service: Service, address: str, others: list[str]) -> str:
    """The line that says what is served, and where. The models' notes go to the log."""
    infos = [one.info for one in service.models.open_to(Team())]
    for info in infos:
        for note in info.notes:
            log.warning(note, extra={"model": info.model})
    names, rest = ", ".join(info.model for info in infos), ", ".join(others)
    how = ", ".join(
        "/".join(dict.fromkeys(getattr(info, field) for info in infos))
        for field in ("engine", "device", "precision")
    )
    return f"Juece is serving {names} at {address} and {rest} ({how}, workers: {infos[0].workers})"


async def _follow_health(service: Service, checker: health.aio.HealthServicer) -> None:
    statuses = health_pb2.HealthCheckResponse
    while True:
        service.health_changed.clear()
        for name in ("", SERVICE):
            await checker.set(name, statuses.SERVING if service.is_serving else statuses.NOT_SERVING)
        await service.health_changed.wait()


async def _reload_on(
    asked: asyncio.Event, service: Service, security: Security, read_config: Callable[[], Config]
) -> None:
    while await asked.wait():
        asked.clear()
        security.reload()
        try:
            with load_errors("the config file"):
                config = read_config()
        except LoadError as error:
            metrics.RELOADS.labels("failed").inc()
            log.error(
                "the config file could not be read; keeping its old settings", extra={"cause": str(error)}
            )
        else:
            security.admit(config)
            service.reload(config)


def _raise_file_limit() -> int:
    """The usual 1,024 is only a default, which a process may raise."""
    limit, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = MAX_FILES if most == resource.RLIM_INFINITY else min(most, MAX_FILES)
    with suppress(ValueError, OSError):
        if 0 < limit < wanted:
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, most))
        return wanted
    return limit


def _bind(
    server: grpc.aio.Server, host: str, port: int, option: str, credentials: grpc.ServerCredentials | None
) -> str:
    _listen(host, port, option).close()  # gRPC's own failure is several lines that do not name the cause
    address = _address(host, port)
    try:
        port = (
            server.add_secure_port(address, credentials) if credentials else server.add_insecure_port(address)
        )
    except RuntimeError as error:
        raise LoadError(f"cannot listen on {address}; choose another {option}") from error
    return _address(host, port)


def _listen(host: str, port: int, option: str) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "no such host"
        raise LoadError(
            f"cannot listen on {_address(host, port)}: {cause}. Check `host` and {option}"
        ) from error


def _address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
