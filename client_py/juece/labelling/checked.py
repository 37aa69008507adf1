"""People's labels, found by their text."""

import hashlib
import json
import re
from collections.abc import Sequence
from typing import Any

from juece.errors import InvalidArgumentError
from juece.evaluation.records import read_records
from juece.requests import Ask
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
        votes: dict[tuple[str, Ask], list[dict[str, float]]] = {}
        for record in read_records(table, self._task):
            for ask, gold in record.gold.items():
                if ask not in asks:
                    raise table.refuse(f"question {quote(ask.name)} is not the task's")
                votes.setdefault((_plain(record.state), ask), []).append(gold)
        if not votes:
            raise table.refuse("no row has a label")
        for (text, ask), given in votes.items():
            shares = {key: sum(gold.get(key, 0.0) for gold in given) / len(given) for key, _ in ask.options}
            self._labels.setdefault(text, {})[ask.name] = Answer(ask.type, shares)
        if split := {text for (text, _), given in votes.items() if given.count(given[0]) < len(given)}:
            table.report(f"repeated texts whose labels differ, and count as votes: {len(split):,}")

    def digest(self) -> str | None:
        labels = [
            (text, {name: answer.probabilities for name, answer in answers.items()})
            for text, answers in sorted(self._labels.items())
        ]
        return hashlib.sha256(dump(labels).encode()).hexdigest() if labels else None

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
