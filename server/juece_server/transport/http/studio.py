"""The calls that only the Studio's page makes."""

import asyncio
from collections.abc import Callable, Coroutine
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
from juece_server.studio.background import Emit, line
from juece_server.studio.upload import read_file, read_upload
from juece_server.transport.http.api import TRANSLATIONS
from juece_server.transport.http.body import Body, read_body
from juece_server.transport.http.exchange import Exchange
from juece_server.transport.http.guard import admitted, guarded, while_connected
from juece_server.transport.security import Security

MAX_CALL_CHARACTERS = 100_000  # of a call that is copied, varied or repeated
TURN_SECONDS = 2  # time for a run that was just stopped to clear up

_ROUTES = ("/v1/decide", "/v1/predict", "/v1/tournament", "/v1/extract", "/v1/slots")


class Studio:
    def __init__(self, service: Service, security: Security, grpc_port: int) -> None:
        self._service, self._security, self._grpc_port = service, security, grpc_port
        self._turn, self._opening = asyncio.Lock(), asyncio.Lock()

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

    async def _code(self, request: Request, _: Caller) -> Any:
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

        return await read_body(request, write)

    async def _robustness(self, request: Request, caller: Caller) -> Any:
        variants = await read_body(
            request, lambda body: robustness.plan(self._call(body), *_counts(body, "trials", "seed"))
        )
        return await while_connected(request, robustness.compare(self._service, variants, caller))

    async def _evaluation(self, request: Request, caller: Caller, emit: Emit) -> None:
        upload = await read_body(request, read_upload)
        await while_connected(request, self._alone(evaluation.run, upload, caller, emit))

    async def _task(self, request: Request, caller: Caller, emit: Emit) -> None:
        task = await read_body(request, lambda body: read_file(body.get("task"), "task"))
        await while_connected(request, self._alone(evaluation.run, task, caller, emit, turn=self._opening))

    async def _load(self, request: Request, caller: Caller, emit: Emit) -> None:
        test = await read_body(
            request, lambda body: load.LoadTest(self._call(body), *_counts(body, "callers", "seconds"))
        )
        await while_connected(request, self._alone(load.run, test, caller, emit))

    def _call(self, body: Body) -> requests.Request:
        return _exchange(body).asking(self._service.models.have_names)

    async def _alone(
        self, run: Callable[..., Coroutine[Any, Any, None]], *arguments: Any, turn: asyncio.Lock | None = None
    ) -> None:
        what, turn = (
            "task is being opened" if turn else "evaluation or load test is running",
            turn or self._turn,
        )
        self._service.check_serving()
        try:
            async with asyncio.timeout(TURN_SECONDS):
                await turn.acquire()
        except TimeoutError:
            raise ResourceExhaustedError(f"another {what}, and the server runs one at a time", 5) from None
        try:
            await run(self._service, *arguments)
        finally:
            turn.release()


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
            await emit(line({"error": error.message}))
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
