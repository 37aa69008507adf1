"""Two runs, case by case."""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

import numpy as np

from juece.errors import InvalidArgumentError
from juece.evaluation.metrics import MEANS, grouped, numbered, span_counts, tag_counts
from juece.evaluation.runs import Case, Run

RESAMPLES = 2000

C = TypeVar("C", bound=Case)


def compare(run: Run, baseline: Run, seed: int = 0) -> dict[str, Any]:
    """Each metric's change from the baseline, on the cases that both answered."""
    decisions = _pairs(
        run.decisions, baseline.decisions, lambda one: (one.ask.name, frozenset(one.gold.items()))
    )
    extractions = _pairs(run.extractions, baseline.extractions, lambda one: one.gold)
    paired = len(decisions) + len(extractions)
    if not paired:
        raise InvalidArgumentError("the two runs share no answered row with the same id, text and label")
    ratios = {
        metric.__name__: [
            (new.parent, (now, 1, then, 1))
            for new, old in decisions
            if (now := metric(new)) is not None and (then := metric(old)) is not None
        ]
        for metric in MEANS
    }
    tagged = [(new, old) for new, old in decisions if new.ask.type == "tags" and new.hard]
    for name, counts in (
        ("micro_f1", [(new.parent, tag_counts(new), tag_counts(old)) for new, old in tagged]),
        ("span_f1", [(new.parent, span_counts(new), span_counts(old)) for new, old in extractions]),
    ):
        ratios[name] = [(parent, (*_f1_terms(*now), *_f1_terms(*then))) for parent, now, then in counts]
    turned = Counter((old.correct, new.correct) for new, old in decisions if new.hard)
    return {
        "baseline": {"model": baseline.model, "fingerprint": baseline.fingerprint, "orders": baseline.orders},
        "paired": paired,
        "unpaired": len(run.cases) + len(baseline.cases) - 2 * paired,
        "changed": sum(new.answer.best != old.answer.best for new, old in decisions),
        "fixed": turned[False, True],
        "broken": turned[True, False],
        "metrics": {name: _change(terms, seed) for name, terms in ratios.items() if terms},
    }


def _f1_terms(right: int, given: int, wanted: int) -> tuple[int, int]:
    return 2 * right, given + wanted


def _pairs(new: Sequence[C], old: Sequence[C], labelled: Callable[[C], Hashable]) -> list[tuple[C, C]]:
    """The question's wording is no part of the key, so two wordings can be compared."""
    ours, theirs = (grouped(cases, lambda one: (one.id, one.text, labelled(one))) for cases in (new, old))
    pairs = (pair for key, cases in ours.items() for pair in zip(cases, theirs.get(key, ()), strict=False))
    return [(one, other) for one, other in pairs if one.error is None and other.error is None]


def _change(terms: Sequence[tuple[str, Sequence[float]]], seed: int) -> dict[str, Any]:
    """A term is a parent, with a numerator and a denominator for each run. Parents are resampled whole."""
    from scipy.stats import bootstrap  # slow to import

    families = numbered(parent for parent, _ in terms)
    sums = np.array([np.bincount(families, column) for column in np.array([parts for _, parts in terms]).T])
    count = sums.shape[1]

    def scores(drawn: Any) -> Any:
        totals = sums @ np.bincount(drawn, minlength=count)
        return totals[::2] / np.maximum(totals[1::2], 1)

    def difference(drawn: Any) -> float:
        return float(np.subtract(*scores(drawn)))

    everyone, interval = np.arange(count), None
    if count > 1:
        options = {"n_resamples": RESAMPLES, "batch": 10, "vectorized": False, "method": "percentile"}
        interval = tuple(
            map(float, bootstrap([everyone], difference, rng=seed, **options).confidence_interval)
        )
    now, then = map(float, scores(everyone))
    return {"baseline": then, "run": now, "change": now - then, "interval": interval}
