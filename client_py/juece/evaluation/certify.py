"""The lowest threshold on confidence whose error rate passes a test that holds for all thresholds at once.

Read the rows from the most confident down, counting right and wrong answers. A threshold passes if those
counts reach a boundary. The boundary is placed so that a model that is wrong at exactly `max_error`
everywhere reaches it, anywhere, with probability at most 1 - `level`. docs/certificates.md shows why no other
model does worse.
"""

import math
import random
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
from scipy.signal import convolve
from scipy.stats import nbinom

from juece.errors import InvalidArgumentError
from juece.evaluation.metrics import from_the_top
from juece.evaluation.runs import Decision, Run
from juece.requests import Ask
from juece.routing import Certificate, Thresholds
from juece.values import quote

STEP = 1.01  # above 100 errors the boundary has a corner every 1%, which keeps the work linear


def certify(
    confidences: Sequence[float], correct: Sequence[bool], max_error: float, level: float
) -> Certificate:
    """Rows must be independent draws. A row that failed has confidence -1, and is never accepted."""
    if not (0 < max_error < 1 and 0 < level < 1):
        raise InvalidArgumentError("the error rate and the level must be above 0 and below 1")
    rows = len(confidences)
    values, accepted, right = from_the_top(confidences, correct)
    allowed, needed = boundary(rows, max_error, level)
    enough = np.append(needed, rows + 1)[np.searchsorted(allowed, accepted - right)]
    passing = np.flatnonzero((right >= enough) & (values >= 0))
    if not len(passing):
        return Certificate(None, max_error, level, rows, 0, 0)
    last = passing[-1]
    # Any threshold in the gap passes as well. Its middle keeps rounding from moving a row across.
    above, below = values[last], values[last + 1] if last + 1 < len(values) else -1
    threshold = 0.0 if below < 0 else max((above + below) / 2, math.nextafter(below, 1))
    return Certificate(
        float(threshold), max_error, level, rows, int(accepted[last]), int(accepted[last] - right[last])
    )


def rows_needed(max_error: float, level: float) -> int:
    """The fewest rows that can certify the target, if every answer is right."""
    return math.ceil(math.log1p(-level) / math.log1p(-max_error))


@lru_cache(maxsize=64)
def boundary(rows: int, max_error: float, level: float) -> tuple[Any, Any]:
    """Corners: at most `allowed[i]` wrong answers pass beside at least `needed[i]` right ones."""
    steps = np.arange(math.log(rows + 1, STEP))
    errors = np.unique(np.append(0, STEP**steps).astype(int))
    errors = errors[errors <= rows * max_error]

    def corners(significance: float) -> tuple[Any, Any]:
        """Where the exact binomial test passes."""
        needed = nbinom.isf(significance, errors + 1, max_error) + 1
        fits = errors + needed <= rows
        return errors[fits], needed[fits].astype(int)

    risk = 1 - level
    safe, unsafe = risk / len(errors), risk  # Bonferroni's correction is enough, and none may not be
    if _chance_to_reach(*corners(risk), max_error) <= risk:
        return corners(risk)
    for _ in range(14):
        middle = math.sqrt(safe * unsafe)
        if _chance_to_reach(*corners(middle), max_error) <= risk:
            safe = middle
        else:
            unsafe = middle
    return corners(safe)


def _chance_to_reach(allowed: Any, needed: Any, error_rate: float) -> float:
    if not len(allowed):
        return 0.0
    size = allowed[-1] + 1
    # The chance of each count of wrong answers so far, among the walks that have not reached a corner.
    chances, reached, right = np.eye(1, size)[0], 0.0, 0
    for most, least in zip(allowed, needed, strict=True):
        if least > right:
            law = least - right, 1 - error_rate  # of the wrong answers that come with so many right ones
            more = nbinom.pmf(np.arange(min(size, nbinom.isf(1e-15, *law) + 1)), *law)
            chances, right = convolve(chances, more)[:size], least
        reached += chances[: most + 1].sum()
        chances[: most + 1] = 0
    return reached


def certify_run(run: Run, max_error: float, level: float) -> Thresholds:
    """Certify each question on its own, on one row drawn from each parent."""
    if run.tournament is not None:
        raise InvalidArgumentError(
            "thresholds are certified for decide, which plays a long choice as a tournament by itself; "
            "take `tournament` out of the task"
        )
    asks: dict[str, Ask] = {}
    drawn: dict[str, dict[str, Decision]] = {}
    for one in run.decisions:
        if asks.setdefault(one.ask.name, one.ask) != one.ask:
            raise InvalidArgumentError(
                f"question {quote(one.ask.name)} differs between rows, but a threshold is for one question"
            )
        if one.picked:
            raise InvalidArgumentError(
                f"the rows with a label for question {quote(one.ask.name)} were picked by the model's "
                "confidence, and say nothing of the others. Label a random sample of all the rows, such as "
                "an audit from `juece review`"
            )
    if not asks:
        raise InvalidArgumentError("no row has a label for a question; spans have no certified thresholds")
    for one in random.Random(0).sample(run.decisions, len(run.decisions)):
        drawn.setdefault(one.ask.name, {}).setdefault(one.parent, one)
    certificates = {}
    for name, ask in asks.items():
        rows = drawn[name].values()
        confidences = [one.answer.confidence if one.error is None else -1 for one in rows]
        correct = [one.error is None and one.correct for one in rows]
        tags = _certify_tags(ask, rows, max_error, level) if ask.type == "tags" else {}
        certificates[ask] = replace(certify(confidences, correct, max_error, level), tags=tags)
    return Thresholds(run.model, run.fingerprint, run.orders, certificates)


def _certify_tags(
    ask: Ask, rows: Iterable[Decision], max_error: float, level: float
) -> dict[str, Certificate]:
    """Giving or not giving each tag, as if it were a noul."""
    # For each row: how sure it is of each tag, the tags of its label, and those of its answer.
    seen = [({}, (), ()) if one.error is not None else (one.answer.confidences, *one.keys) for one in rows]
    return {
        key: certify(
            [confidences.get(key, -1) for confidences, _, _ in seen],
            [key in confidences and (key in wanted) == (key in given) for confidences, wanted, given in seen],
            max_error,
            level,
        )
        for key, _ in ask.options
    }
