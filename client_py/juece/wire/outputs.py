"""Results and errors to and from protobuf.

Messages are filled in place, since one that is passed to another is copied.
"""

from collections.abc import Iterable
from dataclasses import asdict, fields
from typing import Any

from grpc import StatusCode

from juece.errors import JueceError, error_for
from juece.results import (
    Answer,
    DecideResult,
    Entity,
    ExtractResult,
    FillSlotsResult,
    Group,
    Info,
    Limits,
    Result,
    Round,
    SlotSpan,
    TournamentResult,
    Usage,
)
from juece.v1 import decision_pb2 as pb

_CODES = {code.value[0]: code for code in StatusCode}


def write_decide(result: DecideResult) -> pb.DecideResponse:
    message = pb.DecideResponse()
    for name, answer in result.answers.items():
        _write_answer(message.answers.add(name=name), answer)
    _write_entities(message.entities, result.entities)
    _write_common(message, result)
    return message


def read_decide(message: pb.DecideResponse, request_id: str | None = None) -> DecideResult:
    answers = {answer.name: _read_answer(answer) for answer in message.answers}
    return DecideResult(answers, _read_entities(message.entities), **_read_common(message, request_id))


def write_tournament(result: TournamentResult) -> pb.TournamentResponse:
    message = pb.TournamentResponse(decisions=result.decisions, shortlist=result.shortlist)
    _write_answer(message.answer, result.answer)
    _write_probabilities(message.ranking, result.ranking)
    for played in result.rounds:
        groups = message.rounds.add().groups
        for group in played.groups:
            _write_probabilities(groups.add(advanced=group.advanced).probabilities, group.probabilities)
    _write_common(message, result)
    return message


def read_tournament(message: pb.TournamentResponse, request_id: str | None = None) -> TournamentResult:
    answer, ranking = _read_answer(message.answer), _read_probabilities(message.ranking)
    rounds = tuple(Round(tuple(map(_read_group, played.groups))) for played in message.rounds)
    return TournamentResult(answer, ranking, rounds, message.shortlist, **_read_common(message, request_id))


def write_extract(result: ExtractResult) -> pb.ExtractResponse:
    message = pb.ExtractResponse()
    _write_entities(message.entities, result.entities)
    _write_common(message, result)
    return message


def read_extract(message: pb.ExtractResponse, request_id: str | None = None) -> ExtractResult:
    return ExtractResult(_read_entities(message.entities), **_read_common(message, request_id))


def write_fill_slots(result: FillSlotsResult) -> pb.FillSlotsResponse:
    message = pb.FillSlotsResponse(intent=result.intent, intent_probability=result.intent_probability)
    _write_entities(message.spans, (Entity(s.value, s.key, s.start, s.end, s.score) for s in result.spans))
    _write_common(message, result)
    return message


def read_fill_slots(message: pb.FillSlotsResponse, request_id: str | None = None) -> FillSlotsResult:
    spans = tuple(SlotSpan(s.label, s.text, s.start, s.end, s.score) for s in message.spans)
    common = _read_common(message, request_id)
    return FillSlotsResult(message.intent, message.intent_probability, spans, **common)


def write_info(info: Info) -> pb.InfoResponse:
    values = asdict(info)
    values["model"] = pb.Model(name=info.model, fingerprint=values.pop("fingerprint"))
    values["models"] = [pb.Model(name=name, fingerprint=mark) for name, mark in info.models.items()]
    return pb.InfoResponse(**values)


def read_info(message: pb.InfoResponse, _request_id: str | None = None) -> Info:
    return Info(
        model=message.model.name,
        fingerprint=message.model.fingerprint,
        engine=message.engine,
        device=message.device,
        precision=message.precision,
        workers=message.workers,
        abilities=tuple(message.abilities),
        limits=Limits(*(getattr(message.limits, field.name) for field in fields(Limits))),
        notes=tuple(message.notes),
        version=message.version,
        question_types=tuple(message.question_types) or ("noul", "choice", "score"),  # as in version 0.1
        models={model.name: model.fingerprint for model in message.models or [message.model]},
    )


def write_error(error: JueceError) -> pb.Error:
    return pb.Error(code=error.code.value[0], message=error.message)


def read_error(message: pb.Error) -> JueceError:
    return error_for(_CODES.get(message.code, StatusCode.UNKNOWN), message.message)


def _write_common(message: Any, result: Result) -> None:
    usage, model = message.usage, message.model
    usage.input_tokens, usage.computed_tokens = result.usage.input_tokens, result.usage.computed_tokens
    model.name, model.fingerprint = result.model, result.fingerprint


def _read_common(message: Any, request_id: str | None) -> dict[str, Any]:
    usage, model = message.usage, message.model
    return {
        "usage": Usage(usage.input_tokens, usage.computed_tokens),
        "model": model.name,
        "fingerprint": model.fingerprint,
        "request_id": request_id,
    }


def _write_answer(message: pb.Answer, answer: Answer) -> None:
    _write_probabilities(message.probabilities, answer.probabilities)
    message.confidence = answer.confidence
    message.tournament, message.windows, message.learnt = answer.tournament, answer.windows, answer.learnt
    if answer.legend:
        message.legend.extend(answer.legend.values())
    if answer.type == "tags":
        message.tags.SetInParent()  # even if it stays empty
        message.tags.keys.extend(answer.tags)
        _write_probabilities(message.tags.thresholds, answer.thresholds)
    else:
        setattr(message, answer.type, getattr(answer, answer.type))


def _read_answer(message: pb.Answer) -> Answer:
    kind: Any = message.WhichOneof("value")
    probabilities = _read_probabilities(message.probabilities)
    legend = dict(zip(probabilities, message.legend, strict=False)) if kind == "score" else {}
    thresholds = _read_probabilities(message.tags.thresholds) if kind == "tags" else {}
    return Answer(
        kind, probabilities, legend, message.tournament, message.windows, thresholds, message.learnt
    )


def _read_group(message: pb.Group) -> Group:
    return Group(_read_probabilities(message.probabilities), tuple(message.advanced))


def _write_probabilities(messages: Any, probabilities: dict[str, float]) -> None:
    for key, probability in probabilities.items():
        messages.add(key=key, probability=probability)


def _read_probabilities(messages: Iterable[pb.Probability]) -> dict[str, float]:
    return {message.key: message.probability for message in messages}


def _write_entities(messages: Any, entities: Iterable[Entity]) -> None:
    for e in entities:
        messages.add(text=e.text, label=e.label, start=e.start, end=e.end, score=e.score)


def _read_entities(messages: Iterable[pb.Entity]) -> tuple[Entity, ...]:
    return tuple(Entity(e.text, e.label, e.start, e.end, e.score) for e in messages)
