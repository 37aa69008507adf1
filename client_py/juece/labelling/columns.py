"""The columns that are added, and how a result fills them."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from typing import Any, NamedTuple

from juece.errors import InvalidArgumentError
from juece.requests import Ask, level_key
from juece.results import Answer, TournamentResult
from juece.routing import Band
from juece.routing.certified import Certified
from juece.routing.policies import OnQuestion
from juece.states import column, text_columns
from juece.tables import Table
from juece.tables.cells import as_text
from juece.task_file import Task, note_undeclared_subject
from juece.values import quote

DIGITS = 6
WINDOWS = "read_in_windows"
_KINDS = {"choice": str, "noul": bool, "score": float, "tags": str}


def columns_read(table: Table, task: Task) -> list[str]:
    """The columns for `Task.text`."""
    texts = text_columns(table)
    if task.types and len(texts) > 1:
        raise InvalidArgumentError("types are extracted from one text, so give `text` once")
    note_undeclared_subject(table, task)
    return [column(table, task.subject), *texts] if task.subject else texts


def _level_type(ask: Ask) -> type:
    return int if all(float(key).is_integer() for key, _ in ask.options) else float


def windows(result: Any) -> int:
    """In how many parts the model read the text, or 0 if it read it whole."""
    if isinstance(result, TournamentResult):
        return result.answer.windows
    return max((answer.windows for answer in getattr(result, "answers", {}).values()), default=0)


class _Column(NamedTuple):
    name: str
    kind: type
    counted: bool = False  # whether the summary counts its values


class Columns:
    def __init__(self, task: Task, policies: Mapping[str, OnQuestion], prefix: str, by: bool = False) -> None:
        """`by` adds a column that says who answered."""
        self._asks, self._extracts, self._policies, self._by = task.asks, bool(task.types), policies, by
        columns: list[_Column] = []
        self._places = {}
        for ask in self._asks:
            start = len(columns)
            columns += self._columns_of(ask)
            self._places[ask.name] = slice(start, len(columns))
        if self._extracts:
            columns.append(_Column("entities", list, counted=True))
        columns.append(_Column("error", str))
        self._names = [prefix + one.name for one in columns]
        self.types = {prefix + one.name: one.kind for one in columns}
        self._counted = {place: prefix + one.name for place, one in enumerate(columns) if one.counted}
        self._tags = {self._places[ask.name].start for ask in self._asks if ask.type == "tags"}
        self.windows = prefix + WINDOWS  # follows the others, where it has anything to say

    def _columns_of(self, ask: Ask) -> Iterator[_Column]:
        yield _Column(ask.name, _KINDS[ask.type], counted=ask.type != "score")
        if ask.type == "score":
            yield _Column(f"{ask.name}_level", _level_type(ask), counted=True)
        yield _Column(f"{ask.name}_confidence", float)
        yield from (_Column(f"{ask.name}_p_{key}", float) for key, _ in ask.options)
        if self._by:
            yield _Column(f"{ask.name}_by", str, counted=True)
        if ask.name in self._policies:
            yield _Column(f"{ask.name}_route", str, counted=True)
            yield _Column(f"{ask.name}_rule", str)

    def check(self, table: Table) -> None:
        for name, count in Counter([*self._names, self.windows]).items():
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
            cells += self._cells(ask, answer, "model")
            if ask.name in self._policies:
                outcome = self._policies[ask.name](result)
                cells += outcome.route, outcome.rule
        if self._extracts:
            cells.append([asdict(span) | {"score": round(span.score, DIGITS)} for span in result.entities])
        return [*cells, None]

    def failed(self, message: str | None) -> list[Any]:
        cells: list[Any] = []
        for ask in self._asks:
            cells += [None for _ in self._columns_of(ask)]
            if ask.name in self._policies:
                cells[-2:] = "review", "error"
        return [*cells, None, message] if self._extracts else [*cells, message]

    def overruled(self, cells: list[Any], answers: Mapping[str, Answer], by: str) -> list[Any]:
        """The cells, with the student's or a person's answers to some questions."""
        cells = list(cells)
        for ask in self._asks:
            if answer := answers.get(ask.name):
                cells[self._places[ask.name]] = [*self._cells(ask, answer, by), *self._route(ask, answer, by)]
        return cells

    def labels(self, cells: list[Any]) -> Iterator[tuple[str, list[str], bool]]:
        """What a summary counts in each column, and whether those are the labels of spans."""
        for place, name in self._counted.items():
            if isinstance(cell := cells[place], list):
                yield name, [span["label"] for span in cell], True
            elif cell is not None:
                yield name, cell.split(", ") if place in self._tags else [as_text(cell)], False

    def bests(self, cells: list[Any]) -> list[str]:
        """Each question's `Answer.best`, or nothing for the cells of a failure."""
        return [
            str(level_key(own[1])) if ask.type == "score" else as_text(own[0])
            for ask in self._asks
            if (own := cells[self._places[ask.name]])[0] is not None
        ]

    def _cells(self, ask: Ask, answer: Answer, by: str) -> list[Any]:
        cells: list[Any]
        if ask.type == "score":
            cells = [round(answer.score, DIGITS), _level_type(ask)(answer.best)]
        else:
            cells = [answer.best == "true" if ask.type == "noul" else answer.best]
        cells.append(round(answer.confidence, DIGITS))
        cells += [round(answer.probabilities[key], DIGITS) for key, _ in ask.options]
        return [*cells, by] if self._by else cells

    def _route(self, ask: Ask, answer: Answer, by: str) -> tuple[str, ...]:
        policy = self._policies.get(ask.name)
        if policy is None:
            return ()
        if by == "person" and not isinstance(policy, Band):  # which judges the answer, not how sure it is
            if answer.confidence < 1 - 1e-9:
                return "review", f"{ask.name}: people's labels differ"
            return "accept", f"{ask.name}: checked by a person"
        if isinstance(policy, Certified):
            return "review", f"{ask.name}: the threshold is not certified for the student"
        route, rule = policy.judge(answer)
        return route, f"{ask.name}: {rule}"
