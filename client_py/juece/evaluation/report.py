"""A run's report, as a JSON value."""

import heapq
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from juece.evaluation import metrics
from juece.evaluation.compare import compare
from juece.evaluation.runs import Case, Decision, Extraction, Run

MISTAKES, EXCERPT = 20, 400


def report(run: Run, baseline: Run | None = None, seed: int = 0) -> dict[str, Any]:
    overall, count = summary(run.cases), len(run.cases)

    def summaries(groups: Mapping[str, Sequence[Case]]) -> dict[str, Any]:
        return {name: dict(overall) if len(some) == count else summary(some) for name, some in groups.items()}

    questions = metrics.grouped(run.decisions, lambda one: one.ask.name)
    sources = metrics.grouped(run.cases, lambda one: one.source)
    hard = {name: [one for one in some if one.error is None and one.hard] for name, some in questions.items()}
    errors = metrics.grouped((one for one in run.cases if one.error is not None), lambda one: one.error)
    common = Counter({message: len(cases) for message, cases in errors.items()}).most_common(MISTAKES)
    return {
        "format": "juece-report",
        "version": 1,
        "model": run.model,
        "fingerprint": run.fingerprint,
        "orders": run.orders,
        "overall": overall,
        "by_question": summaries(questions),
        "by_source": summaries(sources),
        "by_option": {name: metrics.metrics_by_option(some) for name, some in hard.items() if some},
        "by_type": metrics.span_metrics_by_type([one for one in run.extractions if one.error is None]),
        "comparison": baseline and compare(run, baseline, seed),
        "errors": [
            {"message": text, "count": count, "first_id": errors[text][0].id} for text, count in common
        ],
        "details": {name: _details(some) for name, some in hard.items() if some},
    }


def summary(cases: Sequence[Case]) -> dict[str, Any]:
    """Every metric of the answered cases, and how many failed."""
    answered = [one for one in cases if one.error is None]
    return {
        "failed": len(cases) - len(answered),
        **metrics.decision_metrics([one for one in answered if isinstance(one, Decision)]),
        **metrics.span_metrics([one for one in answered if isinstance(one, Extraction)]),
    }


def _details(hard: Sequence[Decision]) -> dict[str, Any]:
    wrong = (one for one in hard if not one.correct)
    # Tags are confused as whole cells.
    cells = (cell for one in hard if one.ask.type == "tags" for cell in (one.label, one.answer.best))
    return {
        "options": list(dict.fromkeys([*(key for one in hard for key, _ in one.ask.options), *cells])),
        "reliability": metrics.reliability(hard),
        "risk_coverage": metrics.risk_coverage(hard),
        "confusion": metrics.confusion(hard),
        "mistakes": [
            {
                "id": one.id,
                "text": one.text[:EXCERPT] + "…" * (len(one.text) > EXCERPT),
                "gold": one.label,
                "answer": one.answer.best,
                "confidence": one.answer.confidence,
            }
            for one in heapq.nlargest(MISTAKES, wrong, key=lambda one: one.answer.confidence)
        ],
    }
