"""Requests as every transport hands them to the server, with each value as text or a `JsonText`.

The functions here check shapes, types and the greatest counts. The server checks the rest.
"""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import pairwise
from numbers import Integral, Real
from typing import Any, NamedTuple, TypeAlias

from juece.errors import InvalidArgumentError
from juece.questions import NO_TAGS, Choice, Noul, Question, QuestionType, Schema, Score, Tags, Types
from juece.values import Json, few, mapping, quote, sequence, show, text, wrong_type

MAX_MESSAGE_BYTES = 4 << 20
MAX_QUESTIONS, MAX_OPTIONS, MAX_LEVELS = 512, 1024, 26
MAX_LEVEL_VALUE = 1e15  # whole numbers are exact up to here
GROUP_SIZE, KEEP, FINALISTS = 16, 2, 5
NO, YES = "否", "是"  # stand for a noul's absent criteria, in stored files too
_SIDES = {"true": "true", "yes": "true", "false": "false", "no": "false"}
_NUMBER = re.compile(r"[+-]?[0-9]{1,20}(\.[0-9]{1,30})?([eE][+-]?[0-9]{1,3})?")

# Names with their descriptions, in order.
Described: TypeAlias = tuple[tuple[str, str], ...]


class Ask(NamedTuple):
    """A question of any type, as the model will read it."""

    name: str
    type: QuestionType
    instructions: str
    options: Described  # a score's keys are its levels' values
    thresholds: tuple[tuple[str, float], ...] = ()  # of the tags that the caller gave one

    @property
    def stored(self) -> tuple[Any, ...]:
        """The fields as files hold them, and as digests of them were made before there were thresholds."""
        return self if self.thresholds else self[:-1]

    @property
    def question(self) -> dict[str, Any]:
        """As a caller would write it."""
        written = {"type": self.type, "instructions": self.instructions, "criteria": self.criteria}
        return written | ({"thresholds": dict(self.thresholds)} if self.thresholds else {})

    @property
    def has_values(self) -> bool:
        """Whether this is a score whose levels are not 0, 1 and so on."""
        return self.type == "score" and any(key != str(place) for place, (key, _) in enumerate(self.options))

    @property
    def criteria(self) -> dict[str, str] | list[str]:
        """The options as a caller would write them."""
        plain = self.type == "score" and not self.has_values
        return [about for _, about in self.options] if plain else dict(self.options)


class Intent(NamedTuple):
    name: str
    description: str
    keys: tuple[str, ...]  # of the slots
    types: Described  # one for each key


@dataclass(frozen=True, slots=True)
class DecideRequest:
    state: str
    questions: tuple[Ask, ...]
    types: Described = ()
    text: str | None = None  # to extract from; None if that is the state
    threshold: float = 0.0
    orders: int = 1
    model: str = ""  # the served model to ask; empty means the default


@dataclass(frozen=True, slots=True)
class TournamentRequest:
    state: str
    question: Ask
    group_size: int = GROUP_SIZE
    keep: int = KEEP
    seed: int = 0
    shortlist: str = ""  # the served model that picks the finalists
    finalists: int = FINALISTS
    otherwise: str = ""  # the key of the option that means "none of these"
    model: str = ""


@dataclass(frozen=True, slots=True)
class ExtractRequest:
    text: str
    types: Described
    threshold: float = 0.0
    model: str = ""


@dataclass(frozen=True, slots=True)
class FillSlotsRequest:
    query: str
    instructions: str
    intents: tuple[Intent, ...]
    threshold: float = 0.0
    model: str = ""


@dataclass(frozen=True, slots=True)
class InfoRequest:
    model: str = ""


Request: TypeAlias = DecideRequest | TournamentRequest | ExtractRequest | FillSlotsRequest | InfoRequest


