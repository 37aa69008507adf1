"""What callers write: questions, types, slot schemas and the items of a stream."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal, NotRequired, TypeAlias, TypedDict

from juece.values import Json

QuestionType: TypeAlias = Literal["noul", "choice", "score", "tags"]
QUESTION_TYPES: tuple[QuestionType, ...] = ("noul", "choice", "score", "tags")
NO_TAGS = "none"  # in a cell, where a blank would mean that nobody has answered


@dataclass(frozen=True, slots=True)
class Noul:
    """A yes-or-no question. `criteria` may describe "true" (or "yes"), "false" (or "no"), or both."""

    instructions: Json
    criteria: Mapping[str, Json] | None = None


@dataclass(frozen=True, slots=True)
class Choice:
    """Pick one option. `criteria` maps each option's key to its description, and the model sees both."""

    instructions: Json
    criteria: Mapping[str, Json]


@dataclass(frozen=True, slots=True)
class Score:
    """Place the state on a scale. `criteria` maps each level's value to its description.

    A list describes the levels 0, 1 and so on.
    """

    instructions: Json
    criteria: Sequence[Json] | Mapping[int, Json] | Mapping[float, Json] | Mapping[str, Json]


@dataclass(frozen=True, slots=True)
class Tags:
    """Pick any number of options, or none. `criteria` maps each tag to its description.

    A tag is given from its probability in `thresholds`, or else from the model's own, which is usually 0.5.
    """

    instructions: Json
    criteria: Mapping[str, Json]
    thresholds: Mapping[str, float] | None = None


# A mapping has the System One form: {"type": "choice", "instructions": ..., "criteria": ...}.
Question: TypeAlias = Noul | Choice | Score | Tags | Mapping[str, Any]

# Each type's name and description, or names alone.
Types: TypeAlias = Mapping[str, str | None] | Sequence[str]


class SlotSchema(TypedDict):
    name: NotRequired[str]  # what the model sees; the slot's key if absent
    description: NotRequired[str | None]


class IntentSchema(TypedDict):
    description: NotRequired[Json]
    slots: NotRequired[Mapping[str, SlotSchema]]


class Schema(TypedDict):
    """The intents that `fill_slots` picks from, and their slots."""

    instructions: NotRequired[Json]
    intents: Mapping[str, IntentSchema]


@dataclass(frozen=True, slots=True)
class Item:
    """An input to a stream that has its own id, or its own questions or types in place of the stream's."""

    id: str
    state: Json  # for `extract_stream`, the text
    _: KW_ONLY
    questions: Mapping[str, Question] | None = None
    question: Question | None = None  # for `tournament_stream`
    types: Types | None = None
