"""Putting one state's questions to the model."""

import math
from collections.abc import Sequence

from juece.requests import Ask, Described
from juece_server.model.family import Family
from juece_server.model.reads import Task


class Asker:
    def __init__(self, family: Family, state: str, scope: str, temperature: float | None = None) -> None:
        self.family, self.decision = family, family.decision(state, scope)
        self.learnt = state in family.learnt
        self._temperature = temperature or family.config.temperature

    def ask(self, ask: Ask, groups: Sequence[Described], recurs: bool = True) -> Task[list[dict[str, float]]]:
        """Ask the question once for each group of options, and return each group's probabilities.

        The groups recur if they are the same whatever the state.
        """
        asking = self.decision.logits(ask, groups, recurs)
        if len(groups) == 1 and len(groups[0]) == 1:
            next(asking, None)  # its limits hold, though nothing need be computed
            return [{groups[0][0][0]: 1.0}]
        outputs = yield from asking
        return [self._softmax(options, logits) for options, logits in zip(groups, outputs, strict=True)]

    def each(self, ask: Ask) -> Task[list[float]]:
        """Each tag's own probability, from a family that knows tags."""
        (odds,) = yield from self.decision.logits(ask, [ask.options], True)
        return [(1 + math.tanh(one / self._temperature / 2)) / 2 for one in odds]

    def _softmax(self, options: Described, logits: list[float]) -> dict[str, float]:
        highest = max(logits)
        weights = [math.exp((logit - highest) / self._temperature) for logit in logits]
        total = sum(weights)
        return {key: weight / total for (key, _), weight in zip(options, weights, strict=True)}
