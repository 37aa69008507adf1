"""The calls that only the Studio's page makes."""

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from starlette.requests import Request
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from juece import requests, values
from juece.errors import InvalidArgumentError, JueceError, ResourceExhaustedError
from juece.requests import as_count
from juece_server.service.service import Service
from juece_server.service.teams import Caller
from juece_server.studio import evaluation, load, robustness, snippets
from juece_server.studio.lines import Emit, line
from juece_server.studio.upload import read_file, read_upload
from juece_server.transport.http.api import TRANSLATIONS
from juece_server.transport.http.body import Body, read_body
from juece_server.transport.http.connections import while_connected
from juece_server.transport.http.exchange import Exchange
from juece_server.transport.http.guard import admitted, guarded
from juece_server.transport.security import Security
from juece_server.transport.streams import Streams

MAX_CALL_CHARACTERS = 100_000  # of a call that is copied, varied or repeated
TURN_SECONDS = 2  # time for a run that was just stopped to clear up

_ROUTES = ("/v1/decide", "/v1/predict", "/v1/tournament", "/v1/extract", "/v1/slots")
_RUNNING, _OPENING = "evaluation or load test is running", "task is being opened"


class Studio:
    def __init__(self, service: Service, security: Security, streams: Streams, grpc_port: int) -> None:
        self._service, self._security, self._streams, self._grpc_port = service, security, streams, grpc_port
        self._turns = {_RUNNING: asyncio.Lock(), _OPENING: asyncio.Lock()}

    def routes(self) -> list[Route]:
        def streamed(path: str, method: Callable[..., Coroutine[Any, Any, None]]) -> Route:
            return Route(path, _Lines(self._security, path, method), methods=["POST"])

        return [
            guarded(self._security, "GET", "/studio/api/info", self._info),
            guarded(self._security, "POST", "/studio/api/code", self._code),
            guarded(self._security, "POST", "/studio/api/robustness", self._robustness),
            streamed("/studio/api/evaluation", self._evaluation),
            streamed("/studio/api/task", self._task),
            streamed("/studio/api/load", self._load),
        ]

    async def _info(self, request: Request, caller: Caller) -> Any:
        return await self._service.answer(requests.InfoRequest(request.query_params.get("model", "")), caller)

    async def _code(self, request: Request, caller: Caller) -> Any:
        def write(body: Body) -> Any:
            call, security = self._call(body), self._security
            base = values.text(body.get("url"), "url")  # only the page knows it, behind a proxy
            reach = snippets.Reach(
                url=base.rstrip("/") + body["route"],
                target=f"{_host(base)}:{self._grpc_port}",
                tls=bool(security.cert),
                key=security.needs_key,
                certificate=bool(security.client_ca),
            )
            return snippets.snippets(call, body["call"], reach)

        return await read_body(request, caller, write)

    async def _robustness(self, request: Request, caller: Caller) -> Any:
        variants = await read_body(
            request, caller, lambda body: robustness.plan(self._call(body), *_counts(body, "trials", "seed"))
        )
        inputs = [("", one.request) for one in variants]
        async with while_connected(request, caller), self._streams.holding(caller, inputs):
            items = await self._service.answer_all(inputs, caller)
        return robustness.compare(variants, [item.unwrap() for item in items])

    async def _evaluation(self, request: Request, caller: Caller, emit: Emit) -> None:
        upload = await read_body(request, caller, read_upload)
        async with while_connected(request, caller), self._turn(_RUNNING):
            await evaluation.run(self._service, upload, caller, emit)

    async def _task(self, request: Request, caller: Caller, emit: Emit) -> None:
        task = await read_body(request, caller, lambda body: read_file(body.get("task"), "task"))
        async with while_connected(request, caller), self._turn(_OPENING):
            await evaluation.run(self._service, task, caller, emit)

    async def _load(self, request: Request, caller: Caller, emit: Emit) -> None:
        test = await read_body(
            request,
            caller,
            lambda body: load.LoadTest(self._call(body), *_counts(body, "callers", "seconds")),
        )
        async with while_connected(request, caller), self._turn(_RUNNING):
            await load.run(self._service, test, caller, emit)

    def _call(self, body: Body) -> requests.Request:
        return _exchange(body).asking(self._service.models.have_names)

    @asynccontextmanager
    async def _turn(self, work: str) -> AsyncIterator[None]:
        self._service.check_serving()
        try:
            async with asyncio.timeout(TURN_SECONDS):
                await self._turns[work].acquire()
        except TimeoutError:
            raise ResourceExhaustedError(f"another {work}, and the server runs one at a time", 5) from None
        try:
            yield
        finally:
            self._turns[work].release()


@dataclass(frozen=True)
class _Lines:
    """Answers with lines of JSON as they come. After the first, a failure is a line too."""

    security: Security
    path: str
    method: Callable[[Request, Caller, Emit], Coroutine[Any, Any, None]]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request, started = Request(scope, receive), False

        async def emit(data: bytes) -> None:
            nonlocal started
            if not started:
                started = True
                headers = [(b"content-type", b"application/x-ndjson"), (b"x-accel-buffering", b"no")]
                await send({"type": "http.response.start", "status": 200, "headers": headers})
            await send({"type": "http.response.body", "body": data, "more_body": True})

        try:
            with admitted(self.security, self.path, request) as caller:
                await self.method(request, caller, emit)
        except JueceError as error:
            if not started:
                raise
            await emit(line(error=error.message))
        await send({"type": "http.response.body"})


def _exchange(body: Body) -> Exchange:
    """The body's `call`, as its `route` would read it."""
    if body.get("route") not in _ROUTES:
        raise InvalidArgumentError(f"route must be one of {', '.join(_ROUTES)}")
    call = values.mapping(body.get("call"), "call")
    if (size := len(values.show(call, "call"))) > MAX_CALL_CHARACTERS:
        raise InvalidArgumentError(
            f"the call has {size:,} characters; the Studio's limit for this is {MAX_CALL_CHARACTERS:,}"
        )
    return TRANSLATIONS[body["route"]].read(call)


def _counts(body: Body, *names: str) -> list[int]:
    return [as_count(body.get(name), name) for name in names]


def _host(url: str) -> str:
    try:
        host = urlsplit(url).hostname or "localhost"
    except ValueError:
        raise InvalidArgumentError("url is not a valid URL") from None
    return f"[{host}]" if ":" in host else host
