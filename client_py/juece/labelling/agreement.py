"""How many rows a student may take, so that at most a budget of them differ from the model's answers.

The student is fixed, and its rows are lined up from the surest, before a sample of them is drawn. It takes
the rows in front of the sample's (k + 1)th mistake. That overspends the budget only if the sample holds at
most k of the line's first budget + k + 1 mistakes, a hypergeometric chance by which k is chosen. So one exact
test covers every place at which the line could be cut, and nothing rests on the student's own probabilities.
"""

from bisect import bisect
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy.stats import hypergeom

Array: TypeAlias = NDArray[Any]

FEWEST = 50  # rows in a sample


class Plan(NamedTuple):
    budget: int  # rows that may differ
    sample: int  # rows to draw
    reach: int  # texts that the student is expected to take


def allowed(rows: int, sample: int, budget: int, level: float) -> int:
    """The most mistakes that the sample may show among the rows taken, or -1 if even none proves nothing."""
    if rows - sample <= budget:
        return sample

    def risk(seen: int) -> float:
        return float(hypergeom.cdf(seen, rows, budget + seen + 1, sample))

    return bisect(range(sample + 1), 1 - level, key=risk) - 1


def plan(counts: Array, risks: Array, budget: int, level: float) -> Plan:
    """The sample that should spare the model most, from each text's rows and expected mistakes."""
    rows, expected = int(counts.sum()), risks.cumsum()
    best, most = Plan(budget, 0, 0), 0.0
    if rows <= FEWEST:
        return best
    for sample in np.geomspace(FEWEST, max(rows // 2, FEWEST), 20).astype(int).tolist():
        seen = allowed(rows, sample, budget, level) + 1
        # A standard deviation less, since bad luck with the sample costs more than good luck gains.
        reach = int(expected.searchsorted((seen - seen**0.5) * rows / sample))
        if (spared := reach * (1 - sample / len(counts))) > most:
            best, most = Plan(budget, sample, reach), spared
    return best


def cut(
    counts: Array, sample: int, budget: int, level: float, seed: int, differs: Callable[[Array], Array]
) -> int:
    """How many texts of the line the student may take. `differs` asks the model about some places."""
    rows = int(counts.sum())
    drawn = np.random.default_rng(seed).choice(rows, sample, replace=False)
    places, times = np.unique(counts.cumsum().searchsorted(drawn, "right"), return_counts=True)
    if (most := allowed(rows, sample, budget, level)) < 0:
        return 0
    too_many = places[(differs(places) * times).cumsum() > most]
    return int(too_many[0]) if len(too_many) else len(counts)
