"""Spare the model: teach a student its answers, certify the student, and let it answer what it is sure of.

Every step follows from the texts and the model's answers. So a run that is started again takes the same
steps, draws the same sample, and finds the answers that it needs stored.
"""

import math
import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from juece.labelling.agreement import Array, Plan, cut, plan
from juece.labelling.columns import Columns
from juece.labelling.state import State
from juece.labelling.student import Lesson, Student, agrees
from juece.progress import progress
from juece.requests import Ask
from juece.results import Answer

FIRST = 250  # random texts in the first lesson, and as many again to calibrate the student by
GROWTH = 0.05, 0.5  # a later lesson adds between these shares of what has been asked
POOL = 50_000  # texts from which lessons are chosen
MAX_TEXTS, MAX_CHARACTERS = 20_000, 4_000_000  # of all lessons; they bound a fit's time and memory
PAGE = 256


class Sparing:
    """A text is known by its place in a shuffled order. Only numbers are held for each, and no text."""

    _student: Student

    def __init__(
        self, state: State, asks: Sequence[Ask], columns: Columns, ask: Callable[[Any], None]
    ) -> None:
        """`ask` gets the model's answers to some texts into the state, by their numbers there."""
        self._state, self._asks, self._columns, self._ask = state, asks, columns, ask
        self._numbers, self._counts = np.fromiter(state.shuffled(), (np.int64, 2)).T
        self._asked = np.zeros(len(self._numbers), bool)

    def run(self, agreement: float, level: float) -> int:
        """Store the student's answers with their certificate, and say how many there are."""
        able = self._teach(agreement, level)
        taught = int(self._asked.sum())
        taken = self._certify(agreement, level) if able else np.empty(0, int)
        sampled, empty = int(self._asked.sum()) - taught, self._columns.failed(None)
        self._state.put(student={"taught": taught, "sampled": sampled, "taken": len(taken)})
        cells = (self._columns.overruled(empty, answers, "student") for answers in self._guesses(taken))
        self._state.store(zip(self._numbers[taken], cells, strict=True))
        return len(taken)

    def _teach(self, agreement: float, level: float) -> bool:
        """After a random start, lessons are texts that the model would have to answer anyway."""
        if len(self._asked) <= 2 * FIRST:
            return False
        gauge = [lesson for lesson in self._model(np.arange(FIRST)) if lesson[1]]
        lessons: list[Lesson] = []
        places, room = np.arange(FIRST, 2 * FIRST), MAX_CHARACTERS
        while len(places := places[: MAX_TEXTS - len(lessons)]) and room > 0:
            for text, answers in self._model(places):
                if answers and room > 0:
                    lessons.append((text, answers))
                    room -= len(text)
            if not lessons:
                return False
            self._student = Student(self._asks, lessons, gauge)
            line, risks, planned = self._line_up(POOL, agreement, level)
            unsure = np.setdiff1d(np.flatnonzero(~self._asked[:POOL]), line[: planned.reach])
            # A better student would take some of these, so only the riskier half is drawn from.
            hardest = np.sort(unsure[np.argsort(-risks[unsure], kind="stable")[: len(unsure) // 2]])
            fewest, most = (math.ceil(share * self._asked.sum()) for share in GROWTH)
            if len(hardest) < fewest:
                break
            places = hardest[:most]
        return True

    def _certify(self, agreement: float, level: float) -> Array:
        """The places that the student takes. It learns nothing more, so the sample is fresh."""

        def differs(some: Array) -> Array:
            pairs = zip(self._model(line[some]), self._guesses(line[some]), strict=True)
            return np.array([not agrees(own, given) for (_, given), own in pairs])

        line, _, planned = self._line_up(len(self._asked), agreement, level)
        if not planned.reach:
            return line[:0]
        seed = zlib.crc32(self._state.get("input").encode())
        end = cut(self._counts[line], planned.sample, planned.budget, level, seed, differs)
        return line[:end][~self._asked[line[:end]]]

    def _line_up(self, among: int, agreement: float, level: float) -> tuple[Array, Array, Plan]:
        """Of the first texts, the unasked ones that the student is sure of, by its expected mistakes."""
        counts, places = self._counts[:among], np.flatnonzero(~self._asked[:among])
        risks, sure = counts.astype(float), np.zeros(len(counts), bool)
        with progress("Trying the student", "texts", total=len(places)) as bar:
            for page, texts in self._pages(places):
                risk, sure[page] = self._student.risks(texts)
                risks[page] *= risk
                bar.update(len(page))
        line = np.flatnonzero(sure)[np.argsort(risks[sure], kind="stable")]
        budget = int(counts.sum() * (1 - agreement) + 1e-9)
        return line, risks, plan(counts[line], risks[line], budget, level)

    def _model(self, places: Array) -> Iterator[Lesson]:
        """Each text with the model's answers, of which there are none if it failed on the text."""
        self._ask(self._numbers[places])
        self._asked[places] = True
        stored = self._state.read(self._numbers[places])
        return ((text, self._columns.bests(cells)) for text, cells in stored)

    def _guesses(self, places: Array) -> Iterator[dict[str, Answer]]:
        return (answers for _, texts in self._pages(places) for answers in self._student.answers(texts))

    def _pages(self, places: Array) -> Iterator[tuple[Array, list[str]]]:
        for start in range(0, len(places), PAGE):
            page = places[start : start + PAGE]
            yield page, [text for text, _ in self._state.read(self._numbers[page])]
