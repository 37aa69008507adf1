"""System One, the routes that the Chinese Decision server adds to it, and slot filling in their style.

Questions, types and schemas skip validation here, since the SDK's readers check them for every transport.
"""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, SkipValidation
from pydantic.json_schema import SkipJsonSchema

from juece import calls
from juece.errors import InvalidArgumentError
from juece.requests import FINALISTS, GROUP_SIZE, KEEP, MAX_LEVELS, MAX_OPTIONS, MAX_QUESTIONS, Request
from juece.results import DecideResult, ExtractResult, FillSlotsResult, TournamentResult
from juece.values import quote
from juece_server.fields import Fields, about
from juece_server.tasks.limits import MAX_ORDERS
from juece_server.tasks.shortlist import MAX_FINALISTS
from juece_server.transport.http.body import NO_IMAGES
from juece_server.transport.http.exchange import Exchange
from juece_server.transport.http.replies import Answers, Decided, Extracted, Filled, Played, Predicted


class Noul(Fields):
    type: Literal["noul"]
    instructions: Any = None
    criteria: dict[Literal["true", "false"], Any] | None = None


class Choice(Fields):
    type: Literal["choice"]
    instructions: Any = None
    criteria: dict[str, Any] = about("Each option's key and description.", maxProperties=MAX_OPTIONS)


class Score(Fields):
    type: Literal["score"]
    instructions: Any = None
    criteria: list[Any] | dict[str, Any] = about(
        "The levels 0, 1 and so on, or each level's value and description.", minItems=2, maxItems=MAX_LEVELS
    )


class Tags(Fields):
    type: Literal["tags"]
    instructions: Any = None
    criteria: dict[str, Any] = about("Each tag and its description.", maxProperties=MAX_OPTIONS)
    thresholds: dict[str, float] | None = about("The probability from which a tag is given.", None)


class Slot(Fields):
    name: str | None = about("What the model looks for; the slot's key by default.", None)
    description: str | None = None


class Intent(Fields):
    description: Any = None
    slots: dict[str, Slot] | None = None


class Schema(Fields):
    instructions: Any = about("The question that picks the intent.", None)
    intents: dict[str, Intent]


def _read_by_sdk(shape: Any) -> Any:
    return BeforeValidator(lambda given: given, json_schema_input_type=shape)


Question = Annotated[Any, _read_by_sdk(Noul | Choice | Score | Tags)]
Types = Annotated[Any, _read_by_sdk(dict[str, str | None] | list[str])]
State = Annotated[Any, Field(description="Anything but a string reaches the model as compact JSON.")]
Threshold = Annotated[float, about("The lowest score to return.", minimum=0, maximum=1)]

_TEAM = {
    "type": "choice",
    "instructions": "Who handles this?",
    "criteria": {"billing": "Refunds", "sales": ""},
}
_PLACES = {"text": "张伟明天去上海。", "types": {"人名": "人物的姓名", "城市": "地级行政区划"}}


class _Questions(Exchange):
    example = {"state": "I was charged twice.", "questions": {"team": _TEAM}}
    state: State
    questions: SkipValidation[dict[str, Question] | None] = about(
        "By name.", None, maxProperties=MAX_QUESTIONS
    )
    question: Question = about("In place of questions. Its answer is named q.", None)
    orders: int = about("Average a choice over this many orders.", 1, minimum=1, maximum=MAX_ORDERS)
    assets: SkipJsonSchema[Any] = None

    def request(self, **extraction: Any) -> Request:
        if self.assets:
            raise InvalidArgumentError(f"assets: {NO_IMAGES}")
        if self.question is not None and self.questions:
            raise InvalidArgumentError("give questions or question, not both")
        questions = self.questions if self.question is None else {"q": self.question}
        if questions is None:
            raise InvalidArgumentError("questions is required, and must not be null")
        return calls.decide(self.state, questions, orders=self.orders, **extraction).request


class Decide(_Questions):
    """Answer questions about a state."""

    def reply(self, result: DecideResult) -> Decided:
        return Decided.of(result)


class SystemOne(_Questions):
    """Answer questions about a state, for System One clients."""

    def request(self, **extraction: Any) -> Request:
        request = super().request()  # so the questions below are well formed
        for name, question in (self.questions or {"q": self.question}).items():
            if question and question["type"] == "score" and isinstance(question["criteria"], dict):
                raise InvalidArgumentError(
                    f"question {quote(name)}: criteria must be an array here; /v1/decide takes an object"
                )
        return request

    def reply(self, result: DecideResult) -> Answers:
        return Answers.of(result)


class Tournament(Exchange):
    """Choose among many options, in rounds."""

    example = {"state": "I was charged twice.", "question": _TEAM}
    state: State
    question: Annotated[Any, _read_by_sdk(Choice)]
    group_size: int = about("The options in a group.", GROUP_SIZE, minimum=3, maximum=26)
    keep: int = about("How many of a group advance, up to half of group_size.", KEEP, minimum=1)
    seed: int = about("Deals the groups.", 0, minimum=0, maximum=(1 << 32) - 1)
    shortlist: str | None = about("A served embedding model, which picks the finalists in one round.", None)
    finalists: int = about("How many the shortlist picks.", FINALISTS, minimum=1, maximum=MAX_FINALISTS)
    otherwise: str | None = about('The key of an option for "none of these", which joins them.', None)

    def request(self) -> Request:
        rules = self.model_dump(include={"group_size", "keep", "seed", "shortlist", "finalists", "otherwise"})
        return calls.tournament(self.state, self.question, **rules).request

    def reply(self, result: TournamentResult) -> Played:
        return Played.of(result, candidates=len(result.ranking), group_size=self.group_size, keep=self.keep)


class Extract(Exchange):
    """Find spans of the given types in a text."""

    example = _PLACES
    text: str
    types: Types = about("Names with descriptions, or names alone. The model follows the descriptions most.")
    threshold: Threshold = 0

    def request(self) -> Request:
        return calls.extract(self.text, self.types, threshold=self.threshold).request

    def reply(self, result: ExtractResult) -> Extracted:
        return Extracted.of(result, text=self.text)


class Predict(_Questions):
    """Decide, extract, or both. With both, the state and the text stand in for each other."""

    example = _PLACES | {"question": {"type": "noul", "instructions": "是否提到出行？"}}
    state: State = None
    text: str | None = None
    types: Types = None
    threshold: Threshold = 0

    def request(self, **_: Any) -> Request:
        if self.questions or self.question:
            extraction = {"types": self.types, "text": self.text, "threshold": self.threshold}
            return super().request(**extraction if self.types else {})
        if self.types is None:
            raise InvalidArgumentError("give questions, types or both")
        return Extract.read({"text": self.text, "types": self.types, "threshold": self.threshold}).request()

    def reply(self, result: DecideResult | ExtractResult) -> Decided | Extracted | Predicted:
        kind = Extracted if isinstance(result, ExtractResult) else Predicted if self.types else Decided
        return kind.of(result, text=self.state if self.text is None else self.text)


class Slots(Exchange):
    """Pick a query's intent, and fill that intent's slots."""

    example = {
        "query": "把书房的灯关掉",
        "schema": {"intents": {"关灯": {"slots": {"房间": {}}}, "闲聊": {}}},
    }
    query: str
    intents: Annotated[Any, _read_by_sdk(Schema)] = Field(alias="schema")
    threshold: Threshold = 0

    def request(self) -> Request:
        return calls.fill_slots(self.query, self.intents, threshold=self.threshold).request

    def reply(self, result: FillSlotsResult) -> Filled:
        return Filled.of(result)
