"""A client's gRPC channels, one for each replica."""

import os
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple
from weakref import WeakSet

import grpc

from juece._client.failures import is_passing, translate
from juece._client.replicas import Replica, Replicas
from juece.errors import FailedPreconditionError, InvalidArgumentError
from juece.v1.decision_pb2_grpc import DecisionServiceStub
from juece.wire.targets import is_local

_OPTIONS = [
    ("grpc.lb_policy_name", "round_robin"),
    ("grpc.use_local_subchannel_pool", 1),  # or a forked process would share its parent's connection
    ("grpc.max_receive_message_length", -1),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    ("grpc.keepalive_time_ms", 20_000),  # finds a server that vanished during a call
    ("grpc.http2.ping_timeout_ms", 20_000),
    ("grpc.http2.max_pings_without_data", 0),
]


@dataclass(frozen=True)
class Tls:
    """Paths of PEM files. `ca` defaults to the public roots; `cert` and `key` are for mutual TLS."""

    ca: str | Path | None = None
    cert: str | Path | None = None
    key: str | Path | None = None

    def credentials(self) -> grpc.ChannelCredentials:
        if (self.cert is None) != (self.key is None):
            raise InvalidArgumentError("mutual TLS needs both cert and key")
        try:
            pems = [Path(path).read_bytes() if path else None for path in (self.ca, self.key, self.cert)]
        except OSError as error:
            raise InvalidArgumentError(f"cannot read {error.filename}: {error.strerror}") from None
        return grpc.ssl_channel_credentials(*pems)


class _Open(NamedTuple):
    channel: grpc.Channel
    stub: Any


class Channels:
    """Each is opened at its first call, and closed with the client or when its replica has retired."""

    def __init__(self, targets: Sequence[str], tls: Tls | None) -> None:
        self._targets, self._credentials = targets, tls.credentials() if tls else None
        self._closed = False
        self._start_afresh()
        _living.add(self)

    def close(self) -> None:
        with self._lock:
            self._closed = True
            while self._open:
                self._open.popitem()[1].channel.close()

    def check_usable(self) -> None:
        if self._closed:
            raise FailedPreconditionError("the client is closed")
        if _inherited and any(replica.calls for replica in _inherited):
            raise FailedPreconditionError(
                "this process was forked during a call or a stream, which gRPC does not survive. "
                'Start the pool first, or use the "spawn" start method'
            )

    @contextmanager
    def using(self, replica: Replica) -> Iterator[Any]:
        """A replica's stub, for one call. Raises gRPC's errors as ours."""
        with self._lock:
            self.check_usable()
            if replica not in self._open:
                self._open[replica] = self._connect(replica)
            stub = self._open[replica].stub
            replica.calls += 1
        try:
            yield stub
            self.replicas.reached = True
        except grpc.RpcError as failure:
            self.check_usable()  # closing cancels the calls in progress
            error = translate(failure, str(replica))
            self.replicas.reached |= bool(error.request_id)
            if is_passing(error):
                replica.shun(getattr(error, "retry_after", None))
            raise error from None
        finally:
            with self._lock:
                replica.calls -= 1
                for spent in [one for one in self._open if one.retired and not one.calls]:
                    self._open.pop(spent).channel.close()

    def _start_afresh(self) -> None:
        self.replicas, self._lock = Replicas(self._targets), threading.Lock()
        self._open: dict[Replica, _Open] = {}

    def _connect(self, replica: Replica) -> _Open:
        looked_up = replica.address != replica.target
        options: list[tuple[str, Any]] = [
            *_OPTIONS,
            # gRPC would send even localhost through a proxy.
            ("grpc.enable_http_proxy", int(not (looked_up or is_local(replica.target)))),
        ]
        if looked_up:
            options.append(("grpc.default_authority", replica.target))  # what its certificate must name
        if len(self.replicas) > 1:
            options.append(("grpc.min_reconnect_backoff_ms", 5000))  # the time to connect, otherwise 20 s
        if self._credentials:
            channel = grpc.secure_channel(replica.address, self._credentials, options)
        else:
            channel = grpc.insecure_channel(replica.address, options)
        return _Open(channel, DecisionServiceStub(channel))  # type: ignore[no-untyped-call]


_living: WeakSet[Channels] = WeakSet()
_inherited: dict[Replica, _Open] = {}  # a parent process's channels, which are neither used nor closed here


def _leave_to_the_parent() -> None:
    for channels in _living:
        _inherited.update(channels._open)
        channels._start_afresh()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_leave_to_the_parent)
