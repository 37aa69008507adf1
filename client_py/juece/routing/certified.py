"""The file that `juece thresholds` writes, and the policy made from it. docs/formats.md has the format."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from juece import values
from juece.errors import FailedPreconditionError, InvalidArgumentError
from juece.questions import Question
from juece.requests import Ask, as_asks, as_count, tags_ask
from juece.results import Answer, DecideResult
from juece.routing.policies import Answered, Confident, OnQuestion, Route, check_share
from juece.values import quote

FORMAT, VERSION = "juece-thresholds", 1


@dataclass(frozen=True, slots=True)
class Certificate:
    """A threshold on `Answer.confidence`, what it promises, and the evidence."""

    min_confidence: float | None  # None if nothing could be certified
    max_error: float
    level: float
    rows: int
    accepted: int
    wrong: int  # among the accepted
    # Of tags. The fields above are for the whole answer, and these for each tag's own yes or no.
    tags: Mapping[str, "Certificate"] = field(default_factory=dict, hash=False)


@dataclass(frozen=True)
class Certified(OnQuestion):
    """Accepts what the certificate covers. A result from another model raises FailedPreconditionError."""

    certificate: Certificate
    fingerprint: str

    def answer_in(self, result: Answered) -> Answer:
        _check_model(self.fingerprint, result.fingerprint)
        if not isinstance(result, DecideResult):
            raise FailedPreconditionError("the thresholds were certified for decide, not for tournament")
        return super().answer_in(result)

    def judge(self, answer: Answer) -> tuple[Route, str]:
        if self.certificate.min_confidence is None:
            return "review", "no threshold is certified"
        route, rule = Confident(self.question, self.certificate.min_confidence).judge(answer)
        return route, f"{rule} (certified)"

    def unsure(self, answer: Answer) -> tuple[str, ...]:
        """The tags, given or not, that their own certificates do not cover."""
        needed = {key: own.min_confidence for key, own in self.certificate.tags.items()}
        found = answer.confidences.items()
        return tuple(key for key, sure in found if (least := needed.get(key)) is None or not sure >= least)


@dataclass(frozen=True)
class Thresholds:
    """A threshold file: certificates, with everything that shaped their probabilities."""

    model: str
    fingerprint: str
    orders: int
    certificates: Mapping[Ask, Certificate]

    def policies(
        self, questions: Mapping[str, Question], *, orders: int = 1, fingerprint: str | None = None
    ) -> dict[str, Certified]:
        """A policy for each question in the file, if these are the questions and settings it was made for."""
        if fingerprint is not None:
            _check_model(self.fingerprint, fingerprint)
        if orders != self.orders:
            raise _refusal(f"with orders={self.orders}, not {orders}")
        asked = {ask.name: ask for ask in as_asks(questions)}
        for ask in self.certificates:
            if ask.name not in asked:
                raise _refusal(f"for question {quote(ask.name)}, which is not among {quote(list(asked))}")
            for part, then, now in zip(Ask._fields, ask, asked[ask.name], strict=True):
                if then != now:
                    raise _refusal(f"before the {part} of question {quote(ask.name)} changed")
        return {ask.name: Certified(ask.name, c, self.fingerprint) for ask, c in self.certificates.items()}

    def dumps(self) -> str:
        document = {
            "format": FORMAT,
            "version": VERSION,
            "model": self.model,
            "fingerprint": self.fingerprint,
            "orders": self.orders,
            "questions": [
                dict(zip(Ask._fields, ask.stored, strict=False))
                | asdict(one, dict_factory=_without_empty_tags)
                for ask, one in self.certificates.items()
            ],
        }
        return json.dumps(document, ensure_ascii=False, indent=1) + "\n"

    @classmethod
    def loads(cls, content: str | bytes, name: str = "the threshold file") -> Self:
        document = values.mapping(values.parse(content, name), name)
        if document.get("format") != FORMAT:
            raise InvalidArgumentError(f"{name} was not written by `juece thresholds`")
        if document.get("version") != VERSION:
            raise InvalidArgumentError(
                f"{name} has version {quote(document.get('version'))}; this Juece reads version {VERSION}"
            )
        try:
            entries = values.sequence(document["questions"], "questions")
            certificates = dict(_entry(values.mapping(entry, "a question")) for entry in entries)
            if not entries or len({ask.name for ask in certificates}) < len(entries):
                raise InvalidArgumentError("it needs one or more questions, with different names")
            model, fingerprint = (values.text(document[key], key) for key in ("model", "fingerprint"))
            return cls(model, fingerprint, as_count(document["orders"], "orders"), certificates)
        except KeyError as error:
            raise InvalidArgumentError(f"{name} is damaged: {error} is missing") from None
        except (InvalidArgumentError, ValueError) as error:
            raise InvalidArgumentError(f"{name} is damaged: {error}") from None


def load_thresholds(
    path: str | Path, questions: Mapping[str, Question], *, orders: int = 1, fingerprint: str | None = None
) -> dict[str, Certified]:
    """The policies in a threshold file, by question. Pass the `questions` and `orders` that you will ask.

    Each result's fingerprint is checked as it is routed. Pass the server's to learn of a mismatch at once.
    """
    thresholds = Thresholds.loads(Path(path).read_bytes(), str(path))
    return thresholds.policies(questions, orders=orders, fingerprint=fingerprint)


def _without_empty_tags(fields: list[tuple[str, Any]]) -> dict[str, Any]:
    return {name: value for name, value in fields if value != {}}


def _entry(entry: Mapping[str, Any]) -> tuple[Ask, Certificate]:
    name, instructions, _ = (values.text(entry[key], key) for key in ("name", "instructions", "type"))
    options = tuple(
        (key, values.text(about, "a description")) for key, about in _pairs(entry["options"], "options")
    )
    if entry["type"] != "tags":
        return Ask(name, entry["type"], instructions, options), _certificate(entry)
    ask = tags_ask(name, instructions, options, dict(_pairs(entry.get("thresholds", ()), "thresholds")))
    listed = values.mapping(entry["tags"], "tags")
    tags = {key: _certificate(values.mapping(listed[key], "a tag")) for key, _ in options}
    return ask, replace(_certificate(entry), tags=tags)


def _pairs(given: object, name: str) -> list[tuple[str, Any]]:
    pairs = (values.sequence(pair, f"each of the {name}") for pair in values.sequence(given, name))
    return [(values.text(key, f"{name}: a key"), value) for key, value in pairs]


def _certificate(entry: Mapping[str, Any]) -> Certificate:
    least = entry["min_confidence"]
    max_error, level = (check_share(entry[key], key) for key in ("max_error", "level"))
    rows, accepted, wrong = (as_count(entry[key], key) for key in ("rows", "accepted", "wrong"))
    least = None if least is None else check_share(least, "min_confidence")
    return Certificate(least, max_error, level, rows, accepted, wrong)


def _check_model(certified: str, serving: str) -> None:
    if serving != certified:
        raise _refusal(f"for the model with fingerprint {quote(certified)}, not {quote(serving)}")


def _refusal(difference: str) -> FailedPreconditionError:
    return FailedPreconditionError(
        f"the thresholds were certified {difference}; run `juece thresholds` again"
    )
