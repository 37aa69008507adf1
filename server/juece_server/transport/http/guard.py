"""What surrounds every call that needs a key."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Any

from grpc import StatusCode
from pydantic_core import to_json
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from juece.errors import UnavailableError, error_for
from juece_server.service.teams import Caller
from juece_server.transport.http import connections
from juece_server.transport.observe import observed
from juece_server.transport.security import Security


def identified(security: Security, caller: Caller, request: Request) -> Caller:
    return security.identify(
        caller, request.headers.get("authorization"), connections.of(request).certificate
    )


@contextmanager
def admitted(security: Security, path: str, request: Request) -> Iterator[Caller]:
    """Check the key, and log and count the call."""
    with observed(path, request.state.request_id, request.headers) as caller:
        try:
            yield identified(security, caller, request)
        except ClientDisconnect:
            raise error_for(StatusCode.CANCELLED, "the caller has left") from None
        except asyncio.CancelledError:  # by uvicorn, when the time to drain is over
            raise UnavailableError("the server has stopped") from None


def guarded(
    security: Security, verb: str, path: str, method: Callable[[Request, Caller], Awaitable[Any]]
) -> Route:
    """A route that answers with the method's value as JSON."""

    async def handle(request: Request) -> Response:
        with admitted(security, path, request) as caller:
            return Response(to_json(await method(request, caller)), media_type="application/json")

    return Route(path, handle, methods=[verb])
