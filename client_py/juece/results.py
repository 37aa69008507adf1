"""What comes back. All of it is frozen."""

from dataclasses import asdict, dataclass, field
from typing import Any, Generic, TypeVar

from juece.errors import JueceError
from juece.questions import NO_TAGS, QUESTION_TYPES, QuestionType


@dataclass(frozen=True, slots=True)
class Answer:
    """The answer to one question. Reading the value of another type of question raises AttributeError."""

    type: QuestionType
    probabilities: dict[str, float]  # in the order of the options
    legend: dict[str, str] = field(default_factory=dict)  # of a score: each level's description
    tournament: bool = False  # the options did not fit one prompt, and were played in rounds
    windows: int = 0  # if the state was too long to read at once: in how many overlapping parts it was read
    thresholds: dict[str, float] = field(default_factory=dict)  # of tags: each is given from this probability
    learnt: bool = False  # the model has learnt from this state, so the answer is no evidence of its accuracy

    @property
    def best(self) -> str:
        """The likeliest key, the earliest on a tie. For tags, a cell's text: "anger, disgust" or "none"."""
        if self.type == "tags":
            return ", ".join(self.tags) or NO_TAGS
        return max(self.probabilities, key=self.probabilities.__getitem__)

    @property
    def confidence(self) -> float:
        """0 if all options are as likely, and 1 if one is certain. This is sharpness, not accuracy.

        For tags it is that of the least sure.
        """
        if self.type == "tags":
            return min(self.confidences.values())
        count, highest = len(self.probabilities), max(self.probabilities.values())
        return min(max((count * highest - 1) / (count - 1), 0.0), 1.0) if count > 1 else 1.0

    @property
    def noul(self) -> float:
        """The probability of yes."""
        self._expect("noul")
        return self.probabilities["true"]

    @property
    def choice(self) -> str:
        """The likeliest option's key."""
        self._expect("choice")
        return self.best

    @property
    def score(self) -> float:
        """The expected level: each level's value, times its probability."""
        self._expect("score")
        return sum(float(level) * probability for level, probability in self.probabilities.items())

    @property
    def tags(self) -> tuple[str, ...]:
        """Those whose probability reaches their threshold, in the order of the options."""
        self._expect("tags")
        return tuple(
            key for key, found in self.probabilities.items() if found >= self.thresholds.get(key, 0.5)
        )

    @property
    def confidences(self) -> dict[str, float]:
        """Of giving or not giving each tag: 0 at its threshold, and 1 at a probability of 0 or 1."""
        self._expect("tags")
        cuts = ((key, found, self.thresholds.get(key, 0.5)) for key, found in self.probabilities.items())
        return {key: max((found - cut) / (1 - cut), 1 - found / cut) for key, found, cut in cuts}

    def to_json(self) -> dict[str, Any]:
        """The System One form."""
        shown = {"type": self.type, self.type: getattr(self, self.type), "probabilities": self.probabilities}
        optional = "legend", "tournament", "windows", "thresholds"
        extras = {name: getattr(self, name) for name in optional if getattr(self, name)}
        return {**shown, "confidence": self.confidence, **extras}

    def _expect(self, kind: QuestionType) -> None:
        if self.type != kind:
            raise AttributeError(f"the answer to a {self.type} question has .{self.type}, not .{kind}")


@dataclass(frozen=True, slots=True)
class Entity:
    """A span of the text: `text[start:end]`."""

    text: str
    label: str
    start: int
    end: int
    score: float


@dataclass(frozen=True, slots=True)
class SlotSpan:
    key: str
    value: str
    start: int
    end: int
    score: float


@dataclass(frozen=True, slots=True)
class Group:
    probabilities: dict[str, float]
    advanced: tuple[str, ...]  # best first


@dataclass(frozen=True, slots=True)
class Round:
    groups: tuple[Group, ...]


@dataclass(frozen=True, slots=True)
class Usage:
    input_tokens: int = 0  # the lengths of all prompts, added up
    computed_tokens: int = 0  # what was left to compute after sharing and caching


@dataclass(frozen=True, slots=True, kw_only=True)
class Result:
    usage: Usage = Usage()
    model: str = ""
    fingerprint: str = ""  # changes with the weights, the temperature, the prompt and the precision
    request_id: str | None = field(default=None, compare=False, repr=False)  # finds the call in the log

    def to_json(self) -> dict[str, Any]:
        """The fields but `request_id`, as plain dicts and sequences for `json.dumps`."""
        return {name: value for name, value in asdict(self).items() if name != "request_id"}


@dataclass(frozen=True, slots=True)
class DecideResult(Result):
    answers: dict[str, Answer]  # by the questions' names, in their order
    entities: tuple[Entity, ...] = ()

    def to_json(self) -> dict[str, Any]:
        return Result.to_json(self) | {
            "answers": {name: answer.to_json() for name, answer in self.answers.items()}
        }


@dataclass(frozen=True, slots=True)
class TournamentResult(Result):
    answer: Answer  # of the final, so it covers the finalists only
    ranking: dict[str, float]  # every option's probability, likeliest first
    rounds: tuple[Round, ...]  # before the final
    shortlist: str = ""  # the model that picked the finalists, if one did

    @property
    def decisions(self) -> int:
        """How many questions were asked, the final included."""
        return sum(len(played.groups) for played in self.rounds) + 1

    def to_json(self) -> dict[str, Any]:
        return Result.to_json(self) | {"answer": self.answer.to_json(), "decisions": self.decisions}


@dataclass(frozen=True, slots=True)
class ExtractResult(Result):
    entities: tuple[Entity, ...]  # by start


@dataclass(frozen=True, slots=True)
class FillSlotsResult(Result):
    intent: str
    intent_probability: float
    spans: tuple[SlotSpan, ...]  # highest score first

    @property
    def slots(self) -> dict[str, str]:
        """The best value of each slot that was found."""
        slots: dict[str, str] = {}
        for span in self.spans:
            slots.setdefault(span.key, span.value)
        return slots

    def to_json(self) -> dict[str, Any]:
        return Result.to_json(self) | {"slots": self.slots}


@dataclass(frozen=True, slots=True)
class Limits:
    max_prompt_tokens: int
    max_questions: int
    max_options: int
    max_direct_options: int  # more than these are played as a tournament
    max_request_tokens: int  # counting a shared beginning once
    max_message_bytes: int
    max_orders: int


@dataclass(frozen=True, slots=True)
class Info:
    model: str
    fingerprint: str
    engine: str
    device: str
    precision: str
    workers: int
    abilities: tuple[str, ...]
    limits: Limits
    notes: tuple[str, ...]
    version: str
    question_types: tuple[str, ...] = QUESTION_TYPES  # those that the model answers
    models: dict[str, str] = field(default_factory=dict, hash=False)  # the caller's, from name to fingerprint


R = TypeVar("R", covariant=True)


@dataclass(frozen=True)
class StreamItem(Generic[R]):
    """One input's result or error, never both. `id` is the Item's, or else the input's position from "0"."""

    id: str
    result: R | None = None
    error: JueceError | None = None

    def unwrap(self) -> R:
        """Return the result, or raise the error."""
        if self.result is None:
            raise self.error or JueceError(f"item {self.id} has no result")
        return self.result
