"""What the two clients share: channels, credentials and errors."""

import os
import re
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import Any, TypeVar
from weakref import WeakSet

import grpc

from juece import errors
from juece._client.replicas import Replica, Replicas
from juece._client.retries import CutError, Patience, check_echo, is_passing, lacks_model
from juece._client.spread import TOO_LARGE
from juece._client.stream import Stream
from juece._client.window import check_size
from juece.calls import Call, StreamCall, on_model
from juece.results import with_id
from juece.tracing import traced
from juece.v1.decision_pb2_grpc import DecisionServiceStub
from juece.values import text
from juece.wire import PUSHBACK, REQUEST_ID, RPCS, SERVICE, Rpc
from juece.wire.metadata import Metadata, as_metadata
from juece.wire.targets import DEFAULT_TARGET, is_local, split

T = TypeVar("T")

DEFAULT_TIMEOUT = 120.0
FIRST_CONTACT = 3.0  # with no timeout given, a server that has never answered is probably not there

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
            raise errors.InvalidArgumentError("mutual TLS needs both cert and key")
        try:
            pems = [Path(path).read_bytes() if path else None for path in (self.ca, self.key, self.cert)]
        except OSError as error:
            raise errors.InvalidArgumentError(f"cannot read {error.filename}: {error.strerror}") from None
        return grpc.ssl_channel_credentials(*pems)


@dataclass
class Unary:
    """A call that is ready to be sent."""

    rpc: Rpc
    message: Any
    metadata: Metadata
    patience: Patience

    def read(self, response: Any, call: Any) -> Any:
        check_echo(response, self.message, self.message.model)
        return with_id(self.rpc.read_result(response), _trailers(call).get(REQUEST_ID))


