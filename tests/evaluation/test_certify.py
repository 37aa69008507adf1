from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binom

from juece import InvalidArgumentError
from juece.evaluation.certify import boundary, certify, certify_run, rows_needed
from tests.evaluation.cases import decision, run_of

GRID = np.linspace(0, 1, 201)  # the confidences that a simulated model gives, all as likely
# Each model's chance of being wrong at each confidence. The target is 5%.
MODELS = {
    "just over the target everywhere": np.full_like(GRID, 0.0501),
    "calibrated": 0.4 * (1 - GRID) ** 2,
    "slowly worse": 0.04 + 0.04 * (1 - GRID),
    "wrong when surest": np.where(GRID > 0.98, 0.5, 0.03),
    "a cliff": np.where(GRID > 0.5, 0.0, 1.0),
}


def certified(confidences, correct):
    return certify(confidences, correct, 0.05, 0.95).min_confidence


def uncorrected(confidences, correct, thresholds=GRID, risk=0.05):
    """The lowest threshold that passes the binomial test."""
    accepted = confidences >= thresholds[:, None]
    passing = binom.cdf((accepted & ~correct).sum(1), accepted.sum(1), 0.05) <= risk
    return thresholds[passing][0] if passing.any() else None


def bonferroni(confidences, correct):
    return uncorrected(confidences, correct, GRID[:-1:10], 0.05 / 20)


@cache
def simulate(method, model, rows, trials=2000):
    """The share of samples whose threshold truly misses the target, and the mean true coverage."""
    generator, wrong_at, misses, coverage = np.random.default_rng(0), MODELS[model], 0, 0
    for _ in range(trials):
        drawn = generator.integers(len(GRID), size=rows)
        threshold = method(GRID[drawn], generator.random(rows) >= wrong_at[drawn])
        if threshold is not None:
            misses += wrong_at[threshold <= GRID].mean() > 0.05
            coverage += (threshold <= GRID).mean()
    return misses / trials, coverage / trials


@pytest.mark.parametrize("rows", [300, 2000])
@pytest.mark.parametrize("model", MODELS)
def test_certified_thresholds_miss_no_more_often_than_the_level_allows(model, rows):
    misses, coverage = simulate(certified, model, rows)
    print(f"\n{model}, {rows} rows: missed {misses:.2%}, covered {coverage:.1%}")
    assert misses <= 0.05


def test_the_simulation_catches_a_test_that_ignores_how_many_thresholds_it_tried():
    misses, _ = simulate(uncorrected, "just over the target everywhere", 2000, 300)
    print(f"\nuncorrected: missed {misses:.1%}")
    assert misses > 0.1


@pytest.mark.parametrize("rows", [300, 2000])
def test_it_covers_more_than_bonferronis_correction(rows):
    ours, theirs = (simulate(method, "calibrated", rows)[1] for method in (certified, bonferroni))
    print(f"\n{rows} rows: covered {ours:.1%}, and {theirs:.1%} with Bonferroni's correction")
    assert ours > theirs > 0


@pytest.mark.parametrize(
    ("rows", "max_error", "level"), [(149, 0.02, 0.95), (700, 0.02, 0.95), (2500, 0.2, 0.9)]
)
def test_the_boundary_spends_its_risk_and_no_more(rows, max_error, level):
    """Walk row by row, which the product does not."""
    chances, reached = np.eye(1, rows + 1)[0], 0
    allowed, needed = boundary(rows, max_error, level)
    for seen in range(1, rows + 1):
        chances = chances * (1 - max_error) + np.roll(chances, 1) * max_error
        most = np.minimum(allowed, seen - needed).max()
        reached += chances[: max(most + 1, 0)].sum()
        chances[: max(most + 1, 0)] = 0
    assert 0.9 * (1 - level) < reached <= 1 - level


def test_the_fewest_rows_that_can_certify():
    assert rows_needed(0.02, 0.95) == 149
    found = [certify([0.9] * rows, [True] * rows, 0.02, 0.95).min_confidence for rows in (0, 148, 149, 240)]
    assert found == [None, None, 0, 0]


def test_one_very_confident_mistake_does_not_sink_a_large_sample():
    assert certify(np.linspace(1, 0, 1000), [False] + [True] * 999, 0.02, 0.95).accepted == 1000


@given(
    st.lists(
        st.tuples(st.sampled_from([-1, 0, 0.2, 0.5, np.nextafter(0.5, 1), 1]), st.booleans()), min_size=8
    )
)
def test_the_threshold_accepts_the_rows_that_were_counted(rows):
    found = certify(*zip(*rows, strict=True), 0.5, 0.7)
    accepted = [right for confidence, right in rows if found.accepted and confidence >= found.min_confidence]
    assert (found.accepted, found.wrong) == (len(accepted), accepted.count(False))
    assert not accepted or binom.cdf(found.wrong, found.accepted, 0.5) <= 0.3


def test_rows_of_one_parent_count_once_and_failures_are_not_accepted():
    rows = [decision([0.9, 0.1], 0, id) for id in range(200)]
    (copies,) = certify_run(run_of(rows[:20] * 10), 0.02, 0.95).certificates.values()
    assert (copies.rows, copies.min_confidence) == (20, None)
    rows[0] = replace(rows[0], probabilities=None, error="failed")
    (found,) = certify_run(run_of(rows), 0.02, 0.95).certificates.values()
    assert (found.rows, found.accepted) == (200, 199)


@pytest.mark.parametrize(
    ("run", "named"),
    [
        (run_of([decision([1, 0], 0), decision([1, 0, 0], 0)]), "differs between rows"),
        (run_of([decision([1, 0], 0)], tournament={}), "tournament"),
        (run_of(), "no row has a label"),
    ],
)
def test_what_cannot_be_certified(run, named):
    with pytest.raises(InvalidArgumentError, match=named):
        certify_run(run, 0.02, 0.95)
