"""The routes under /v1."""

import time
from datetime import UTC, datetime
from functools import partial

from starlette.requests import Request
from starlette.routing import Route

from juece_server.service.service import Service
from juece_server.service.teams import Caller
from juece_server.transport.http import openai_decisions, system_one
from juece_server.transport.http.body import read_body
from juece_server.transport.http.connections import while_connected
from juece_server.transport.http.exchange import Answered, Exchange
from juece_server.transport.http.guard import guarded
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
        named = self._service.models.have_names
        body, asked = await read_body(
            request, caller, lambda given: (body := kind.read(given), body.asking(named))
        )
        start = time.perf_counter()
        async with while_connected(request, caller):
            reply = body.reply(await self._service.answer(asked, caller))
        reply.latency_ms = round((time.perf_counter() - start) * 1000, 1)
        return reply

    async def _models(self, _: Request, caller: Caller) -> Models:
        self._service.check_serving()
        models = self._service.models
        allowed = models.open_to(self._service.team(caller))
        aliases = models.aliases if models.default in allowed else ()
        listed = [(name, f"An alias of {models.default.info.model}.", models.default) for name in aliases]
        listed += [(one.info.model, f"Can {', '.join(one.info.abilities)}.", one) for one in allowed]
        reply = Models(models=[], data=[])
        for name, about, model in listed:
            written = max(modified for *_, modified in model.found.setup.stamp) // 10**9
            date = datetime.fromtimestamp(written, UTC).date()
            reply.models.append(SystemOneModel(name=name, description=about, release_date=date))
            reply.data.append(OpenAiModel(id=name, created=written))
        return reply