class Connection:
    def __init__(
        self,
        target: str | Sequence[str] = DEFAULT_TARGET,
        *,
        model: str | None = None,
        api_key: str | None = None,
        tls: Tls | bool = False,
        timeout: float | None = None,
        retry: bool = True,
        insecure: bool = False,
        metadata: Metadata | None = None,
    ) -> None:
        """Set up a client of the server at `target`, HOST:PORT. It connects at the first call.

        Calls and streams are spread over several servers, if `target` is a list, has commas, or is a name
        with several addresses. `model` names the served model for calls that name none, and `metadata` goes
        with every call.

        `api_key` defaults to $JUECE_API_KEY. Without `tls` it is sent only to this machine, unless
        `insecure` is set. `timeout` is the seconds that a call may take over all its tries, 120 by default.
        """
        targets = split(target)
        key = (os.environ.get("JUECE_API_KEY", "") if api_key is None else api_key).strip()
        if not (key.isascii() and key.isprintable()):
            raise errors.InvalidArgumentError("api_key must be printable ASCII")
        remote = [one for one in targets if not is_local(one)]
        if key and remote and not (tls or insecure):
            raise errors.FailedPreconditionError(
                f"the API key would travel to {remote[0]} in clear: use TLS, or the insecure option"
            )
        self.target, self._targets = ",".join(targets), targets
        self._timeout, self._retry, self._closed = timeout, retry, False
        self.model = "" if model is None else text(model, "model")
        self._metadata = {**as_metadata(metadata), **({"authorization": f"Bearer {key}"} if key else {})}
        self._credentials = (tls if isinstance(tls, Tls) else Tls()).credentials() if tls else None
        self._start_afresh()
        _connections.add(self)
        remake = partial(type(self), targets, model=model, api_key=api_key, tls=tls, timeout=timeout)
        self._remake = partial(remake, retry=retry, insecure=insecure, metadata=metadata)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy, as a pool's worker gets one, makes its own connections."""
        return self._remake, ()

    def _start_afresh(self) -> None:
        self._replicas, self._lock = Replicas(self._targets), threading.Lock()
        self._channels: dict[Replica, tuple[Any, Any]] = {}  # each with its stub

    def _open(self, replica: Replica) -> tuple[Any, Any]:
        looked_up = replica.address != replica.target
        options: list[tuple[str, Any]] = [
            *_OPTIONS,
            # gRPC would send even localhost through a proxy.
            ("grpc.enable_http_proxy", int(not (looked_up or is_local(replica.target)))),
        ]
        if looked_up:
            options.append(("grpc.default_authority", replica.target))  # what its certificate must name
        if len(self._replicas) > 1:
            options.append(("grpc.min_reconnect_backoff_ms", 5000))  # the time to connect, otherwise 20 s
        if self._credentials:
            channel = grpc.secure_channel(replica.address, self._credentials, options)
        else:
            channel = grpc.insecure_channel(replica.address, options)
        return channel, DecisionServiceStub(channel)  # type: ignore[no-untyped-call]

    def _close(self) -> None:
        self._closed = True
        self._close_spent()

    def _close_spent(self) -> None:
        with self._lock:
            for replica in [one for one in self._channels if self._closed or (one.retired and not one.calls)]:
                self._channels.pop(replica)[0].close()

    @contextmanager
    def _calling(self, call: Call[T]) -> Iterator[Unary]:
        rpc = RPCS[type(call.request)]
        message = rpc.write_request(on_model(call.request, self.model))
        check_size(message.ByteSize())
        with traced(f"{SERVICE}/{rpc.name}", {**self._metadata, **call.metadata}) as metadata:
            yield Unary(rpc, message, metadata, self._patience(call.timeout))

    @contextmanager
    def _streaming(self, call: StreamCall[T]) -> Iterator[Stream[T]]:
        self._check_open()
        call = replace(call, template=on_model(call.template, self.model))
        name = f"{SERVICE}/{RPCS[type(call.template)].name}Stream"
        with traced(name, {**self._metadata, **call.metadata}) as metadata:
            yield Stream(call, self._patience(call.timeout), self._replicas, partial(self._using, metadata))

    def _patience(self, timeout: float | None) -> Patience:
        given = self._timeout if timeout is None else timeout

        def limit() -> float:
            if not self._retry:
                return 0
            return (
                given if given is not None else DEFAULT_TIMEOUT if self._replicas.reached else FIRST_CONTACT
            )

        return Patience(DEFAULT_TIMEOUT if given is None else given, limit)

    def _check_open(self) -> None:
        if self._closed:
            raise errors.FailedPreconditionError("the client is closed")
        if any(replica.calls for replica in _inherited):
            raise errors.FailedPreconditionError(
                "this process was forked during a call or a stream, which gRPC does not survive. "
                'Start the pool first, or use the "spawn" start method'
            )

    def _turns(self, unary: Unary, style: str) -> Iterator[AbstractContextManager[Any]]:
        """One try of a call: each replica's turn, until one answers or fails for good."""
        failures: list[errors.JueceError] = []

        @contextmanager
        def turn(replica: Replica) -> Iterator[Any]:
            try:
                with self._using(unary.metadata, f"{unary.rpc.name}.{style}", replica) as send:
                    yield partial(send, unary.message, timeout=unary.patience.left())
            except errors.JueceError as error:
                if not (is_passing(error) or lacks_model(error)):
                    raise
                if lacks_model(error):
                    replica.shun(None)
                failures.append(error)

        yield from map(turn, self._replicas.best_first())
        # A busy replica is worth a wait. One that is down is not, if the others do not know the model.
        raise max(reversed(failures), key=lambda one: (hasattr(one, "retry_after"), lacks_model(one)))

    @contextmanager
    def _using(self, metadata: Metadata, method: str, replica: Replica) -> Iterator[Any]:
        """A replica's method, for one call. Raises gRPC's errors as ours."""
        with self._lock:
            self._check_open()
            if replica not in self._channels:
                self._channels[replica] = self._open(replica)
            stub = self._channels[replica][1]
            replica.calls += 1
        try:
            yield partial(attrgetter(method)(stub), metadata=tuple(metadata.items()))
            self._replicas.reached = True
        except grpc.RpcError as failure:
            error = self._translate(failure, replica)
            if is_passing(error):
                replica.shun(getattr(error, "retry_after", None))
            raise error from None
        finally:
            with self._lock:
                replica.calls -= 1
            self._close_spent()

    def _translate(self, failure: Any, replica: Replica) -> errors.JueceError:
        code, message = failure.code(), failure.details() or ""
        trailers = _trailers(failure)
        self._replicas.reached |= REQUEST_ID in trailers
        # A server that is cut off cancels its calls. Our own cancelling never arrives here on an open client.
        if code in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED) and not self._closed:
            code = grpc.StatusCode.UNAVAILABLE
            if REQUEST_ID not in trailers:
                message = f"no Juece server answers at {replica}: {message}"
        if REQUEST_ID not in trailers:  # the server did not say this
            if code == grpc.StatusCode.INTERNAL and "RST_STREAM" in message:
                return CutError(f"the call to {replica} was cut on its way, as by a proxy: {message}")
            if code == grpc.StatusCode.UNKNOWN and re.search(r"\b413\b", message):
                return errors.ResourceExhaustedError(f"{replica}: {TOO_LARGE}")
        error = errors.error_for(code, message)
        error.request_id = trailers.get(REQUEST_ID)
        if isinstance(error, errors.ResourceExhaustedError) and trailers.get(PUSHBACK, "").isdigit():
            error.retry_after = int(trailers[PUSHBACK]) / 1000
        return error


_connections: WeakSet[Connection] = WeakSet()
_inherited: dict[Replica, object] = {}  # a parent process's channels, which are neither used nor closed here


def _leave_channels_to_the_parent() -> None:
    for connection in _connections:
        _inherited.update(connection._channels)
        connection._start_afresh()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_leave_channels_to_the_parent)


def _trailers(call: Any) -> dict[str, str]:
    return {key: value for key, value in call.trailing_metadata() or ()}  # noqa: C416 (not a mapping)