def decide_request(
    state: Json,
    questions: tuple[Ask, ...],
    types: Described,
    source: str | None,
    threshold: float,
    orders: int,
    model: str = "",
) -> DecideRequest:
    """The state and the text to extract from stand in for each other."""
    if source is not None:
        text(source, "text")
        if state is not None and not types:
            raise InvalidArgumentError("text is given beside the state, but there are no types to extract")
    elif types and not isinstance(state, str | None):
        raise InvalidArgumentError(
            "types need a text to extract from: the state is JSON, so give text as well"
        )
    shown = as_state(source if state is None else state)
    return DecideRequest(shown, questions, types, None if state is None else source, threshold, orders, model)


def as_state(state: Json) -> str:
    if state is None:
        raise InvalidArgumentError("state is required, and must not be null")
    return show(state, "state")


def as_asks(questions: Mapping[str, Question]) -> tuple[Ask, ...]:
    named = few(mapping(questions, "questions"), "questions", MAX_QUESTIONS).items()
    return tuple(as_ask(text(name, "questions: a name"), question) for name, question in named)


def as_ask(name: str, question: Question) -> Ask:
    where = f"question {quote(name)}"
    kind, instructions, criteria, thresholds = _parts(question, where)
    field = f"{where}: criteria"
    options: Mapping[str, Json]
    match kind:
        case "noul":
            options = {"false": NO, "true": YES} | ({} if criteria is None else _yes_and_no(criteria, field))
        case "choice" | "tags":
            options = few(mapping(criteria, field), field, MAX_OPTIONS)
        case "score" if isinstance(criteria, Mapping):
            options = _valued_levels(few(criteria, field, MAX_LEVELS), field)
        case "score":
            levels = few(sequence(criteria, field), field, MAX_LEVELS)
            options = {str(level): value for level, value in enumerate(levels)}
        case _:
            raise InvalidArgumentError(
                f"{where}: type must be noul, choice, score or tags, not {quote(kind)}"
            )
    a_key = f"{field}: a key"
    described = tuple([(text(key, a_key), show(value, field)) for key, value in options.items()])
    shown = as_instructions(instructions, f"{where}: instructions")
    if kind == "tags":
        given = {} if thresholds is None else mapping(thresholds, f"{where}: thresholds")
        return tags_ask(name, shown, described, given)
    return Ask(name, kind, shown, described)


def _parts(question: Question, where: str) -> tuple[Any, Json, Any, Any]:
    """Its type, instructions, criteria and thresholds, in whichever form it was written."""
    match question:
        case Noul():
            return "noul", question.instructions, question.criteria, None
        case Choice():
            return "choice", question.instructions, question.criteria, None
        case Score():
            return "score", question.instructions, question.criteria, None
        case Tags():
            return "tags", question.instructions, question.criteria, question.thresholds
    kind = mapping(question, where).get("type")
    mapping(
        question, where, ("type", "instructions", "criteria", *(["thresholds"] if kind == "tags" else []))
    )
    return kind, question.get("instructions"), question.get("criteria"), question.get("thresholds")


def tags_ask(name: str, instructions: str, options: Described, thresholds: Mapping[str, Any]) -> Ask:
    where, keys = f"question {quote(name)}", dict(options)
    for key in keys:
        if "," in key or key.strip().casefold() in ("", NO_TAGS):
            raise InvalidArgumentError(
                f"{where}: a tag cannot be {quote(key)}, since a cell lists tags with commas, and says "
                f"{NO_TAGS} if there are none"
            )
    for key, value in thresholds.items():
        if key not in keys:
            raise InvalidArgumentError(f"{where}: thresholds has {quote(key)}, which is none of its tags")
        if not (isinstance(value, Real) and 0 < value < 1):  # type: ignore[operator]
            raise InvalidArgumentError(
                f"{where}: the threshold of {quote(key)} must be above 0 and below 1, not {quote(value)}"
            )
    listed = tuple((key, float(thresholds[key])) for key in keys if key in thresholds)
    return Ask(name, "tags", instructions, options, listed)


