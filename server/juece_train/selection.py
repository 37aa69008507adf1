"""What the held-out records can and cannot show, and so which step is kept as the best."""

import math
from collections import Counter
from collections.abc import Container, Iterable, Sequence

from juece.evaluation.records import Record
from juece_train.run import Validation

MIN_RECORDS = 20  # for a score to be shown, and for one step to be preferred to another
CLEAR = 2.0  # standard errors


class Selection:
    def __init__(self, held_out: Iterable[Record], skipped: Container[str] = ()) -> None:
        """A record counts once, however many questions or spans it has."""
        self._counts, self._sources, self.records = Counter[str](), set[str](), 0
        for record in held_out:
            if record.id in skipped:
                continue
            self.records += 1
            self._sources.add(record.source)
            self._counts[f"{record.source} accuracy"] += bool(record.gold)
            self._counts[f"{record.source} span F1"] += bool(record.types)

    def best(self, validations: Sequence[Validation]) -> Validation:
        """The latest step that the top score does not clearly beat, or the base if that step is no better.

        So it never goes back to an earlier step, whose weights are gone.
        """
        steps = [one for one in reversed(validations) if one.step]
        top = max(steps, key=lambda one: one.score)
        step = next(one for one in steps if not self.beats(top, one))
        base = validations[0]
        if base.step or self.records < MIN_RECORDS:  # a run of version 0.1 did not score its base
            return step
        # The loss only breaks a tie: it also rises when a better model is too sure, which calibration mends.
        return max(base, step, key=lambda one: (one.score, -one.loss))

    def beats(self, one: Validation, other: Validation) -> bool:
        """By Agresti and Caffo's test for two shares, summed over the scores."""
        lead = variance = 0.0
        for name in one.scores.keys() & other.scores.keys():
            count = self._counts[name]
            for sign, validation in ((1, one), (-1, other)):
                share = (validation.scores[name] * count + 1) / (count + 2)
                lead, variance = lead + sign * share, variance + share * (1 - share) / (count + 2)
        return self.records >= MIN_RECORDS and lead > CLEAR * math.sqrt(variance)

    def shown(self, validation: Validation) -> list[str]:
        """The names of the scores that rest on enough records."""
        return [name for name in validation.scores if self._counts[name] >= MIN_RECORDS]

    def describe(self, validation: Validation) -> str:
        if self.records < MIN_RECORDS:
            return f"too few records to score ({self.records})"
        shown = self.shown(validation)
        only = f"{min(self._sources)} " if len(self._sources) == 1 else ""  # a lone source needs no name
        parts = [
            f"{name.removeprefix(only)} {validation.scores[name]:.1%} of {self._counts[name]:,}"
            for name in shown
        ]
        if hidden := len(validation.scores) - len(shown):
            parts.append(f"scores with too few records: {hidden}")
        return ", ".join([f"loss {validation.loss:.3f}", *parts])

    def verdict(self, validations: Sequence[Validation], kept: Validation) -> str:
        base, last = validations[0], validations[-1]
        if self.records < MIN_RECORDS:
            return f"The last step is kept, untested: that takes {MIN_RECORDS} records for selection."
        if not kept.step:
            if self.beats(base, last):
                return "Training made the model worse, so the base is kept. Try a lower `learning_rate`."
            return (
                f"The {self.records:,} held-out records show no gain over the base, so the base is kept. "
                "The trained model is in the folder last: score both on more rows, with juece eval."
            )
        if all(kept.score >= one.score for one in validations):
            said = f"Step {kept.step:,} scored best"
        elif kept.step == last.step:
            said = "The last step is kept, as no earlier one is clearly better"
        else:
            said = f"Step {kept.step:,} is kept, as the later ones are clearly worse than an earlier one"
        if base.step:
            return f"{said}."
        if self.beats(kept, base):
            return f"{said}. It clearly beats the base."
        return f"{said}. Its lead over the base is not clear on {self.records:,} held-out records."
