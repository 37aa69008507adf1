"""juece.v1.DecisionService."""

import asyncio
from collections import Counter, deque
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import aclosing, suppress
from functools import partial
from typing import Any, TypeAlias

import grpc
from google.protobuf.message import DecodeError

from juece.errors import InvalidArgumentError, JueceError, ResourceExhaustedError, UnauthenticatedError
from juece.results import Result, StreamItem
from juece.wire import PUSHBACK, REQUEST_ID, RPCS, SERVICE, Rpc, inputs, outputs
from juece_server import metrics
from juece_server.service.service import Service
from juece_server.service.stream import Input
from juece_server.service.teams import Caller
from juece_server.transport import intake
from juece_server.transport.observe import observed, request_id
from juece_server.transport.security import Security
from juece_server.transport.streams import Holding, Streams

REPLY_BYTES = 1 << 18  # of a stream's message, which gRPC holds until the client reads it

Context: TypeAlias = Any  # grpc.aio.ServicerContext, whose stubs lack some of its methods


class DecisionService:
    """Handlers take and return bytes, so that a caller is checked before its message is parsed."""

    def __init__(self, service: Service, security: Security, streams: Streams) -> None:
        self._service, self._security, self._streams = service, security, streams

    def handler(self) -> grpc.GenericRpcHandler:
        methods: dict[str, Any] = {}
        for rpc in RPCS.values():
            methods[rpc.name] = grpc.unary_unary_rpc_method_handler(
                self._guarded(rpc.name, partial(self._unary, rpc))
            )
            if rpc.shared:
                name = f"{rpc.name}Stream"
                methods[name] = grpc.stream_stream_rpc_method_handler(
                    self._guarded(name, partial(self._stream, rpc))
                )
        return grpc.method_handlers_generic_handler(SERVICE, methods)

    def _guarded(self, name: str, method: Callable[..., Awaitable[bytes | None]]) -> Any:
        async def handle(incoming: Any, context: Context) -> bytes | None:
            metadata = dict(context.invocation_metadata())
            identifier = request_id(metadata.get(REQUEST_ID))
            trailers = [(REQUEST_ID, identifier)]
            context.set_trailing_metadata(tuple(trailers))
            try:
                with observed(name, identifier, metadata) as caller:
                    self._identify(caller, metadata, context)
                    return await method(incoming, context, caller)
            except JueceError as error:
                if isinstance(error, ResourceExhaustedError):  # gRPC reads a negative pushback as "never"
                    wait = -1 if error.retry_after is None else round(error.retry_after * 1000)
                    trailers.append((PUSHBACK, str(wait)))
                code, message = error.code, error.message
            del incoming  # aborting puts this frame in a cycle, which lasts until a full collection
            await _sent(context.abort(code, message, tuple(trailers)))
            return None

        return handle

    def _identify(self, caller: Caller, metadata: dict[str, str], context: Context) -> None:
        certificate = context.auth_context()["x509_pem_cert"][0] if self._security.client_ca else b""
        self._security.identify(caller, metadata.get("authorization"), certificate)
        caller.seconds = context.time_remaining()

    async def _unary(self, rpc: Rpc, data: bytes, context: Context, caller: Caller) -> bytes:
        def read() -> Any:
            intake.check_marks(data, "the request")
            return rpc.read_request(_parse(rpc.message("Request"), data))

        if len(data) <= intake.SMALL_BYTES:
            request = read()
        else:
            with intake.LARGE.holding(caller) as hold:
                hold(len(data))
                request = await intake.converted(read)
        result = await self._service.answer(request, caller)
        reply: bytes = rpc.respond(result, request.model).SerializeToString()
        return reply

    async def _stream(self, rpc: Rpc, _: object, context: Context, caller: Caller) -> None:
        self._service.check_serving()
        await _sent(context.send_initial_metadata(context.trailing_metadata()))  # the stream is accepted
        named = deque[str]()  # the model that each unanswered item asked for
        async with (
            self._streams.holding(caller) as holding,
            aclosing(
                self._service.stream(self._items(rpc, context, caller, holding, named), caller)
            ) as batches,
        ):
            async for batch in batches:
                for (code, model), count in Counter(map(_outcome, batch)).items():
                    metrics.STREAM_ITEMS.labels(code, caller.team.name, model).inc(count)
                for reply in _replies(rpc, batch, named):
                    with holding.writing():
                        await _sent(context.write(reply))

    async def _items(
        self, rpc: Rpc, context: Context, caller: Caller, holding: Holding, named: deque[str]
    ) -> AsyncIterator[Input]:
        while (data := await context.read()) is not grpc.aio.EOF:  # gRPC's iterator would keep the bytes
            size, crowded = len(data), intake.count_marks(data) > intake.MAX_MARKS
            message = _parse(rpc.message("StreamRequest"), data)
            del data
            holding.holds(size, len(message.items))
            shared = inputs.Shared(message)
            refusal = await _convert(size, _read_shared, rpc, message, shared, crowded)
            for item in message.items:
                if not self._security.is_valid(caller.scope):
                    raise UnauthenticatedError("the API key has been removed")
                item_size = size if size <= intake.SMALL_BYTES else item.ByteSize()  # measuring costs a copy
                request = refusal or await _convert(item_size, _read_item, rpc, item, shared, crowded)
                named.append("" if isinstance(request, JueceError) else request.model)
                yield item.id, request
            item = request = None
            del message, shared, item, request  # before the wait for the next
            holding.holds(0, 0)


