"""The metrics, as plain functions of answered cases. One that has no case to rest on is None.

Wilson's interval and F1 are written out, as importing them takes over a second. Tests hold them to SciPy's
and scikit-learn's.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from itertools import chain
from statistics import NormalDist, fmean, median
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from juece.evaluation.perturb import flipped_share
from juece.evaluation.runs import Decision, Extraction
from juece.results import Answer

BINS = 15
CURVE_POINTS = 200
SMALLEST = 1e-15  # a probability of 0 on the gold option would make the mean NLL infinite
Z = NormalDist().inv_cdf(0.975)

T = TypeVar("T")


def accuracy(decision: Decision) -> float | None:
    return float(decision.correct) if decision.hard else None


def nll(decision: Decision) -> float:
    probabilities = decision.answer.probabilities
    pairs = [(share, probabilities[key]) for key, share in decision.gold.items()]
    if decision.ask.type == "tags":
        pairs += [(1 - share, 1 - found) for share, found in pairs]
    return -sum(share * math.log(max(found, SMALLEST)) for share, found in pairs)


def brier(decision: Decision) -> float:
    return sum((p - decision.gold.get(key, 0)) ** 2 for key, p in decision.answer.probabilities.items())


def score_mae(decision: Decision) -> float | None:
    if decision.ask.type != "score":
        return None
    return abs(decision.answer.score - _gold_level(decision))


def _gold_level(decision: Decision) -> float:
    return sum(float(level) * share for level, share in decision.gold.items())


def flip_rate(decision: Decision) -> float | None:
    return flipped_share(decision.answer.best, decision.reordered) if decision.reordered else None


# The metrics that are a mean over decisions. Each gives None for a decision that it does not count.
MEANS: tuple[Callable[[Decision], float | None], ...] = (accuracy, nll, brier, score_mae, flip_rate)


def decision_metrics(decisions: Sequence[Decision]) -> dict[str, Any]:
    hard = [decision for decision in decisions if decision.hard]
    found: dict[str, Any] = {"decisions": len(decisions), "soft": len(decisions) - len(hard)}
    for metric in MEANS:
        counted = [(value, one.parent) for one in decisions if (value := metric(one)) is not None]
        found[metric.__name__] = fmean(value for value, _ in counted) if counted else None
        if metric in (accuracy, flip_rate):
            found[f"{metric.__name__}_interval"] = interval(*zip(*counted, strict=True)) if counted else None
    found |= {"macro_f1": macro_f1(hard) if hard else None, "ece": ece(hard) if hard else None}
    tagged = [tag_counts(one) for one in hard if one.ask.type == "tags"]
    found["micro_f1"] = _rates(*_totals(tagged))["f1"]
    return found | constant_metrics(decisions)


def tag_counts(decision: Decision) -> tuple[int, int, int]:
    """Right, given and wanted."""
    labels, answers = decision.keys
    return len(set(labels) & set(answers)), len(answers), len(labels)


def from_the_top(values: ArrayLike, marks: ArrayLike) -> tuple[Any, Any, Any]:
    """Each distinct value, highest first, with how many rows reach it and how many of those are marked."""
    falling, places, counts = np.unique(np.negative(values), return_inverse=True, return_counts=True)
    return -falling, counts.cumsum(), np.bincount(places, marks).cumsum()


def best_threshold(probabilities: ArrayLike, wanted: ArrayLike) -> float | None:
    """That with the highest F1, midway between two probabilities. None if nothing is wanted."""
    values, given, right = from_the_top(np.ravel(probabilities), np.ravel(wanted))
    if not right[-1]:
        return None
    last = np.argmax(right / (given + right[-1]))
    return float(np.clip(np.append(values, 0)[last : last + 2].mean(), 1e-6, 1 - 1e-6))


def constant_metrics(decisions: Sequence[Decision]) -> dict[str, Any]:
    """The scores of never reading the text: of each question's commonest label, or a score's median level."""
    answers, f1s, distances, right, hard = [], [], [], 0, 0
    for some in grouped(decisions, lambda one: one.ask.name).values():
        if labels := Counter(one.label for one in some if one.hard):
            ((answer, count),) = labels.most_common(1)
            answers.append(answer)
            right, hard = right + count, hard + labels.total()
            always = next(one.keys[0] for one in some if one.hard and one.label == answer)
            wanted = Counter(key for one in some if one.hard for key in one.keys[0])
            f1s += [2 * times * (key in always) / (times + labels.total()) for key, times in wanted.items()]
        if levels := [_gold_level(one) for one in some if one.ask.type == "score"]:
            middle = median(levels)
            distances += [abs(level - middle) for level in levels]
    return {
        "constant_answer": answers[0] if len(answers) == 1 else None,
        "constant_accuracy": right / hard if hard else None,
        "constant_macro_f1": fmean(f1s) if f1s else None,
        "constant_score_mae": fmean(distances) if distances else None,
    }


def metrics_by_option(hard: Sequence[Decision]) -> dict[str, dict[str, Any]]:
    """For one question, in the order of its options."""
    pairs = [one.keys for one in hard]
    labels, answers = (Counter(chain(*side)) for side in zip(*pairs, strict=True))
    right = Counter(key for wanted, given in pairs for key in wanted if key in given)
    found = {
        key: {"labels": labels[key], "answers": answers[key]} | _rates(right[key], answers[key], labels[key])
        for key in dict.fromkeys(key for one in hard for key, _ in one.ask.options)
    }
    by_tag: dict[str, list[Decision]] = {}
    for one in hard:
        for key in one.thresholds:
            by_tag.setdefault(key, []).append(one)
    for key, tagged in by_tag.items():
        best = best_threshold(
            [one.answer.probabilities[key] for one in tagged], [one.gold[key] for one in tagged]
        )
        found[key] |= {"threshold": tagged[0].thresholds[key], "best_threshold": best}
    return found


def interval(outcomes: Sequence[float], parents: Sequence[str]) -> tuple[float, float]:
    """Wilson's 95% interval for a share, with the count divided by Kish's design effect for parents."""
    share, families = fmean(outcomes), numbered(parents)
    residuals = np.bincount(families, np.array(outcomes) - share)
    worth = len(residuals)  # when nothing varies, nothing shows that a family is more than one case
    if 0 < share < 1 and worth > 1:
        spread = max(float(residuals @ residuals), SMALLEST)
        worth = round(min(len(outcomes), share * (1 - share) * len(outcomes) ** 2 / spread))
    right = round(share * worth)
    reach = Z * math.sqrt(right * (worth - right) / worth + Z**2 / 4)
    low, high = ((right + Z**2 / 2 + side) / (worth + Z**2) for side in (-reach, reach))
    return min(max(low, 0.0), share), max(min(high, 1.0), share)


def macro_f1(hard: Sequence[Decision]) -> float | None:
    """Over the options that are ever gold or answered. Each question's options are classes of their own."""
    pairs = [(one.ask.name, *one.keys) for one in hard]
    named = Counter((name, key) for name, wanted, given in pairs for key in wanted + given)
    right = Counter((name, key) for name, wanted, given in pairs for key in wanted if key in given)
    return fmean(2 * right[option] / count for option, count in named.items()) if named else None


