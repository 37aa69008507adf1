"""Choose the rows that people should label: a random sample to measure by, or the best ones to learn from."""

import heapq
import math
import random
import zlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from juece.evaluation.origin import Marks
from juece.labelling.checked import Checked
from juece.labelling.columns import columns_read
from juece.learning.head import matrix, vocabulary
from juece.progress import progress
from juece.requests import Ask
from juece.tables import Row, Table
from juece.tables.cells import as_text
from juece.task_file import Task

CANDIDATES = 4  # unsure texts that are considered for each one that is chosen
AT_RANDOM = 1 / 3  # of the rows for training
BLOCK = 2000  # candidates that are compared with each other
COMPARED = 1000  # characters of each


class Candidate(NamedTuple):
    doubt: float  # 1 where the two likeliest options are level, and 0 where one is certain
    luck: float  # decides ties
    text: str
    answers: tuple[str, ...]  # the model's, for each question
    row: Any


class Rows:
    """The rows of a labelled table that have a text, and that nobody has checked."""

    def __init__(self, table: Table, task: Task, checked: Sequence[Any] = (), seed: int = 0) -> None:
        self._table, self._task, self._asks, self._seed = table, task, task.asks, seed
        self._sources, self._checked = columns_read(table, task), Checked(checked, task, table.layout)
        first = f"{self._asks[0].name}_p_{self._asks[0].options[0][0]}"
        # Of several runs' answers, the last.
        prefixes = [name.removesuffix(first) for name in table.columns if name.endswith(first)]
        self._prefix = prefixes[-1] if prefixes else None

    def _unchecked(self) -> Iterator[tuple[Row, str]]:
        by = [f"{self._prefix}{ask.name}_by" for ask in self._asks]
        for row in progress("Reading", "rows", iterable=self._table):
            text = self._task.text(row, self._sources)
            by_people = all(row.cells.get(name) == "person" for name in by)
            if isinstance(text, str) and not by_people and len(self._checked.use(text)) < len(by):
                yield row, text

    def sample(self, count: int) -> list[Candidate]:
        """Every row has the same chance. They come in random order, so the first half is a sample too."""
        return heapq.nlargest(count, self._drawn())

    def _drawn(self) -> Iterator[Candidate]:
        marks, luck = Marks(self._table.columns, list(self._task.questions)), random.Random(self._seed)
        for row, text in self._unchecked():
            if marks.is_picked(row.cells):
                raise self._table.refuse(
                    f"row {row.number:,} was chosen for training, so a sample of these rows says nothing of "
                    "the others. Draw the audit from all the rows"
                )
            yield Candidate(0, luck.random(), text, (), row)

    def instructive(self, count: int) -> list[Candidate]:
        if self._prefix is None:
            self._table.report(
                "there are no answers of juece label to this task, so the rows are only varied"
            )
        return instructive(self._judged(), count)

    def _judged(self) -> Iterator[Candidate]:
        luck = random.Random(f"training {self._seed}")  # not an audit's, which would draw the same rows
        for row, text in self._unchecked():
            if self._prefix is None:
                yield Candidate(1, luck.random(), text, (), row)
            elif all(judged := [self._judge(row, ask) for ask in self._asks]):
                doubts, answers = zip(*filter(None, judged), strict=True)
                yield Candidate(max(doubts), luck.random(), text, answers, row)

    def _judge(self, row: Row, ask: Ask) -> tuple[float, str] | None:
        """The model's doubt and its answer, or None if it failed on the row."""
        endings = ["confidence"] if ask.type == "tags" else [f"p_{key}" for key, _ in ask.options]
        names = [f"{self._prefix}{ask.name}_{ending}" for ending in endings]
        cells = [as_text(row.cells.get(name)).strip().replace(",", ".") for name in names]
        if not any(cells) and names[0] in self._table.columns:
            return None
        try:
            shares = list(map(float, cells))
        except ValueError:
            raise self._table.refuse(
                f"row {row.number:,} lacks a probability for some option of the task. Is it the task "
                "that the rows were labelled with?"
            ) from None
        if ask.type == "tags":
            return 1 - shares[0], as_text(row.cells.get(f"{self._prefix}{ask.name}"))
        first, second = heapq.nlargest(2, [*shares, 0])
        return 1 - (first - second), ask.options[shares.index(first)][0]


def instructive(rows: Iterable[Candidate], count: int) -> list[Candidate]:
    """Texts that the model is unsure of, and that are unlike each other in wording and in answer.

    Some are drawn at random, or a new model would see nothing of the answers that this one is sure of.
    """
    unsure, drawn = _Top(CANDIDATES * count), _Top(int(AT_RANDOM * count))
    for row in rows:
        unsure.add((row.doubt, row.luck), row)
        drawn.add((row.luck,), row)
    chosen = drawn.rows()
    others, count = [row for row in unsure.rows() if row.text not in drawn.texts], count - len(chosen)
    blocks = math.ceil(len(others) / BLOCK)
    for start in range(blocks):
        chosen += _varied(others[start::blocks], len(range(start, count, blocks)))
    return sorted(chosen, key=lambda row: zlib.crc32(row.text.encode()))  # so that any part is a mix


class _Top:
    """The highest ranked rows so far, each with another text."""

    def __init__(self, size: int) -> None:
        self._size, self._heap, self.texts = size, list[tuple[Any, Candidate]](), set[str]()

    def add(self, rank: tuple[float, ...], row: Candidate) -> None:
        if row.text not in self.texts:
            self.texts.add(row.text)
            heapq.heappush(self._heap, (rank, row))
            if len(self._heap) > self._size:
                self.texts.remove(heapq.heappop(self._heap)[1].text)

    def rows(self) -> list[Candidate]:
        return [row for _, row in sorted(self._heap, reverse=True)]


def _varied(rows: list[Candidate], count: int) -> Iterator[Candidate]:
    texts = [row.text[:COMPARED] for row in rows]
    features = matrix(texts, *vocabulary(texts))
    alike = (features @ features.T).toarray()
    kinds = np.unique([repr(row.answers) for row in rows], return_inverse=True)[1]
    doubt, nearest, taken = np.array([row.doubt for row in rows]), np.zeros(len(rows)), np.zeros(len(rows))
    for _ in range(min(count, len(rows))):
        best = int(np.argmax(np.where(doubt < 0, -1, doubt * (1 - nearest) / np.sqrt(1 + taken))))
        yield rows[best]
        doubt[best], nearest = -1, np.maximum(nearest, alike[best])
        taken += kinds == kinds[best]
