"""The ASGI application: what every request passes through, and the routes for operators."""

from typing import Any

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from juece.errors import JueceError, PermissionDeniedError
from juece.wire import REQUEST_ID
from juece_server import metrics
from juece_server.service.service import Service
from juece_server.service.teams import Caller
from juece_server.transport.http import reference, studio_files
from juece_server.transport.http.api import Api
from juece_server.transport.http.chinese_decision import ChineseDecision
from juece_server.transport.http.errors import HttpError, failure
from juece_server.transport.http.guard import identified
from juece_server.transport.http.sites import Sites
from juece_server.transport.http.studio import Studio
from juece_server.transport.observe import request_id
from juece_server.transport.security import Security
from juece_server.transport.streams import Streams

_ID_HEADERS = (REQUEST_ID.encode(), b"x-typesafe-request-id")


def application(
    service: Service, security: Security, streams: Streams, sites: Sites, grpc_port: int
) -> ASGIApp:
    routes = [
        *Api(service, security).routes(),
        *ChineseDecision(service, security, streams).routes(),
        *_operations(service, security),
        *reference.ROUTES,
        *studio_files.ROUTES,
        *Studio(service, security, streams, grpc_port).routes(),
    ]
    routed = Starlette(routes=routes, exception_handlers={JueceError: _failed, HTTPException: _unrouted})

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope)
        identifier = request.state.request_id = request_id(request.headers.get(REQUEST_ID))

        async def send_with_id(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [
                    *message["headers"],
                    *((name, identifier.encode()) for name in _ID_HEADERS),
                ]
                if not service.is_serving:  # so that a retry through a TCP balancer can go elsewhere
                    message["headers"].append((b"connection", b"close"))
            await send(message)

        try:
            sites.check(request)
        except HttpError as error:
            await failure(error, scope["path"])(scope, receive, send_with_id)
        else:
            await routed(scope, receive, send_with_id)

    return app


def _operations(service: Service, security: Security) -> list[Route]:
    async def health(_: Request) -> Response:
        return PlainTextResponse("SERVING") if service.is_serving else PlainTextResponse("NOT_SERVING", 503)

    async def scrape(request: Request) -> Response:
        if identified(security, Caller(), request).team.models is not None:
            raise PermissionDeniedError("the metrics are of all models, and this key is limited to some")
        service.models.pool.update_gauges()
        return Response(generate_latest(metrics.REGISTRY), media_type=CONTENT_TYPE_LATEST)

    return [Route("/healthz", health), Route("/metrics", scrape)]


async def _failed(request: Request, error: Any) -> Response:
    return failure(error, request.scope["path"])


async def _unrouted(request: Request, error: Any) -> Response:
    message = f"{error.detail}; /docs lists the routes"
    response = await _failed(request, HttpError(error.status_code, message))
    response.headers.update(error.headers or {})
    return response