def _chance(answer: Answer) -> float:
    """The probability of the answer. Tags are taken to be independent."""
    if answer.type != "tags":
        return max(answer.probabilities.values())
    given = answer.tags
    return math.prod(found if key in given else 1 - found for key, found in answer.probabilities.items())


def reliability(hard: Sequence[Decision]) -> list[dict[str, Any]]:
    """The bins of the top probability that hold any decision."""
    tops = [(_chance(one.answer), one.correct) for one in hard]
    return [
        {
            "low": index / BINS,
            "high": (index + 1) / BINS,
            "count": len(pairs),
            "probability": fmean(top for top, _ in pairs),
            "accuracy": fmean(correct for _, correct in pairs),
        }
        for index, pairs in sorted(grouped(tops, lambda pair: min(int(pair[0] * BINS), BINS - 1)).items())
    ]


def ece(hard: Sequence[Decision]) -> float:
    gaps = (one["count"] * abs(one["accuracy"] - one["probability"]) for one in reliability(hard))
    return float(sum(gaps) / len(hard))


def risk_coverage(hard: Sequence[Decision]) -> list[dict[str, float]]:
    """The share accepted and the share of those that is wrong, as the threshold on confidence falls."""
    confidences = [one.answer.confidence for one in hard]
    values, accepted, wrong = from_the_top(confidences, [not one.correct for one in hard])
    shown = np.unique(np.linspace(0, len(values) - 1, CURVE_POINTS).round().astype(int))
    return [
        {
            "confidence": values[i].item(),
            "coverage": accepted[i].item() / len(hard),
            "risk": float(wrong[i] / accepted[i]),
        }
        for i in shown
    ]


def confusion(hard: Sequence[Decision]) -> list[dict[str, Any]]:
    pairs = Counter((one.label, one.answer.best) for one in hard)
    return [{"gold": gold, "answer": answer, "count": count} for (gold, answer), count in pairs.most_common()]


def span_metrics(extractions: Sequence[Extraction]) -> dict[str, Any]:
    """A span is right only if its label, start and end all are."""
    return _span_scores(*_totals(map(span_counts, extractions)))


def span_metrics_by_type(extractions: Sequence[Extraction]) -> dict[str, dict[str, Any]]:
    right, found, gold = Counter[str](), Counter[str](), Counter[str]()
    for one in extractions:
        for counter, spans in ((right, one.gold & one.found), (found, one.found), (gold, one.gold)):
            counter.update(span.label for span in spans)
    return {label: _span_scores(right[label], found[label], gold[label]) for label in sorted(gold | found)}


def span_counts(extraction: Extraction) -> tuple[int, int, int]:
    return len(extraction.gold & extraction.found), len(extraction.found), len(extraction.gold)


def _span_scores(right: int, found: int, gold: int) -> dict[str, Any]:
    rates = {f"span_{name}": rate for name, rate in _rates(right, found, gold).items()}
    return {"gold_spans": gold, "found_spans": found, **rates}


def _totals(counts: Iterable[tuple[int, int, int]]) -> list[int]:
    return [sum(column) for column in zip((0, 0, 0), *counts, strict=True)]


def _rates(right: int, found: int, gold: int) -> dict[str, Any]:
    return {
        "precision": right / found if found else None,
        "recall": right / gold if gold else None,
        "f1": 2 * right / (found + gold) if found + gold else None,
    }


def grouped(items: Iterable[T], key: Callable[[T], Any]) -> dict[Any, list[T]]:
    groups: dict[Any, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def numbered(names: Iterable[object]) -> list[int]:
    numbers: dict[object, int] = {}
    return [numbers.setdefault(name, len(numbers)) for name in names]
