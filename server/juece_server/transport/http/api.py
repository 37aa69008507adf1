"""The routes under /v1."""

import time
from datetime import UTC, datetime
from functools import partial

from starlette.requests import Request
from starlette.routing import Route

from juece.requests import InfoRequest
from juece_server.service.service import Caller, Service
from juece_server.transport.http import openai_decisions, system_one
from juece_server.transport.http.body import read_body
from juece_server.transport.http.exchange import Answered, Exchange
from juece_server.transport.http.guard import guarded, while_connected
from juece_server.transport.http.replies import Models, OpenAiModel, SystemOneModel
from juece_server.transport.security import Security

TRANSLATIONS: dict[str, type[Exchange]] = {
    "/v1/systemone": system_one.SystemOne,
    "/v1/tournament": system_one.Tournament,
    "/v1/decide": system_one.Decide,
    "/v1/extract": system_one.Extract,
    "/v1/predict": system_one.Predict,
    "/v1/slots": system_one.Slots,
    "/v1/decisions": openai_decisions.Decisions,
}
ALIAS = "jev-latest"  # what the System One SDKs ask for by default


class Api:
    def __init__(self, service: Service, security: Security) -> None:
        self._service, self._security = service, security

    def routes(self) -> list[Route]:
        posts = [
            guarded(self._security, "POST", path, partial(self._answer, kind))
            for path, kind in TRANSLATIONS.items()
        ]
        return [*posts, guarded(self._security, "GET", "/v1/models", self._models)]

    async def _answer(self, kind: type[Exchange], request: Request, caller: Caller) -> Answered:
        self._service.check_serving()
        body, asked = await read_body(request, lambda given: (body := kind.read(given), body.request()))
        start = time.perf_counter()
        reply = body.reply(await while_connected(request, self._service.answer(asked, caller)))
        reply.latency_ms = round((time.perf_counter() - start) * 1000, 1)
        return reply

    async def _models(self, _: Request, caller: Caller) -> Models:
        info = await self._service.answer(InfoRequest(), caller)
        written = max(modified for _, modified in self._service.deployment.setup.stamp) // 10**9
        date = datetime.fromtimestamp(written, UTC).date()
        about = {ALIAS: f"An alias of {info.model}.", info.model: f"Can {', '.join(info.abilities)}."}
        return Models(
            models=[SystemOneModel(name=name, description=about[name], release_date=date) for name in about],
            data=[OpenAiModel(id=name, created=written) for name in about],
        )
