"""One decision, asked again under changes that should not matter."""

import random
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from juece.errors import FailedPreconditionError, InvalidArgumentError
from juece.evaluation import perturb
from juece.requests import Ask, DecideRequest, Request
from juece.results import DecideResult
from juece.values import few
from juece_server.tasks.limits import check_range

MAX_TRIALS, MAX_QUESTIONS = 10, 32
SHOWN_KEYS = 26


class Variant(NamedTuple):
    change: str
    request: DecideRequest  # with only the questions that the change applies to


def plan(request: Request, trials: int, seed: int) -> list[Variant]:
    """The request as it is, then `trials` variants for each kind of change."""
    if not isinstance(request, DecideRequest):
        raise InvalidArgumentError("only a decision can be tested for robustness")
    check_range("trials", trials, 1, MAX_TRIALS)
    few(request.questions, "questions", MAX_QUESTIONS)
    original = replace(request, types=(), text=None)
    return [Variant("none", original), *_variants(original, trials, random.Random(seed))]


def compare(variants: list[Variant], results: list[DecideResult]) -> dict[str, Any]:
    if len({result.fingerprint for result in results}) > 1:
        raise FailedPreconditionError("the server's model changed during the run")
    (original, first), *others = zip(variants, results, strict=True)
    return {"questions": [_question(ask, first, others) for ask in original.request.questions]}


def _variants(request: DecideRequest, trials: int, generator: random.Random) -> Iterator[Variant]:
    for change, applies, apply in (
        ("reorder", perturb.can_shuffle, perturb.shuffle),
        ("rename", perturb.can_rename, perturb.rename),
    ):
        asks = list(filter(applies, request.questions))
        for _ in range(trials if asks else 0):
            yield Variant(change, replace(request, questions=tuple(apply(ask, generator) for ask in asks)))
    for _ in range(trials):
        yield Variant("noise", replace(request, state=perturb.add_typos(request.state, generator)))


def _question(ask: Ask, first: DecideResult, others: list[tuple[Variant, DecideResult]]) -> dict[str, Any]:
    answer = first.answers[ask.name]

    def probability(found: dict[str, float]) -> float | None:
        """Of the first answer. A set of tags has none."""
        return None if ask.type == "tags" else found[answer.best]

    changes: dict[str, list[dict[str, Any]]] = {}
    for (change, request), result in others:
        if ask.name not in result.answers:
            continue
        found = result.answers[ask.name].probabilities
        shown = request.state if change == "noise" else ", ".join(list(found)[:SHOWN_KEYS])
        if change == "rename":
            found = dict(zip(answer.probabilities, found.values(), strict=True))
        best = replace(answer, probabilities=found).best
        changes.setdefault(change, []).append({"shown": shown, "answer": best, "kept": probability(found)})
    return {
        "name": ask.name,
        "answer": answer.best,
        "probability": probability(answer.probabilities),
        "changes": {
            change: {
                "flip_rate": perturb.flipped_share(answer.best, [trial["answer"] for trial in trials]),
                "trials": trials,
            }
            for change, trials in changes.items()
        },
    }
