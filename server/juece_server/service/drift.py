"""The mix of answers to the watched questions. Every label is the operator's, never a caller's."""

from collections.abc import Mapping
from functools import cache
from typing import TypeAlias

from prometheus_client import Counter

from juece.questions import NO_TAGS
from juece.results import DecideResult, Result
from juece_server import metrics

Watched: TypeAlias = Mapping[str, frozenset[str]]  # each question's name, and the options to count by name

UNLISTED = "(unlisted)"
_ALWAYS = {"noul": {"false", "true"}, "tags": {NO_TAGS}}


def count_answers(result: Result, watched: Watched) -> None:
    if not (watched and isinstance(result, DecideResult)):
        return
    for name in watched.keys() & result.answers.keys():
        answer = result.answers[name]
        known = watched[name].union(_ALWAYS.get(answer.type, ()), [UNLISTED])
        given = (answer.tags or [NO_TAGS]) if answer.type == "tags" else [answer.best]
        for label in {key if key in known else UNLISTED for key in given}:
            _counters(result.model, name, known)[label].inc()
        metrics.ANSWER_CONFIDENCE.labels(result.model, name).observe(answer.confidence)


@cache
def _counters(model: str, question: str, labels: frozenset[str]) -> dict[str, Counter]:
    """All at once, so that an answer that has never been given has a share of 0 to rise from."""
    return {label: metrics.ANSWERS.labels(model, question, label) for label in labels}
