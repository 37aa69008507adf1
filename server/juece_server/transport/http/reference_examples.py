"""A reply to each route's example. The figures are made up, and the route's code gives them their form."""

from datetime import date
from typing import Any

from juece import results
from juece.requests import Ask, DecideRequest, ExtractRequest, Request, TournamentRequest
from juece_server.transport.http.chinese_decision import Batched
from juece_server.transport.http.exchange import Exchange
from juece_server.transport.http.replies import Models, OpenAiModel, SystemOneModel
from juece_server.transport.http.system_one import Decide

_MODEL, _LATENCY = "starter", 41.5
_SHARED: dict[str, Any] = {"model": _MODEL, "fingerprint": "5d0c1f6e8a7b3942", "usage": results.Usage(48, 48)}
_ENTITIES = results.Entity("张伟", "人名", 0, 2, 0.97), results.Entity("上海", "城市", 5, 7, 0.94)


def reply(kind: type[Exchange]) -> dict[str, Any]:
    body = kind.read(kind.example)
    return body.reply(_result(body.request())).model_dump(mode="json") | {"latency_ms": _LATENCY}


def batched() -> dict[str, Any]:
    one = {name: value for name, value in reply(Decide).items() if name not in ("latency_ms", "task")}
    return Batched(
        model=_MODEL, results=[one], usage=one["usage"], decisions=1, latency_ms=_LATENCY
    ).model_dump()


def models() -> dict[str, Any]:
    described = SystemOneModel(
        name=_MODEL, description="Can decide, tournament.", release_date=date(2026, 1, 1)
    )
    return Models(models=[described], data=[OpenAiModel(id=_MODEL, created=1767225600)]).model_dump(
        mode="json"
    )


def _result(request: Request) -> results.Result:
    match request:
        case DecideRequest():
            answers = {ask.name: _answer(ask) for ask in request.questions}
            return results.DecideResult(answers, _ENTITIES if request.types else (), **_SHARED)
        case TournamentRequest():
            answer = _answer(request.question)
            return results.TournamentResult(answer, answer.probabilities, (), **_SHARED)
        case ExtractRequest():
            return results.ExtractResult(_ENTITIES, **_SHARED)
    return results.FillSlotsResult("关灯", 0.96, (results.SlotSpan("房间", "书房", 1, 3, 0.91),), **_SHARED)


def _answer(ask: Ask) -> results.Answer:
    shares = (0.125, 0.875) if ask.type == "noul" else (0.875, 0.125)
    return results.Answer(ask.type, dict(zip(dict(ask.options), shares, strict=True)))
