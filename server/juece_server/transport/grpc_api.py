"""juece.v1.DecisionService."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import aclosing
from functools import partial
from typing import Any, TypeAlias

import grpc
from google.protobuf.message import DecodeError

from juece.errors import InvalidArgumentError, JueceError, ResourceExhaustedError
from juece.results import Result, StreamItem
from juece.wire import PUSHBACK, REQUEST_ID, RPCS, SERVICE, Rpc, inputs, outputs
from juece_server import metrics
from juece_server.service.service import Caller, Service
from juece_server.service.stream import Input
from juece_server.transport.observe import observed, request_id
from juece_server.transport.security import Security

INLINE_BYTES = 1 << 16
REPLY_BYTES = 1 << 20  # a stream's replies stay well under the 4 MiB that clients accept by default

Context: TypeAlias = Any  # grpc.aio.ServicerContext, whose stubs lack some of its methods


class DecisionService:
    """Handlers take and return bytes, so that a caller is checked before its message is parsed."""

    def __init__(self, service: Service, security: Security) -> None:
        self._service, self._security = service, security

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
                with observed(name, identifier):
                    return await method(incoming, context, self._caller(metadata, context))
            except JueceError as error:
                if isinstance(error, ResourceExhaustedError):  # gRPC reads a negative pushback as "never"
                    wait = -1 if error.retry_after is None else round(error.retry_after * 1000)
                    trailers.append((PUSHBACK, str(wait)))
                code, message = error.code, error.message
            await context.abort(code, message, tuple(trailers))
            return None

        return handle

    def _caller(self, metadata: dict[str, str], context: Context) -> Caller:
        certificate = context.auth_context()["x509_pem_cert"][0] if self._security.client_ca else b""
        scope = self._security.scope(metadata.get("authorization"), certificate)
        return Caller(scope, context.time_remaining())

    async def _unary(self, rpc: Rpc, data: bytes, context: Context, caller: Caller) -> bytes:
        request = await _read(rpc, len(data), _parse(rpc.message("Request"), data))
        result = await self._service.answer(request, caller)
        reply: bytes = rpc.write_result(result).SerializeToString()
        return reply

    async def _stream(
        self, rpc: Rpc, messages: AsyncIterator[bytes], context: Context, caller: Caller
    ) -> None:
        self._service.check_serving()
        await _sent(context.send_initial_metadata(context.trailing_metadata()))  # the stream is accepted
        async with aclosing(self._service.stream(_items(rpc, messages), caller)) as batches:
            async for batch in batches:
                codes = Counter(item.error.code.name if item.error else "OK" for item in batch)
                for code, count in codes.items():
                    metrics.STREAM_ITEMS.labels(code).inc(count)
                for reply in _replies(rpc, batch):
                    await _sent(context.write(reply.SerializeToString()))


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


async def _read(rpc: Rpc, size: int, *message: Any) -> Any:
    """A large request is converted on a thread, so that it stalls nobody."""
    if size > INLINE_BYTES:
        return await asyncio.to_thread(rpc.read_request, *message)
    return rpc.read_request(*message)


async def _items(rpc: Rpc, messages: AsyncIterator[bytes]) -> AsyncIterator[Input]:
    async for data in messages:
        message = _parse(rpc.message("StreamRequest"), data)
        shared = inputs.Shared(message)
        for index, item in enumerate(message.items):
            try:  # the first item also converts what they share
                request = await _read(rpc, item.ByteSize() if index else len(data), item.request, shared)
            except JueceError as error:
                request = error.with_traceback(None)
            yield item.id, request


def _replies(rpc: Rpc, batch: list[StreamItem[Result]]) -> Iterator[Any]:
    kind = rpc.message("StreamResponse")
    reply, size = kind(), 0
    for item in batch:
        if item.error:
            written = kind.Item(id=item.id, error=outputs.write_error(item.error))
        else:
            written = kind.Item(id=item.id, result=rpc.write_result(item.result))
        length = written.ByteSize()
        if size and size + length > REPLY_BYTES:
            yield reply
            reply, size = kind(), 0
        reply.items.append(written)
        size += length
    yield reply
