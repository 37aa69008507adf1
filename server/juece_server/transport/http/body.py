"""Reads a request's JSON within the limits of size and time."""

import asyncio
import sys
import zlib
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias, TypeVar

from grpc import StatusCode
from starlette.requests import Request

from juece import values
from juece.errors import InvalidArgumentError, ResourceExhaustedError
from juece.requests import MAX_MESSAGE_BYTES
from juece_server.service.teams import Caller
from juece_server.transport import intake
from juece_server.transport.http.errors import HttpError

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

Body: TypeAlias = Mapping[str, Any]
T = TypeVar("T")

INLINE_BYTES = 8000  # bodies that may be larger are translated on a thread, so that other calls go on
UPLOAD_SECONDS = 60
NO_IMAGES = "this server reads text and JSON, not images"

_DECOMPRESSORS: dict[str, Callable[[], Any]] = {
    "zstd": zstd.ZstdDecompressor,
    "gzip": lambda: zlib.decompressobj(16 + zlib.MAX_WBITS),
}


async def read_body(request: Request, caller: Caller, translate: Callable[[Body], T]) -> T:
    encoding = request.headers.get("content-encoding", "").lower() or "identity"
    if encoding != "identity" and encoding not in _DECOMPRESSORS:
        raise HttpError(415, f"Content-Encoding must be zstd or gzip, not {values.quote(encoding)}")
    if request.headers.get("content-type", "").startswith("multipart/"):
        raise HttpError(415, f"the body must be JSON, not multipart: {NO_IMAGES}")

    def read() -> T:
        intake.check_marks(data, "the body")
        return translate(values.mapping(values.parse(data, "the body"), "the body"))

    def hold(size: int) -> None:
        if size > intake.SMALL_BYTES:
            hold_large(size)

    with intake.LARGE.holding(caller) as hold_large:
        data = await _receive(request, hold)
        if encoding != "identity":
            data = await asyncio.to_thread(_decompress, data, encoding)
            hold(len(data))
        elif len(data) <= INLINE_BYTES:
            return read()
        return await (intake.converted if len(data) > intake.SMALL_BYTES else asyncio.to_thread)(read)


async def _receive(request: Request, hold: Callable[[int], None]) -> bytes:
    if (declared := int(request.headers.get("content-length", 0))) > MAX_MESSAGE_BYTES:
        raise _too_large(f"has {declared:,} bytes")
    data = bytearray()
    try:
        async with asyncio.timeout(UPLOAD_SECONDS):
            async for chunk in request.stream():
                data += chunk
                if len(data) > MAX_MESSAGE_BYTES:
                    raise _too_large(f"has at least {len(data):,} bytes")
                hold(len(data))
    except TimeoutError:
        message = f"the body did not arrive within {UPLOAD_SECONDS} s"
        raise HttpError(408, message, StatusCode.DEADLINE_EXCEEDED) from None
    return bytes(data)


def _decompress(data: bytes, encoding: str) -> bytes:
    decompressor = _DECOMPRESSORS[encoding]()
    try:
        plain: bytes = decompressor.decompress(data, MAX_MESSAGE_BYTES + 1)
    except (zstd.ZstdError, zlib.error) as error:
        raise InvalidArgumentError(f"the body is not valid {encoding}: {error}") from None
    if len(plain) > MAX_MESSAGE_BYTES:
        raise _too_large("is too large once decompressed")
    if not decompressor.eof or decompressor.unused_data:
        raise InvalidArgumentError(f"the body must be exactly one whole {encoding} frame")
    return plain


def _too_large(size: str) -> ResourceExhaustedError:
    return ResourceExhaustedError(f"the body {size}; the limit is {MAX_MESSAGE_BYTES:,} bytes")
