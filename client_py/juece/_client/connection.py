"""What the two clients share: their settings, and the way of a call through replicas and tries."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from juece._client.channels import Channels, Tls
from juece._client.failures import check_echo, is_passing, lacks_model, telling, trailers_of
from juece._client.patience import Patience
from juece._client.stream import Stream
from juece._client.window import check_size
from juece.calls import Call, StreamCall, as_timeout, on_model
from juece.errors import FailedPreconditionError, InvalidArgumentError, JueceError
from juece.tracing import traced
from juece.values import text, wrong_type
from juece.wire import REQUEST_ID, RPCS, SERVICE, Rpc
from juece.wire.metadata import Metadata, as_metadata
from juece.wire.targets import DEFAULT_TARGET, is_local, split

T = TypeVar("T")

DEFAULT_TIMEOUT = 120.0
FIRST_CONTACT = 3.0  # with no timeout given, a server that has never answered is probably not there


class Connection(ABC):
    """Its coroutines wait only in the abstract methods, where Client blocks and AsyncClient suspends."""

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
        if tls and not isinstance(tls, Tls | bool):  # a path would pass for True, and be ignored
            raise wrong_type(tls, "tls", "True or a Tls")
        exposed = [] if tls or insecure else [one for one in targets if not is_local(one)]
        self.target, self.model = ",".join(targets), "" if model is None else text(model, "model")
        self._timeout, self._retry = as_timeout(timeout), retry
        self._metadata = {**as_metadata(metadata), **_authorization(api_key, exposed)}
        self._channels = Channels(targets, Tls() if tls is True else tls or None)
        remake = partial(type(self), targets, model=model, api_key=api_key, tls=tls, timeout=timeout)
        self._remake = partial(remake, retry=retry, insecure=insecure, metadata=metadata)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy, as a pool's worker gets one, makes its own connections."""
        return self._remake, ()

    @abstractmethod
    async def _look_up(self) -> None:
        """Wait for the addresses of the target's names, if this is their first look-up."""

    @abstractmethod
    async def _send(self, method: Any, message: Any, **options: Any) -> tuple[Any, Any]:
        """Call a stub's method. Returns the response, and gRPC's call."""

    @abstractmethod
    async def _sleep(self, seconds: float) -> None: ...

    async def _unary(self, call: Call[T]) -> T:
        rpc = RPCS[type(call.request)]
        message = rpc.write_request(on_model(call.request, self.model))
        check_size(message.ByteSize())
        with traced(f"{SERVICE}/{rpc.name}", {**self._metadata, **call.metadata}) as metadata:
            patience = self._patience(call.timeout)
            await self._look_up()
            while True:
                try:
                    result: T = await self._ask_in_turn(rpc, message, metadata, patience)
                    return result
                except JueceError as error:
                    pause = patience.pause_after(error)
                    if not is_passing(error) or patience.runs_out_in(pause):
                        raise
                await self._sleep(pause)

    async def _ask_in_turn(self, rpc: Rpc, message: Any, metadata: Metadata, patience: Patience) -> Any:
        """One try of a call: each replica is asked, until one answers or fails for good."""
        failures: list[JueceError] = []
        headers = tuple(metadata.items())
        for replica in self._channels.replicas.best_first():
            try:
                with self._channels.using(replica) as stub:
                    method = getattr(stub, rpc.name)
                    response, sent = await self._send(
                        method, message, metadata=headers, timeout=patience.left()
                    )
                check_echo(response, message, message.model)
                return rpc.read_result(response, trailers_of(sent).get(REQUEST_ID))
            except JueceError as error:
                if lacks_model(error):
                    replica.shun(None)
                elif not is_passing(error):
                    raise
                failures.append(error)
        raise telling(failures)

    @contextmanager
    def _streaming(self, call: StreamCall[T]) -> Iterator[Stream[T]]:
        self._channels.check_usable()
        call = replace(call, template=on_model(call.template, self.model))
        name = f"{SERVICE}/{RPCS[type(call.template)].name}Stream"
        with traced(name, {**self._metadata, **call.metadata}) as metadata:
            yield Stream(replace(call, metadata=metadata), self._patience(call.timeout), self._channels)

    def _patience(self, timeout: float | None) -> Patience:
        given = self._timeout if timeout is None else timeout

        def retry_seconds() -> float:
            if not self._retry:
                return 0
            if given is not None:
                return given
            return DEFAULT_TIMEOUT if self._channels.replicas.reached else FIRST_CONTACT

        return Patience(DEFAULT_TIMEOUT if given is None else given, retry_seconds)


def _authorization(api_key: str | None, exposed: Sequence[str]) -> dict[str, str]:
    """The key's header. `exposed` are the targets that it would reach in clear."""
    key = (os.environ.get("JUECE_API_KEY", "") if api_key is None else text(api_key, "api_key")).strip()
    if not (key.isascii() and key.isprintable()):
        raise InvalidArgumentError("api_key must be printable ASCII")
    if key and exposed:
        raise FailedPreconditionError(
            f"the API key would travel to {exposed[0]} in clear: use TLS, or the insecure option"
        )
    return {"authorization": f"Bearer {key}"} if key else {}
