"""A model's answers beside the gold labels: all that scoring needs, and the file that keeps it."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Literal, Self, TypeAlias

from pydantic import Field, TypeAdapter, ValidationError

from juece.errors import InvalidArgumentError
from juece.evaluation.gold import Span
from juece.requests import Ask
from juece.results import Answer

Distribution: TypeAlias = Annotated[
    dict[str, Annotated[float, Field(ge=0, le=1.000001)]], Field(min_length=1)
]


@dataclass(frozen=True, slots=True, kw_only=True)
class Case:
    id: str
    source: str
    parent: str
    text: str
    error: str | None = None  # why there is no answer


@dataclass(frozen=True, slots=True, kw_only=True)
class Decision(Case):
    ask: Ask
    gold: Distribution
    probabilities: Distribution | None = None  # in the order of the options
    reordered: tuple[str, ...] = ()  # the answer under each shuffle of the options
    picked: bool = False  # the row is not from a random sample
    thresholds: dict[str, Annotated[float, Field(gt=0, lt=1)]] = field(default_factory=dict)  # of tags

    def __post_init__(self) -> None:
        if self.error is None and not self.gold.keys() <= (self.probabilities or {}).keys():
            raise ValueError("a gold option has no probability")

    @property
    def answer(self) -> Answer:
        return Answer(self.ask.type, self.probabilities or {}, thresholds=self.thresholds)

    @property
    def label(self) -> str:
        if self.ask.type == "tags":
            return Answer("tags", self.gold).best
        return max(self.gold, key=self.gold.__getitem__)

    @property
    def keys(self) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """Those in the label, and those in the answer."""
        if self.ask.type == "tags":
            return Answer("tags", self.gold).tags, self.answer.tags
        return (self.label,), (self.answer.best,)

    @property
    def hard(self) -> bool:
        if self.ask.type == "tags":
            return set(self.gold.values()) <= {0, 1}
        return max(self.gold.values()) >= 1 - 1e-6

    @property
    def correct(self) -> bool:
        """Under a soft label, any of its likeliest options is. Tags must all be right."""
        if self.ask.type == "tags":
            return self.answer.best == self.label
        return self.gold.get(self.answer.best) == max(self.gold.values())


@dataclass(frozen=True, slots=True, kw_only=True)
class Extraction(Case):
    gold: frozenset[Span]
    found: frozenset[Span] = frozenset()


@dataclass(frozen=True, kw_only=True)
class Run:
    format: Literal["juece-run"] = "juece-run"
    version: Literal[1] = 1
    model: str
    fingerprint: str
    orders: int = 1
    tournament: dict[str, int] | None = None
    decisions: list[Decision]
    extractions: list[Extraction]

    @property
    def cases(self) -> list[Case]:
        return [*self.decisions, *self.extractions]

    def dumps(self) -> str:
        return TypeAdapter(Run).dump_json(self).decode() + "\n"

    @classmethod
    def load(cls, path: str | Path) -> Self:
        try:
            return TypeAdapter(cls).validate_json(Path(path).read_bytes())
        except ValidationError as error:
            fault = error.errors()[0]
            place = ".".join(map(str, fault["loc"])) or "the file"
            raise InvalidArgumentError(
                f"{path} is not a run as `juece eval` saves it ({place}: {fault['msg']})"
            ) from None
