"""Scores on the records that are held out for model selection."""

from collections.abc import Sequence

import torch
from torch import Tensor

from juece_server.model.config import ExtractionConfig
from juece_server.model.span_head import decode
from juece_train.adapted import Readout
from juece_train.losses import span_loss
from juece_train.run import Validation

SHIFTS = (-1.0, -0.5, -1.5, 0.0, -2.0, -2.5)  # margins over "no entity" to try; the first wins a tie


class Tally:
    """Counts by source, in one tensor so that processes can add theirs up."""

    def __init__(self, sources: Sequence[str], extraction: ExtractionConfig | None) -> None:
        self._sources = {source: number for number, source in enumerate(sources)}
        self._configs = (
            [extraction.model_copy(update={"decision_shift": s}) for s in SHIFTS] if extraction else []
        )
        # Loss and examples; then hits and tries, for decisions and for spans under each shift.
        self.counts = torch.zeros(len(sources), 2 + len(SHIFTS), 2)

    def add(self, readout: Readout) -> None:
        if letters := readout.letters:
            outcomes = torch.stack([letters.cross_entropy(), letters.correct()], dim=1).cpu()
            for example, outcome in zip(readout.bundle.examples, outcomes, strict=True):
                self.counts[self._sources[example.source], :2] += torch.stack([outcome, torch.ones(2)], dim=1)
        for source, candidates, marks in readout.spans:
            counts = self.counts[self._sources[source]]
            counts[0] += torch.tensor([float(span_loss(candidates, marks)), 1])
            first, last, utilities = (part.cpu().numpy() for part in candidates)
            for row, config in zip(counts[2:], self._configs, strict=True):
                spans = {span[:3] for span in decode(first, last, utilities, config)}
                row += torch.tensor([2 * len(spans & set(marks.spans)), len(spans) + len(marks.spans)])

    def result(self, counts: Tensor, step: int) -> Validation:
        shares, tried = counts[..., 0] / counts[..., 1].clamp(min=1), counts[..., 1] > 0
        best = int(shares[:, 2:].sum(0).argmax())
        scores = {
            f"{source} {metric}": float(shares[number, column])
            for source, number in self._sources.items()
            for metric, column in (("accuracy", 1), ("span F1", 2 + best))
            if tried[number, column]
        }
        loss = float(shares[tried[:, 0], 0].mean())
        return Validation(step=step, loss=loss, scores=scores, decision_shift=SHIFTS[best])