async def _sent(sending: Awaitable[None]) -> None:
    try:
        await sending
    except grpc.aio.InternalError:  # how a write learns that the caller has left
        raise asyncio.CancelledError from None


def _parse(kind: Any, data: bytes) -> Any:
    try:
        return kind.FromString(data)
    except DecodeError:
        raise InvalidArgumentError(f"the message is not a valid {kind.__name__}") from None


async def _convert(size: int, convert: Callable[..., Any], *arguments: Any) -> Any:
    """A large request is converted on a thread, so that it stalls nobody."""
    return await intake.converted(convert, *arguments) if size > intake.SMALL_BYTES else convert(*arguments)


def _read_shared(rpc: Rpc, message: Any, shared: inputs.Shared, crowded: bool) -> JueceError | None:
    """Read ahead what the items share. A mistake in it is kept for the items that use it."""
    if crowded:
        alone = type(message)(**{name: getattr(message, name) for name in rpc.shared})
        try:
            intake.check_marks(alone.SerializeToString(), "what the items share")
        except JueceError as error:
            return error.with_traceback(None)
    for name in rpc.shared:
        with suppress(JueceError):
            getattr(shared, name)
    return None


def _read_item(rpc: Rpc, item: Any, shared: inputs.Shared, crowded: bool) -> Any:
    try:
        if crowded:
            intake.check_marks(item.SerializeToString(), "the item")
        return rpc.read_request(item.request, shared)
    except JueceError as error:
        return error.with_traceback(None)


def _outcome(item: StreamItem[Result]) -> tuple[str, str]:
    """Its status, and the model that answered."""
    return item.error.code.name if item.error else "OK", item.result.model if item.result else ""


def _replies(rpc: Rpc, batch: list[StreamItem[Result]], named: deque[str]) -> Iterator[bytes]:
    """Messages that are joined make one with all their items, so each item is serialised only once."""
    kind, reply = rpc.message("StreamResponse"), bytearray()
    for item in batch:
        requested, alone = named.popleft(), kind()
        if item.error:
            alone.items.add(id=item.id, error=outputs.write_error(item.error))
        else:
            alone.items.add(id=item.id, result=rpc.respond(item.result, requested))
        written = alone.SerializeToString()
        if reply and len(reply) + len(written) > REPLY_BYTES:
            yield bytes(reply)
            reply.clear()
        reply += written
    yield bytes(reply)
