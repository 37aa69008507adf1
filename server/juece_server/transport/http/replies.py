"""The replies of the System One and Chinese Decision routes."""

import json
from collections.abc import Sequence
from datetime import date
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, with_config
from typing_extensions import TypedDict

from juece import results
from juece.questions import QuestionType
from juece.values import JsonText
from juece_server.fields import about
from juece_server.transport.http.exchange import Answered, Reply


@with_config(extra="allow")
class Answer(TypedDict, total=False):
    """Always has its type, the field of that name, probabilities and confidence."""

    type: QuestionType
    noul: Annotated[float, about("The probability of yes.")]
    choice: Annotated[str, about("The likeliest option.")]
    score: Annotated[float, about("The expected value of the level.")]
    tags: Annotated[Sequence[str], about("Those whose probability reaches their threshold.")]
    thresholds: Annotated[dict[str, float], about("Each tag's.")]
    probabilities: dict[str, float]
    confidence: Annotated[float, about("0 if all options are as likely, 1 if one is certain. Not accuracy.")]
    legend: Annotated[dict[str, Any], about("A score's levels.")]
    tournament: Annotated[bool, about("The options were played in rounds.")]
    windows: Annotated[int, about("A long state was read in this many overlapping parts.")]


def _for_system_one(answer: results.Answer) -> dict[str, Any]:
    """Its legend repeats objects and arrays as they were sent. Chinese Decision's has only strings."""
    legend = {
        level: json.loads(given) if isinstance(given, JsonText) and given[0] in "[{" else given
        for level, given in answer.legend.items()
    }
    return answer.to_json() | ({"legend": legend} if legend else {})


_Answer = Annotated[Answer, BeforeValidator(results.Answer.to_json)]


class Answers(Answered):
    answers: dict[str, Annotated[Answer, BeforeValidator(_for_system_one)]]


class Decided(Answers):
    answers: dict[str, _Answer]
    task: str = "decision"


class Extracted(Answered):
    task: str = "extraction"
    text: str
    entities: list[results.Entity] = about("Offsets count code points, not bytes or UTF-16 units.")


class Predicted(Decided, Extracted):
    task: str = "decision+extraction"


class Played(Answered):
    answer: _Answer = about("Of the final, so it covers the finalists only.")
    ranking: dict[str, float] = about("Every option, likeliest first.")
    rounds: list[results.Round]
    candidates: int
    group_size: int
    keep: int
    decisions: int = about("Questions asked, with the final.")
    shortlist: str = about("The model that picked the finalists, or empty.")


class Filled(Answered):
    intent: str
    intent_probability: float = about("At temperature 1, so not calibrated.")
    slots: dict[str, str] = about("The best value of each slot.")
    spans: list[results.SlotSpan] = about("Highest score first.")


class SystemOneModel(Reply):
    name: str
    description: str
    release_date: date = about("When the model's files were last written.")


class OpenAiModel(Reply):
    id: str
    object: Literal["model"] = "model"
    created: int
    owned_by: str = "juece"


class Models(Reply):
    """In System One's form and in OpenAI's, which share no field."""

    models: list[SystemOneModel]
    object: Literal["list"] = "list"
    data: list[OpenAiModel]
