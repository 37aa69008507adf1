"""Requests to and from protobuf.

Messages are filled in place, since one that is passed to another is copied.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

from juece.errors import InvalidArgumentError
from juece.requests import (
    FINALISTS,
    GROUP_SIZE,
    KEEP,
    MAX_LEVELS,
    MAX_OPTIONS,
    MAX_QUESTIONS,
    NO,
    YES,
    Ask,
    DecideRequest,
    Described,
    ExtractRequest,
    FillSlotsRequest,
    Intent,
    TournamentRequest,
    as_instructions,
    as_state,
    decide_request,
    level_keys,
    tags_ask,
)
from juece.v1 import decision_pb2 as pb
from juece.values import NULL, Json, JsonText, few, parse, quote, show

T = TypeVar("T")


class Shared:
    """What the items of one stream message share. Each part is read once."""

    def __init__(self, message: Any) -> None:
        self._message = message
        self._parts: dict[str, Any] = {}
        self.model: str = message.model

    @property
    def questions(self) -> tuple[Ask, ...]:
        return self._once(
            "questions", lambda given: tuple(map(_read_question, few(given, "questions", MAX_QUESTIONS)))
        )

    @property
    def question(self) -> Ask:
        return self._once("question", _read_question)

    @property
    def types(self) -> Described:
        return self._once("types", _read_types)

    def _once(self, name: str, read: Callable[[Any], T]) -> T:
        """A mistake is kept too, or each item would pay for finding it."""
        if name not in self._parts:
            try:
                self._parts[name] = read(getattr(self._message, name))
            except InvalidArgumentError as error:
                self._parts[name] = error.message
        if isinstance(part := self._parts[name], str):
            raise InvalidArgumentError(part)
        return cast(T, part)


def write_decide(request: DecideRequest) -> pb.DecideRequest:
    message = pb.DecideRequest(
        text=request.text, threshold=request.threshold, orders=request.orders, model=request.model
    )
    _write_value(message.state, request.state)
    for ask in request.questions:
        _write_question(message.questions.add(), ask)
    _write_types(message, request.types)
    return message


def read_decide(message: pb.DecideRequest, shared: Shared | None = None) -> DecideRequest:
    own = Shared(message)
    return decide_request(
        _read_value(message.state, "state"),
        (own if message.questions or not shared else shared).questions,
        (own if message.types or not shared else shared).types,
        message.text if message.HasField("text") else None,
        message.threshold,
        message.orders if message.HasField("orders") else 1,
        _read_model(message, shared),
    )


def write_tournament(request: TournamentRequest) -> pb.TournamentRequest:
    message = pb.TournamentRequest(
        group_size=request.group_size,
        keep=request.keep,
        seed=request.seed,
        shortlist=request.shortlist,
        finalists=request.finalists,
        otherwise=request.otherwise,
        model=request.model,
    )
    _write_value(message.state, request.state)
    if request.question:  # a stream's item may have none of its own
        _write_question(message.question, request.question)
    return message


def read_tournament(message: pb.TournamentRequest, shared: Shared | None = None) -> TournamentRequest:
    return TournamentRequest(
        as_state(_read_value(message.state, "state")),
        shared.question if shared and not message.HasField("question") else _read_question(message.question),
        message.group_size if message.HasField("group_size") else GROUP_SIZE,
        message.keep if message.HasField("keep") else KEEP,
        message.seed,
        message.shortlist,
        message.finalists if message.HasField("finalists") else FINALISTS,
        message.otherwise,
        model=_read_model(message, shared),
    )


def write_extract(request: ExtractRequest) -> pb.ExtractRequest:
    message = pb.ExtractRequest(text=request.text, threshold=request.threshold, model=request.model)
    _write_types(message, request.types)
    return message


def read_extract(message: pb.ExtractRequest, shared: Shared | None = None) -> ExtractRequest:
    types = shared.types if shared and not message.types else _read_types(message.types)
    return ExtractRequest(message.text, types, message.threshold, _read_model(message, shared))


def write_fill_slots(request: FillSlotsRequest) -> pb.FillSlotsRequest:
    message = pb.FillSlotsRequest(query=request.query, threshold=request.threshold, model=request.model)
    _write_value(message.instructions, request.instructions)
    for intent in request.intents:
        written = message.intents.add(name=intent.name)
        _write_value(written.description, intent.description)
        for key, (name, description) in zip(intent.keys, intent.types, strict=True):
            written.slots.add(key=key, type=pb.EntityType(name=name, description=description))
    return message


def read_fill_slots(message: pb.FillSlotsRequest) -> FillSlotsRequest:
    intents = tuple(
        Intent(
            intent.name,
            _read_text(intent.description, f"intent {quote(intent.name)}: description"),
            tuple(slot.key for slot in few(intent.slots, f"intent {quote(intent.name)}: slots", MAX_OPTIONS)),
            _read_types([slot.type for slot in intent.slots]),
        )
        for intent in few(message.intents, "intents", MAX_OPTIONS)
    )
    instructions = as_instructions(_read_value(message.instructions, "instructions"), "instructions")
    return FillSlotsRequest(message.query, instructions, intents, message.threshold, message.model)


def _read_model(message: Any, shared: Shared | None) -> str:
    return message.model or (shared.model if shared else "")


def _write_question(message: pb.Question, ask: Ask) -> None:
    message.name = ask.name
    _write_value(message.instructions, ask.instructions)
    kind = getattr(message, ask.type)
    kind.SetInParent()  # even if it stays empty
    if ask.type == "noul":
        (_, no), (_, yes) = ask.options
        if no != NO:
            _write_value(kind.false_description, no)
        if yes != YES:
            _write_value(kind.true_description, yes)
    elif ask.type in ("choice", "tags"):
        for key, description in ask.options:
            _write_value(kind.options.add(key=key).description, description)
        for key, threshold in ask.thresholds:
            kind.thresholds.add(key=key, probability=threshold)
    elif ask.has_values:  # in place of `levels`, so that a server that knows no values cannot answer
        for key, description in ask.options:
            _write_value(kind.valued_levels.add(value=float(key)).description, description)
    else:
        for _, description in ask.options:
            _write_value(kind.levels.add(), description)


def _read_question(message: pb.Question) -> Ask:
    where = f"question {quote(message.name)}"
    field = f"{where}: instructions"
    instructions = as_instructions(_read_value(message.instructions, field), field)
    field = f"{where}: criteria"
    if message.HasField("noul"):
        no = _read_text(message.noul.false_description, field, NO)
        yes = _read_text(message.noul.true_description, field, YES)
        return Ask(message.name, "noul", instructions, (("false", no), ("true", yes)))
    if message.HasField("choice"):
        return Ask(message.name, "choice", instructions, _read_options(message.choice.options, field))
    if message.HasField("tags"):
        listed = few(message.tags.thresholds, f"{where}: thresholds", MAX_OPTIONS)
        if len(thresholds := {one.key: one.probability for one in listed}) < len(listed):
            raise InvalidArgumentError(f"{where}: thresholds has a tag more than once")
        return tags_ask(message.name, instructions, _read_options(message.tags.options, field), thresholds)
    if valued := few(message.score.valued_levels, field, MAX_LEVELS):
        if message.score.levels:
            raise InvalidArgumentError(f"{where}: set levels or valued_levels, not both")
        keys = level_keys((level.value for level in valued), field)
        described = (_read_text(level.description, field) for level in valued)
        return Ask(message.name, "score", instructions, tuple(zip(keys, described, strict=True)))
    if message.HasField("score"):
        levels = [
            (str(index), _read_text(level, field))
            for index, level in enumerate(few(message.score.levels, field, MAX_LEVELS))
        ]
        return Ask(message.name, "score", instructions, tuple(levels))
    raise InvalidArgumentError(f"{where}: set one of noul, choice, score and tags")


def _read_options(options: Sequence[pb.Option], field: str) -> Described:
    return tuple([(one.key, _read_text(one.description, field)) for one in few(options, field, MAX_OPTIONS)])


def _write_value(message: pb.Value, value: str) -> None:
    if isinstance(value, JsonText):
        message.json = value
    else:
        message.text = value


def _write_types(message: pb.DecideRequest | pb.ExtractRequest, types: Described) -> None:
    for name, description in types:
        message.types.add(name=name, description=description)


def _read_types(messages: Sequence[pb.EntityType]) -> Described:
    return tuple((message.name, message.description) for message in few(messages, "types", MAX_OPTIONS))


def _read_value(message: pb.Value, field: str) -> Json:
    if message.HasField("text"):
        return message.text
    return parse(message.json, field) if message.HasField("json") else None


def _read_text(message: pb.Value, field: str, absent: str = "") -> str:
    if (text := message.text) or message.HasField("text"):
        return text
    if message.json == NULL:  # common, and much quicker so
        return NULL
    return show(parse(message.json, field), field) if message.HasField("json") else absent
