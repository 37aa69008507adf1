"""decider: a causal model that answers with an option's label, and has one token for each of 255 labels."""

import json
import math
import re
from collections.abc import Iterator, Sequence
from itertools import chain, product
from string import ascii_uppercase
from typing import Any, Literal, Self

import numpy as np
from pydantic import BaseModel, FiniteFloat, model_validator

from juece.questions import QuestionType
from juece.requests import Ask, Described
from juece.values import JsonText
from juece_server.model.checkpoint import Checkpoint, FolderLayout, read_settings, require
from juece_server.model.config import Temperature
from juece_server.model.errors import LoadError
from juece_server.model.family import Decision, Family, place
from juece_server.model.reads import Read, Task, Tokens
from juece_server.model.template import chat_frame
from juece_server.model.tokenizer import PieceTokenizer
from juece_server.model.wording import noul_criteria

DECIDER_SETTINGS = "decider_config.json"
LABELS = 255
FEW = 10  # up to so many options are encoded as one text; more are encoded one by one
INDEXED = 8  # an array of this length shows each item's index
_UNASKED = "Which answer fits the context?"
_NONE = re.compile(r"none of the above.*|none|n/a|none of these", re.DOTALL)
_THOUGHTS = {"<think>\n": "</think>\n\n", "<think>": "</think>\n\n", "<|channel>thought\n": "<channel|>"}
# About its making, or about how its own servers run. On a CPU its library too puts the state first.
NOTES = (
    *("version", "base", "parent", "recipe", "stage", "requires", "release_date"),
    *("max_options", "max_state_tokens", "vllm_attention", "schema_first", "schema_first_trained"),
    *("temperature_schema_first", "temperature_schema_first_by_type"),
)


class _ByOptions(BaseModel, frozen=True, extra="forbid"):
    a: FiniteFloat
    b: FiniteFloat
    min: Temperature = 0.05


class Settings(BaseModel, frozen=True, extra="forbid"):
    temperature: Temperature = 1.0
    temperature_by_type: dict[QuestionType, Temperature] | None = None
    temperature_by_options: _ByOptions | None = None
    layout: Literal["plain", "chat"] | None = None
    chat_template: bool | None = None
    neutralize_none: bool = True
    isolated_levels: bool = False
    images: bool = False
    second_reading: Any = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.images:
            raise ValueError("images: Juece reads only text; name a `revision` of this model that does too")
        if self.second_reading:
            raise ValueError("second_reading: Juece does not implement this setting")
        if self.temperature_by_options and self.temperature_by_type:
            raise ValueError("temperature_by_options and temperature_by_type contradict each other")
        if self.layout == "plain" and self.chat_template:
            raise ValueError("the layout 'plain' and chat_template contradict each other")
        return self


