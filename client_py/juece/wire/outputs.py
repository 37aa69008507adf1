"""Results and errors to and from protobuf."""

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
    answers = [_write_answer(name, answer) for name, answer in result.answers.items()]
    return pb.DecideResponse(
        answers=answers, entities=_write_entities(result.entities), **_write_common(result)
    )


def read_decide(message: pb.DecideResponse) -> DecideResult:
    answers = {answer.name: _read_answer(answer) for answer in message.answers}
    return DecideResult(answers, _read_entities(message.entities), **_read_common(message))


def write_tournament(result: TournamentResult) -> pb.TournamentResponse:
    message = pb.TournamentResponse(
        answer=_write_answer("", result.answer),
        ranking=_write_probabilities(result.ranking),
        decisions=result.decisions,
        shortlist=result.shortlist,
        **_write_common(result),
    )
    for played in result.rounds:
        message.rounds.add().groups.extend(
            pb.Group(probabilities=_write_probabilities(group.probabilities), advanced=group.advanced)
            for group in played.groups
        )
    return message


def read_tournament(message: pb.TournamentResponse) -> TournamentResult:
    rounds = tuple(
        Round(
            tuple(
                Group(_read_probabilities(group.probabilities), tuple(group.advanced))
                for group in played.groups
            )
        )
        for played in message.rounds
    )
    ranking = _read_probabilities(message.ranking)
    return TournamentResult(
        _read_answer(message.answer), ranking, rounds, message.shortlist, **_read_common(message)
    )


def write_extract(result: ExtractResult) -> pb.ExtractResponse:
    return pb.ExtractResponse(entities=_write_entities(result.entities), **_write_common(result))


def read_extract(message: pb.ExtractResponse) -> ExtractResult:
    return ExtractResult(_read_entities(message.entities), **_read_common(message))


def write_fill_slots(result: FillSlotsResult) -> pb.FillSlotsResponse:
    spans = _write_entities(Entity(s.value, s.key, s.start, s.end, s.score) for s in result.spans)
    return pb.FillSlotsResponse(
        intent=result.intent,
        intent_probability=result.intent_probability,
        spans=spans,
        **_write_common(result),
    )


def read_fill_slots(message: pb.FillSlotsResponse) -> FillSlotsResult:
    spans = tuple(SlotSpan(s.label, s.text, s.start, s.end, s.score) for s in message.spans)
    return FillSlotsResult(message.intent, message.intent_probability, spans, **_read_common(message))


def write_info(info: Info) -> pb.InfoResponse:
    values = asdict(info)
    values["model"] = pb.Model(name=info.model, fingerprint=values.pop("fingerprint"))
    values["models"] = [pb.Model(name=name, fingerprint=mark) for name, mark in info.models.items()]
    return pb.InfoResponse(**values)


def read_info(message: pb.InfoResponse) -> Info:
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


def _write_common(result: Result) -> dict[str, Any]:
    usage = pb.Usage(input_tokens=result.usage.input_tokens, computed_tokens=result.usage.computed_tokens)
    return {"usage": usage, "model": pb.Model(name=result.model, fingerprint=result.fingerprint)}


def _read_common(message: Any) -> dict[str, Any]:
    usage, model = message.usage, message.model
    return {
        "usage": Usage(usage.input_tokens, usage.computed_tokens),
        "model": model.name,
        "fingerprint": model.fingerprint,
    }


def _write_answer(name: str, answer: Answer) -> pb.Answer:
    value = getattr(answer, answer.type)
    if answer.type == "tags":
        value = pb.GivenTags(keys=value, thresholds=_write_probabilities(answer.thresholds))
    return pb.Answer(
        name=name,
        probabilities=_write_probabilities(answer.probabilities),
        confidence=answer.confidence,
        legend=answer.legend.values(),
        tournament=answer.tournament,
        windows=answer.windows,
        learnt=answer.learnt,
        **{answer.type: value},
    )


def _read_answer(message: pb.Answer) -> Answer:
    kind: Any = message.WhichOneof("value")
    probabilities = _read_probabilities(message.probabilities)
    legend = dict(zip(probabilities, message.legend, strict=False))
    thresholds = _read_probabilities(message.tags.thresholds) if kind == "tags" else {}
    return Answer(
        kind, probabilities, legend, message.tournament, message.windows, thresholds, message.learnt
    )


def _write_probabilities(probabilities: dict[str, float]) -> list[pb.Probability]:
    return [pb.Probability(key=key, probability=value) for key, value in probabilities.items()]


def _read_probabilities(messages: Iterable[pb.Probability]) -> dict[str, float]:
    return {message.key: message.probability for message in messages}


def _write_entities(entities: Iterable[Entity]) -> list[pb.Entity]:
    return [pb.Entity(text=e.text, label=e.label, start=e.start, end=e.end, score=e.score) for e in entities]


def _read_entities(messages: Iterable[pb.Entity]) -> tuple[Entity, ...]:
    return tuple(Entity(e.text, e.label, e.start, e.end, e.score) for e in messages)