def level_key(value: object) -> str | None:
    """The one spelling of a number, or of a text that holds one. None for anything else."""
    if not _NUMBER.fullmatch(written := str(value) if isinstance(value, str | Real) else ""):
        return None
    number = float(written)
    return None if abs(number) > MAX_LEVEL_VALUE else str(int(number) if number.is_integer() else number)


def level_keys(values: Iterable[object], field: str) -> list[str]:
    """The keys of levels that are in order."""
    keys = [_checked_key(value, field) for value in values]
    for lower, higher in pairwise(keys):
        if float(lower) >= float(higher):
            raise InvalidArgumentError(f"{field}: the levels' values must rise, but {higher} follows {lower}")
    return keys


def _checked_key(value: object, field: str) -> str:
    if (key := level_key(value)) is None:
        raise InvalidArgumentError(
            f"{field}: a level's value must be a number from -1e15 to 1e15, not {quote(value)}"
        )
    return key


def _valued_levels(criteria: Mapping[object, Json], field: str) -> dict[str, Json]:
    """By value, since many a language and program reorders an object's keys."""
    values = sorted(criteria, key=lambda value: float(_checked_key(value, field)))
    return {key: criteria[value] for key, value in zip(level_keys(values, field), values, strict=True)}


def _yes_and_no(criteria: object, field: str) -> dict[str, Json]:
    described: dict[str, Json] = {}
    for key, description in mapping(criteria, field).items():
        side = _SIDES.get(str(key).lower())  # YAML reads true and yes as booleans
        if side is None:
            raise InvalidArgumentError(
                f"{field} has the unknown field {quote(key)}; it takes {', '.join(_SIDES)}"
            )
        if side in described:
            raise InvalidArgumentError(f"{field}: the key {quote(side)} is given twice")
        described[side] = description
    return described


def as_instructions(value: Json, field: str) -> str:
    return "" if value is None else show(value, field)


def as_types(types: Types, field: str = "types") -> Described:
    pairs = types.items() if isinstance(types, Mapping) else [(name, None) for name in sequence(types, field)]
    return tuple(
        (text(name, f"{field}: a name"), "" if about is None else text(about, f"{field}: {quote(name)}"))
        for name, about in few(pairs, field, MAX_OPTIONS)
    )


def fill_slots_request(query: str, schema: Schema, threshold: float, model: str = "") -> FillSlotsRequest:
    fields = mapping(schema, "schema", ("instructions", "intents"))
    named = few(mapping(fields.get("intents"), "schema: intents"), "schema: intents", MAX_OPTIONS)
    intents = tuple(_as_intent(*pair) for pair in named.items())
    instructions = as_instructions(fields.get("instructions"), "schema: instructions")
    return FillSlotsRequest(text(query, "query"), instructions, intents, threshold, model)


def _as_intent(name: str, intent: object) -> Intent:
    where = f"intent {quote(text(name, 'schema: an intent name'))}"
    fields = mapping(intent, where, ("description", "slots"))
    slots = mapping(fields.get("slots") or {}, f"{where}: slots")
    types: list[tuple[str, str]] = []
    for key, slot in slots.items():
        field = f"{where}: slot {quote(text(key, f'{where}: a slot key'))}"
        given = mapping(slot, field, ("name", "description"))
        types += as_types({text(given.get("name", key), f"{field}: name"): given.get("description")}, field)
    return Intent(
        name, show(fields.get("description", ""), f"{where}: description"), tuple(slots), tuple(types)
    )


def as_count(value: object, field: str) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise wrong_type(value, field, "an integer")
    if not 0 <= int(value) < 1 << 32:
        raise InvalidArgumentError(f"{field} must be from 0 to {(1 << 32) - 1}")
    return int(value)


def as_threshold(value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, Real):
        raise wrong_type(value, "threshold", "a number")
    try:
        return float(value)
    except OverflowError:
        raise InvalidArgumentError("threshold must be from 0 to 1") from None