class Decider(Family):
    version = "decider-v1"
    layout = FolderLayout((DECIDER_SETTINGS,), gguf="*Q8_0.gguf")
    trainable = False

    def __init__(self, checkpoint: Checkpoint) -> None:
        self.settings = settings = read_settings(
            require(checkpoint.folder / DECIDER_SETTINGS), Settings, NOTES
        )
        self.chats = settings.layout == "chat" or bool(settings.chat_template)
        before, after = chat_frame(checkpoint.folder) if self.chats else ("", "")
        after += next((end for start, end in _THOUGHTS.items() if after.endswith(start)), "")
        tokenizer = PieceTokenizer.shared(checkpoint.folder, before, after)
        super().__init__(checkpoint, tokenizer)
        self.opening, self.closing = tokenizer.frame
        names = chain(ascii_uppercase, map("".join, product(ascii_uppercase, repeat=2)))
        encoded = [tokenizer.encode(name) for name in names]
        if any(len(tokens) != 1 for tokens in encoded[: len(ascii_uppercase)]):
            raise LoadError(f"{checkpoint.name}: the tokenizer lacks a token for a letter")
        self.network = self.labels = [tokens[0] for tokens in encoded if len(tokens) == 1][:LABELS]
        self.max_options, self.extracts = len(self.labels), False
        self.identity = self.version, settings.model_dump(), tokenizer.frame

    @staticmethod
    def recognises(checkpoint: Checkpoint) -> bool:
        return (checkpoint.folder / DECIDER_SETTINGS).exists()

    def decision(self, state: str, scope: str = "") -> Decision:
        if isinstance(state, JsonText):
            state = json.dumps(_indexed(self.parse(state, "state")), ensure_ascii=False)
        return _Decision(self, self.opening + self.encode(f"Context:\n{state}", "state"))

    def temperature(self, kind: QuestionType, options: int) -> float:
        if line := self.settings.temperature_by_options:
            return max(line.a + line.b * math.log(max(options, 2)), line.min)
        return (self.settings.temperature_by_type or {}).get(kind, self.settings.temperature)

    def question(self, instructions: str, options: Sequence[str], where: str) -> Iterator[Tokens]:
        """All that follows the state. Where the text is cut decides how it is encoded."""
        if self.settings.neutralize_none:
            options = ["not listed here" if _NONE.fullmatch(one.strip().lower()) else one for one in options]
        asked = f"\n\nQuestion: {instructions}\nOptions:"
        answer = "Answer: (" if self.chats else "\nAnswer: ("
        if len(options) > FEW:
            yield self.encode(asked, where)
            for label, option in zip(self.labels, options, strict=False):
                yield *self.encode("\n(", where), label, *self.encode(f") {option}", where)
        else:
            listed = "".join(
                f"\n({letter}) {one}" for letter, one in zip(ascii_uppercase, options, strict=False)
            )
            if not self.chats:
                yield self.encode(asked + listed + answer, where)
                return
            yield self.encode(asked, where) + self.encode(listed, where)
        yield self.closing + self.encode(answer, where)


class _Decision(Decision):
    def __init__(self, family: Decider, state: Tokens) -> None:
        self._family, self._state = family, state

    def logits(self, ask: Ask, groups: Sequence[Described], recurs: bool) -> Task[list[list[float]]]:
        family, where = self._family, place(ask)
        asked = family.spaced(ask.instructions, where) or _UNASKED
        if ask.type == "score" and family.settings.isolated_levels:
            return [(yield from self._levels_apart(ask, asked))]
        outputs = yield from self.run(
            ask, (self._read(asked, self._options(ask, one), where) for one in groups)
        )
        return [
            [logit / family.temperature(ask.type, len(options)) for logit in logits[: len(options)]]
            for options, logits in zip(groups, outputs, strict=True)
        ]

    def _levels_apart(self, ask: Ask, asked: str) -> Task[list[float]]:
        """Each level is a question of its own, and weighs as much as its yes."""
        family, where = self._family, place(ask)
        levels = (re.sub(r"^\s*-?\d+\s*:\s*", "", family.spaced(about, where)) for _, about in ask.options)
        questions = (f"{asked}\nProposed answer: {level}\nDoes the proposed answer fit?" for level in levels)
        outputs = yield from self.run(ask, (self._read(one, ("no", "yes"), where) for one in questions))
        temperature = family.temperature("score", 2)
        return [-float(np.logaddexp(0, (no - yes) / temperature)) for no, yes, *_ in outputs]

    def _options(self, ask: Ask, options: Described) -> list[str]:
        family, where = self._family, place(ask)
        if ask.type == "score":
            return [f"{key}: {family.spaced(about, where)}" for key, about in options]
        if ask.type == "noul":
            options = tuple(zip(("no", "yes"), noul_criteria(ask), strict=True))
        return [family.described(key, about, where) for key, about in options]

    def _read(self, instructions: str, options: Sequence[str], where: str) -> Read:
        question = tuple(chain.from_iterable(self._family.question(instructions, options, where)))
        return self._family.checked(Read((self._state, question)), self._state, where)


def _indexed(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _indexed(item) for key, item in value.items()}
    if not isinstance(value, list):
        return value
    items = map(_indexed, value)
    if len(value) < INDEXED:
        return list(items)
    return [
        {"_index": n} | (item if isinstance(item, dict) else {"value": item}) for n, item in enumerate(items)
    ]
