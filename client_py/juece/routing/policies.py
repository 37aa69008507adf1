"""Policies: pure functions from a reply to a route."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from functools import reduce
from numbers import Real
from operator import add
from typing import Literal, TypeAlias

from juece.errors import InternalError, InvalidArgumentError, JueceError
from juece.results import Answer, DecideResult, StreamItem, TournamentResult
from juece.values import quote

Route: TypeAlias = Literal["accept", "review", "reject"]
Answered: TypeAlias = DecideResult | TournamentResult
Reply: TypeAlias = Answered | StreamItem[Answered] | JueceError

_SEVERITY = {"accept": 0, "review": 1, "reject": 2}


@dataclass(frozen=True, slots=True)
class Outcome:
    route: Route
    rule: str  # what decided, such as "dept: confidence < 0.5"; "error" if there was no answer
    question: str = ""
    answer: Answer | None = None
    error: JueceError | None = None


Policy: TypeAlias = Callable[[Reply], Outcome]


@dataclass(frozen=True)
class OnQuestion(ABC):
    """A policy on the answer to one question. A tournament has only one, whatever name is given here."""

    question: str

    def __call__(self, reply: Reply) -> Outcome:
        if isinstance(reply, JueceError):
            return Outcome("review", "error", self.question, error=reply)
        try:
            result = reply.unwrap() if isinstance(reply, StreamItem) else reply
        except JueceError as error:
            return self(error)
        answer = self.answer_in(result)
        if not all(map(math.isfinite, answer.probabilities.values())):
            return self(InternalError("a probability is not finite"))
        route, rule = self.judge(answer)
        return Outcome(route, f"{self.question}: {rule}", self.question, answer)

    def answer_in(self, result: Answered) -> Answer:
        if isinstance(result, TournamentResult):  # all options, as the finalists' odds alone look too sure
            return Answer("choice", result.ranking, tournament=True)
        _expect([self.question], result.answers, "the result has no question")
        return result.answers[self.question]

    @abstractmethod
    def judge(self, answer: Answer) -> tuple[Route, str]: ...


@dataclass(frozen=True)
class Band(OnQuestion):
    """Accept below `review`, reject from `reject` up, and review in between.

    Both are probabilities of the unwanted `options` together, by default of a yes. Of tags, each of
    which stands alone, the likeliest counts.
    """

    _: KW_ONLY
    review: float
    reject: float
    options: tuple[str, ...] = ("true",)

    def __post_init__(self) -> None:
        if check_share(self.review, "review") > check_share(self.reject, "reject"):
            raise InvalidArgumentError(f"review ({self.review}) must not be above reject ({self.reject})")
        if isinstance(self.options, str) or not self.options or len(set(self.options)) < len(self.options):
            raise InvalidArgumentError("options must be a tuple of one or more different keys")

    def judge(self, answer: Answer) -> tuple[Route, str]:
        _expect(self.options, answer.probabilities, f"question {quote(self.question)} has no option")
        chance = answer.probabilities.__getitem__
        options = [max(self.options, key=chance)] if answer.type == "tags" else self.options
        # Not `sum`, which from Python 3.12 rounds otherwise than the other languages do.
        risk = reduce(add, map(chance, options))
        name = f"P({' or '.join(options)})"
        if risk >= self.reject:
            return "reject", f"{name} >= {self.reject:g}"
        if risk >= self.review:
            return "review", f"{self.review:g} <= {name} < {self.reject:g}"
        return "accept", f"{name} < {self.review:g}"


@dataclass(frozen=True)
class Confident(OnQuestion):
    """Accept an answer whose confidence is `at_least` this, and review the rest.

    An option named in `by_option` has its own threshold when it is the answer, or a tag that is given.
    """

    at_least: float
    by_option: Mapping[str, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        check_share(self.at_least, "at_least")
        for option, threshold in self.by_option.items():
            check_share(threshold, f"by_option: {quote(option)}")

    def judge(self, answer: Answer) -> tuple[Route, str]:
        # A misspelt key would leave a risky option on the default threshold.
        _expect(self.by_option, answer.probabilities, f"question {quote(self.question)} has no option")
        found = answer.confidences if answer.type == "tags" else {answer.best: answer.confidence}
        given = answer.tags if answer.type == "tags" else found
        own = {key: self.by_option[key] for key in given if key in self.by_option}
        weakest = min(found, key=lambda key: found[key] - own.get(key, self.at_least))
        needed, tier = own.get(weakest, self.at_least), f" for {weakest}" if weakest in own else ""
        if found[weakest] >= needed:
            return "accept", f"confidence >= {needed:g}{tier}"
        return "review", f"confidence < {needed:g}{tier}"


class Strictest:
    """Reject if any policy does, else review if any does, else accept. The earliest such policy decides."""

    def __init__(self, first: Policy, *others: Policy) -> None:
        self.policies = (first, *others)

    def __call__(self, reply: Reply) -> Outcome:
        return max((policy(reply) for policy in self.policies), key=lambda outcome: _SEVERITY[outcome.route])


def check_share(value: object, name: str) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 <= float(value) <= 1:
        raise InvalidArgumentError(f"{name} must be a number from 0 to 1, not {quote(value)}")
    return float(value)


def _expect(wanted: Iterable[str], known: Mapping[str, object], complaint: str) -> None:
    for key in wanted:
        if key not in known:
            raise InvalidArgumentError(f"{complaint} {quote(key)}; it has {quote(list(known))}")
