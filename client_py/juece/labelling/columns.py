"""The columns that are added, and how a result fills them."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from typing import Any

from juece.errors import InvalidArgumentError
from juece.requests import Ask
from juece.results import Answer, TournamentResult
from juece.routing import Policy
from juece.states import column, text_columns
from juece.tables import Table
from juece.task_file import Task, note_undeclared_subject
from juece.values import quote

DIGITS = 6
_KINDS = {"choice": str, "noul": bool, "score": float}


def columns_read(table: Table, task: Task) -> list[str]:
    """The columns for `Task.text`."""
    texts = text_columns(table)
    if task.types and len(texts) > 1:
        raise InvalidArgumentError("types are extracted from one text, so give `text` once")
    note_undeclared_subject(table, task)
    return [column(table, task.subject), *texts] if task.subject else texts


def _level_type(ask: Ask) -> type:
    return int if all(float(key).is_integer() for key, _ in ask.options) else float


class Columns:
    def __init__(self, task: Task, policies: Mapping[str, Policy], prefix: str) -> None:
        self._asks, self._extracts, self._policies = task.asks, bool(task.types), policies
        columns = [column for ask in self._asks for column in self._columns_of(ask)]
        columns += [("entities", list, True)] * self._extracts + [("error", str, False)]
        self._names = [prefix + name for name, _, _ in columns]
        self.types = {prefix + name: kind for name, kind, _ in columns}
        self.counted = {place: self._names[place] for place, column in enumerate(columns) if column[2]}

    def _columns_of(self, ask: Ask) -> Iterator[tuple[str, type, bool]]:
        """Each column's name and type, and whether the summary counts its values."""
        yield ask.name, _KINDS[ask.type], ask.type != "score"
        if ask.type == "score":
            yield f"{ask.name}_level", _level_type(ask), True
        yield f"{ask.name}_confidence", float, False
        yield from ((f"{ask.name}_p_{key}", float, False) for key, _ in ask.options)
        if ask.name in self._policies:
            yield f"{ask.name}_route", str, True
            yield f"{ask.name}_rule", str, False

    def check(self, table: Table) -> None:
        for name, count in Counter(self._names).items():
            if count > 1:
                raise InvalidArgumentError(f"two answer columns would be {quote(name)}; rename a question")
            if name in table.columns:
                raise table.refuse(
                    f"the column {quote(name)} exists, and an answer would need that name. "
                    "Set the answers apart with `prefix`, such as `prefix=model_`"
                )

    def answered(self, result: Any) -> list[Any]:
        cells: list[Any] = []
        for ask in self._asks:
            played = isinstance(result, TournamentResult)
            answer = Answer("choice", result.ranking) if played else result.answers[ask.name]
            if ask.type == "score":
                cells += round(answer.score, DIGITS), _level_type(ask)(answer.best)
            else:
                cells.append(answer.best if ask.type == "choice" else answer.best == "true")
            cells.append(round(answer.confidence, DIGITS))
            cells += [round(answer.probabilities[key], DIGITS) for key, _ in ask.options]
            if ask.name in self._policies:
                outcome = self._policies[ask.name](result)
                cells += outcome.route, outcome.rule
        if self._extracts:
            cells.append([asdict(span) | {"score": round(span.score, DIGITS)} for span in result.entities])
        return [*cells, None]

    def failed(self, message: str) -> list[Any]:
        cells: list[Any] = []
        for ask in self._asks:
            cells += [None for _ in self._columns_of(ask)]
            if ask.name in self._policies:
                cells[-2:] = "review", "error"
        return [*cells, *[None] * self._extracts, message]
