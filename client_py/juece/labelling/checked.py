"""People's labels, found by their text."""

import hashlib
import json
import re
from collections.abc import Sequence
from typing import Any

from juece.errors import InvalidArgumentError
from juece.evaluation.records import read_records
from juece.results import Answer
from juece.tables import Layout, read_table
from juece.tables.cells import as_text, dump
from juece.task_file import Task
from juece.values import JsonText, quote

_SPACE = re.compile(r"[\s\x00-\x1f]+")


class Checked:
    def __init__(self, sheets: Sequence[Any], task: Task, layout: Layout) -> None:
        """A later sheet corrects an earlier one."""
        self._task, self._count = task, len(task.questions)
        self._labels: dict[str, dict[str, Answer]] = {}
        if sheets and not task.questions:
            raise InvalidArgumentError("`checked` is for questions, and the task has none")
        for sheet in sheets:
            self._read(sheet, layout)
        self._unused = set(self._labels)

    def _read(self, sheet: Any, layout: Layout) -> None:
        table, asks = read_table(sheet, Layout(layout.text)), self._task.asks
        given: dict[tuple[str, str], str] = {}  # where this sheet labels each text and question
        for record in read_records(table, self._task):
            key = _plain(record.state)
            for ask, gold in record.gold.items():
                if ask not in asks:
                    raise table.refuse(f"question {quote(ask.name)} is not the task's")
                labels = self._labels.setdefault(key, {})
                answer = Answer(ask.type, {option: gold.get(option, 0.0) for option, _ in ask.options})
                if (first := given.get((key, ask.name))) and labels[ask.name] != answer:
                    raise table.refuse(
                        f"the rows {quote(first)} and {quote(record.id)} have one text, but different labels "
                        f"for question {quote(ask.name)}"
                    )
                labels[ask.name], given[key, ask.name] = answer, record.id
        if not given:
            raise table.refuse("no row has a label")

    def digest(self) -> str | None:
        return (
            hashlib.sha256(dump(sorted(map(repr, self._labels.items()))).encode()).hexdigest()
            if self._labels
            else None
        )

    @property
    def unused(self) -> int:
        return len(self._unused)

    def use(self, text: str) -> dict[str, Answer]:
        """The labels of one of `Task.text`'s results, by question."""
        if not self._labels:
            return {}
        self._unused.discard(key := self._key(text))
        return self._labels.get(key, {})

    def settles(self, text: str) -> bool:
        """Whether people have left the model nothing to say about it."""
        return not self._task.types and len(self.use(text)) == self._count

    def _key(self, text: str) -> str:
        return _plain(json.loads(text)[1] if self._task.subject else text)


def _plain(state: str) -> str:
    """Without what a spreadsheet may change: spaces, line breaks, a number's type and a formula's guard."""
    parts = json.loads(state) if isinstance(state, JsonText) else None
    cells = map(as_text, parts.values()) if isinstance(parts, dict) else [state]
    return "\n".join(_SPACE.sub(" ", cell).strip().lstrip("' ") for cell in cells)
