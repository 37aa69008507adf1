import json
import math
from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import binomtest
from sklearn import metrics as reference

from juece import InvalidArgumentError
from juece.evaluation import render
from juece.evaluation.compare import compare
from juece.evaluation.gold import Span
from juece.evaluation.metrics import decision_metrics, interval, risk_coverage
from juece.evaluation.report import report
from juece.evaluation.runs import Extraction, Run
from tests.evaluation.cases import decision, run_of


def extraction(id, gold, found):
    spans = {"gold": frozenset(Span(*s) for s in gold), "found": frozenset(Span(*s) for s in found)}
    return Extraction(id=id, source="s", parent=id, text="abcdef", **spans)


def test_hard_labels_agree_with_scikit_learn():
    generator = np.random.default_rng(0)
    probabilities = generator.dirichlet([0.5] * 4, 300)
    gold, best = np.array([generator.choice(4, p=p) for p in probabilities]), probabilities.argmax(1)
    found = decision_metrics(
        [decision(p, g, id) for id, (p, g) in enumerate(zip(probabilities, gold, strict=True))]
    )
    top = probabilities.max(1)
    gaps = np.histogram(top, 15, (0, 1), weights=(gold == best) - top)[0]
    expected = {
        "accuracy": reference.accuracy_score(gold, best),
        "macro_f1": reference.f1_score(gold, best, average="macro"),
        "nll": reference.log_loss(gold, probabilities),
        "brier": reference.brier_score_loss(gold, probabilities),
        "ece": abs(gaps).sum() / 300,
    }
    assert {name: found[name] for name in expected} == pytest.approx(expected)


def test_soft_labels_count_in_all_but_accuracy_f1_and_ece():
    found = decision_metrics([decision([0.2, 0.3, 0.5], {"0": 0.5, "1": 0.5}, kind="score")])
    assert (found["soft"], found["accuracy"], found["macro_f1"], found["ece"]) == (1, None, None, None)
    assert [found["nll"], found["brier"], found["score_mae"]] == pytest.approx(
        [-math.log(0.06) / 2, 0.38, 0.8]
    )


def test_the_interval_is_wilsons_and_copies_do_not_narrow_it():
    outcomes, parents = [1] * 81 + [0] * 182, list(map(str, range(263)))
    assert interval(outcomes, parents) == pytest.approx((0.2553, 0.3662), abs=1e-4)
    assert interval(outcomes * 5, parents * 5) == pytest.approx(interval(outcomes, parents))
    assert interval([1] * 50, ["a", "b"] * 25) == interval([1, 1], ["a", "b"])


@pytest.mark.parametrize(("right", "rows"), [(0, 1), (1, 1), (0, 40), (1, 2), (7, 40), (40, 40), (999, 1000)])
def test_the_interval_agrees_with_scipy(right, rows):
    found = interval([1] * right + [0] * (rows - right), list(map(str, range(rows))))
    assert found == pytest.approx(tuple(binomtest(right, rows).proportion_ci(method="wilson")))


def test_macro_f1_counts_options_that_are_only_answered_and_each_question_apart():
    rows = [decision([1, 0, 0], 0), decision([0, 1, 0], 0), decision([1, 0], 0, name="r")]
    expected = reference.f1_score(["q0", "q0", "r0"], ["q0", "q1", "r0"], average="macro")
    assert decision_metrics(rows)["macro_f1"] == pytest.approx(expected)


def test_tied_confidences_are_accepted_together():
    curve = risk_coverage([decision([1, 0], 0), decision([0.75, 0.25], 0), decision([0.75, 0.25], 1)])
    assert [tuple(point.values()) for point in curve] == [(1, 1 / 3, 0), (0.5, 1, 1 / 3)]


def test_spans_must_match_exactly():
    gold, found = [("a", 0, 2), ("b", 3, 4), ("b", 5, 6)], [("a", 0, 2), ("a", 3, 4)]
    scored = report(run_of(extractions=[extraction("0", gold, found), extraction("1", [], [])]))
    assert [scored["overall"][f"span_{name}"] for name in ("precision", "recall", "f1")] == [
        1 / 2,
        1 / 3,
        0.4,
    ]
    assert [scored["by_type"][label]["span_f1"] for label in "ab"] == [2 / 3, 0]


