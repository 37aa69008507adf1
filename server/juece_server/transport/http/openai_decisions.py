"""OpenAI's POST /v1/decisions."""

import json
from typing import Annotated, Any, Literal

from pydantic import Discriminator, Field, PlainValidator
from typing_extensions import TypedDict

from juece.requests import MAX_LEVELS, MAX_OPTIONS, MAX_QUESTIONS, Ask, DecideRequest, as_ask, as_state
from juece.results import Answer, DecideResult
from juece.values import text
from juece_server.fields import Fields, about
from juece_server.transport.http.exchange import Answered, Exchange, Reply
from juece_server.transport.http.openai_input import Content, Input, otherwise


class OpenAiAnswer(TypedDict, total=False):
    type: Literal["predicate", "choice", "score"]
    name: str | None
    probability: Annotated[float, about("Of a predicate.")]
    choice: str | bool
    score: float
    confidence: float
    probabilities: Annotated[list[dict[str, Any]], about("Each value, its probability and a level's label.")]
    windows: Annotated[int, about("A long input was read in this many overlapping parts.")]


class OpenAiUsage(Reply):
    input_tokens: int
    input_tokens_details: dict[Literal["cached_tokens", "cache_write_tokens"], int]
    output_tokens: Literal[0] = 0
    output_tokens_details: dict[str, int] = Field({"reasoning_tokens": 0})
    total_tokens: int


class OpenAiDecision(Answered):
    answers: list[OpenAiAnswer] = about("In the order of the questions.")
    usage: OpenAiUsage  # type: ignore[assignment]


def _value(given: object) -> str | bool:
    if not isinstance(given, str | bool):
        raise ValueError("must be a string or a boolean")
    return given


class Option(Fields):
    value: Annotated[str | bool, PlainValidator(_value, json_schema_input_type=str | bool)]
    description: str = ""


class Level(Fields):
    label: str
    description: str = ""


class _Question(Fields):
    name: str | None = None
    instructions: Content


class Predicate(_Question):
    type: Literal["predicate"]

    def ask(self, name: str) -> Ask:
        return as_ask(name, {"type": "noul", "instructions": self.instructions})

    def reply(self, answer: Answer) -> OpenAiAnswer:
        return {"probability": answer.noul}


class OpenAiChoice(_Question):
    type: Literal["choice"]
    choices: list[Option] = Field(max_length=MAX_OPTIONS)

    def ask(self, name: str) -> Ask:
        # Beside a boolean, strings are quoted, as true and "true" are different choices.
        quoted = any(isinstance(one.value, bool) for one in self.choices)
        keys = (json.dumps(one.value, ensure_ascii=False) if quoted else one.value for one in self.choices)
        options = ((text(key, "value"), one.description) for key, one in zip(keys, self.choices, strict=True))
        return Ask(name, "choice", self.instructions, tuple(options))

    def reply(self, answer: Answer) -> OpenAiAnswer:
        typed = {key: one.value for key, one in zip(answer.probabilities, self.choices, strict=True)}
        listed = [{"value": typed[key], "probability": p} for key, p in answer.probabilities.items()]
        return {"choice": typed[answer.choice], "confidence": answer.confidence, "probabilities": listed}


class OpenAiScore(_Question):
    type: Literal["score"]
    levels: list[Level] = Field(max_length=MAX_LEVELS)

    def ask(self, name: str) -> Ask:
        levels = [f"{one.label}: {one.description}" if one.description else one.label for one in self.levels]
        return as_ask(name, {"type": "score", "instructions": self.instructions, "criteria": levels})

    def reply(self, answer: Answer) -> OpenAiAnswer:
        listed = [
            {"value": level, "label": self.levels[level].label, "probability": p}
            for level, p in enumerate(answer.probabilities.values())
        ]
        return {"score": answer.score, "confidence": answer.confidence, "probabilities": listed}


Question = Annotated[
    Predicate | OpenAiChoice | OpenAiScore, Discriminator("type"), otherwise("predicate, choice or score")
]


class Decisions(Exchange):
    """Answer questions about an input, for OpenAI clients."""

    example = {
        "input": "Refund me now!",
        "questions": [{"type": "predicate", "instructions": "Urgent?"}],
    }
    input: Input
    questions: list[Question] = Field(max_length=MAX_QUESTIONS, fail_fast=True)

    def request(self) -> DecideRequest:
        # Questions go by their positions, as their names may be missing or repeated.
        asks = tuple(question.ask(str(position)) for position, question in enumerate(self.questions))
        return DecideRequest(as_state(self.input), asks)

    def reply(self, result: DecideResult) -> OpenAiDecision:
        answers = [
            {"type": question.type, "name": question.name, **question.reply(answer)}
            | ({"windows": answer.windows} if answer.windows else {})
            for question, answer in zip(self.questions, result.answers.values(), strict=True)
        ]
        tokens = result.usage.input_tokens
        details = {"cached_tokens": tokens - result.usage.computed_tokens, "cache_write_tokens": 0}
        usage = {"input_tokens": tokens, "input_tokens_details": details, "total_tokens": tokens}
        return OpenAiDecision.of(result, answers=answers, usage=usage)