def test_a_report_groups_and_counts_failures_and_is_strict_json():
    failed = replace(decision([1, 0], 0, 2), probabilities=None, error="too long")
    rows = [
        decision([1, 0], 1, 0, source="x"),
        decision([1, 0], 0, 1, name="r", reordered=("0", "1")),
        failed,
    ]
    scored = json.loads(json.dumps(report(run_of(rows)), allow_nan=False))
    assert {name: one["accuracy"] for name, one in scored["by_question"].items()} == {"q": 0, "r": 1}
    assert {name: one["failed"] for name, one in scored["by_source"].items()} == {"x": 0, "s": 1}
    assert scored["overall"]["flip_rate"] == 0.5
    assert [one["id"] for one in scored["details"]["q"]["mistakes"]] == ["0"]


def test_a_comparison_pairs_rows_and_resamples_parents():
    def runs(copies):
        def rows(right):
            return [
                decision([0.8, 0.2] if id % 10 in right else [0.2, 0.8], 0, f"{id}.{copy}", parent=str(id))
                for id in range(100)
                for copy in range(copies)
            ]

        return run_of(rows({1, 2, 3, 4, 5})[::-1]), run_of(
            [*rows({0, 1, 2, 3}), decision([1, 0], 0, "extra")]
        )

    found = compare(*runs(1))
    assert [found[key] for key in ("paired", "unpaired", "changed", "fixed", "broken")] == [
        100,
        1,
        30,
        20,
        10,
    ]
    change = found["metrics"]["accuracy"]
    assert change["change"] == pytest.approx(0.1)
    assert change["interval"] == pytest.approx(
        0.1 + np.array([-1.96, 1.96]) * math.sqrt(0.29 / 100), abs=0.015
    )
    assert compare(*runs(4))["metrics"]["accuracy"]["interval"] == pytest.approx(change["interval"])


def test_spans_are_compared_and_strangers_are_not():
    gold = [("a", 0, 2), ("a", 3, 4)]
    new, old = (run_of(extractions=[extraction(id, gold, gold[:n]) for id in "01"]) for n in (2, 1))
    assert compare(new, old)["metrics"]["span_f1"]["change"] == pytest.approx(1 / 3)
    with pytest.raises(InvalidArgumentError, match="share no"):
        compare(run_of([decision([1, 0], 0)]), run_of([decision([1, 0], 1)]))


def test_a_saved_run_is_exact_and_a_damaged_one_is_refused(tmp_path):
    run, file = (
        run_of([decision([1 / 3, 2 / 3], 0)], [extraction("0", [("a", 0, 1)], [])]),
        tmp_path / "run.json",
    )
    file.write_text(run.dumps())
    assert Run.load(file) == run
    for old, new in (('"version":1', '"version":2'), ('"gold":{"0"', '"gold":{"7"'), ("]}", "")):
        file.write_text(run.dumps().replace(old, new))
        with pytest.raises(InvalidArgumentError, match="is not a run"):
            Run.load(file)


def test_the_constant_answer_is_scored_beside_the_model():
    rare = [decision([0.2, 0.8] if id < 4 else [0.8, 0.2], int(id == 0), id) for id in range(10)]
    levels = [decision([1, 0, 0], gold, id, "score", "r") for id, gold in enumerate([0, 0, 1, 2, 2, 2])]
    scored = report(run_of([*rare, *levels, decision([1, 0], {"0": 0.4, "1": 0.6})]))
    q, r = scored["by_question"].values()
    assert (q["accuracy"], q["constant_accuracy"], q["constant_answer"]) == (0.7, 0.9, "0")
    assert q["constant_macro_f1"] == pytest.approx(
        reference.f1_score([1] + [0] * 9, [0] * 10, average="macro")
    )
    assert (r["constant_answer"], r["constant_score_mae"]) == ("2", pytest.approx(5 / 6))
    assert (scored["overall"]["constant_accuracy"], scored["overall"]["constant_answer"]) == (12 / 16, None)
    questions, options = render.tables(scored)
    assert f"Scored on {', '.join(scored['by_source'])}." in render.html(scored)
    assert dict(zip(questions.headings, questions.rows[0], strict=True))["Constant"] == "90.0%"
    assert options.rows[1] == ["q", "1", "1", "4", "25.0%", "100.0%", "40.0%"]


@pytest.mark.parametrize("seed", range(3))
def test_each_options_precision_and_recall_are_scikit_learns(seed):
    generator = np.random.default_rng(seed)
    gold, answers = generator.choice([0, 1, 2], 30), generator.choice([0, 1, 3], 30)
    rows = [decision(np.eye(5)[answer], label) for label, answer in zip(gold, answers, strict=True)]
    found = report(run_of(rows))["by_option"]["q"].values()
    expected = reference.precision_recall_fscore_support(gold, answers, labels=range(5), zero_division=np.nan)
    for name, values in zip(("precision", "recall", "f1", "labels"), expected, strict=True):
        np.testing.assert_allclose(np.array([one[name] for one in found], float), values)
