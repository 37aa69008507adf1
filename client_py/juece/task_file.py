"""A task file: the questions or types that all rows share, in JSON or YAML."""

import json
from collections import deque
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import yaml

from juece.api import Api
from juece.errors import InvalidArgumentError
from juece.questions import Item, Question, Types
from juece.requests import Ask, as_asks, as_count, as_threshold, as_types
from juece.results import StreamItem
from juece.states import state_in
from juece.tables import Row, Table
from juece.tables.cells import as_text, dump
from juece.tables.text import find_encoding, naming_faults
from juece.typed_yaml import parse_yaml
from juece.values import JsonText, mapping, text, unique


@dataclass(frozen=True)
class Task:
    questions: Mapping[str, Question] = field(default_factory=dict)
    types: Types | None = None
    threshold: float = 0.0  # the least score of an extracted span
    orders: int = 1
    tournament: Mapping[str, Any] | None = None  # the arguments, if the one question is to be played
    subject: str | None = None  # for relations: the column that says whom each row's types are about

    @property
    def asks(self) -> tuple[Ask, ...]:
        return as_asks(self.questions)

    @property
    def probe(self) -> str:
        """A text that any sound task and server can answer."""
        return dump(["OK", "OK"]) if self.subject else "OK"

    def text(self, row: Row, columns: Sequence[str]) -> str | InvalidArgumentError:
        """What the model reads of a row, or why there is nothing. A relation's is a pair, subject first."""
        if row.error:
            return InvalidArgumentError(row.error)
        try:
            state = state_in(row.cells, columns[bool(self.subject) :])
            if self.types and isinstance(state, dict | list):
                return InvalidArgumentError("types are extracted from a text, but this cell holds JSON")
            if self.subject:
                return dump([as_text(state_in(row.cells, columns[:1])), as_text(state)])
        except InvalidArgumentError as error:
            return error
        # Some models are shown JSON in their own way.
        return as_text(state) if self.types or isinstance(state, str) else JsonText(as_text(state))

    def stream(self, api: Api, texts: Iterable[str]) -> Generator[StreamItem[Any], None, None]:
        """The outcome for each of `text`'s results, in order."""
        return self._relations(api, texts) if self.subject else self._stream(api, texts)

    def _relations(self, api: Api, pairs: Iterable[str]) -> Generator[StreamItem[Any], None, None]:
        types, subjects = as_types(self.types or ()), deque[str]()

        def items() -> Iterator[Item]:
            for subject, state in map(json.loads, pairs):
                subjects.append(subject)
                yield Item("", state, types={relation(subject, name): about for name, about in types})

        with closing(self._stream(api, items())) as outcomes:
            for item in outcomes:
                prefix = relation(subjects.popleft(), "")
                if item.result is not None:
                    spans = [replace(span, label=span.label[len(prefix) :]) for span in item.result.entities]
                    item = replace(item, result=replace(item.result, entities=spans))
                yield item

    def _stream(self, api: Api, items: Iterable[Any]) -> Generator[StreamItem[Any], None, None]:
        if self.tournament is not None:
            (question,) = self.questions.values()
            return api.tournament_stream(items, question, **self.tournament)
        if not self.questions:
            return api.extract_stream(items, self.types, threshold=self.threshold)
        return api.decide_stream(
            items, self.questions, types=self.types, threshold=self.threshold, orders=self.orders
        )


def relation(subject: str, name: str) -> str:
    """A type's name as it is asked of a subject, in the form that the models were trained on."""
    return f"{subject}的{name}"


def note_undeclared_subject(table: Table, task: Task) -> None:
    if task.types and not task.subject and table.source.files and "subject" in table.columns:
        table.report("'subject' is an ordinary column. For relations, add \"subject: subject\" to the task")


def load_task(path: str | Path) -> Task:
    """Read and check a task. An InvalidArgumentError names the file and the cause."""
    path = Path(path)
    with naming_faults(path, encoding := find_encoding(path, path)):
        document = path.read_bytes().decode(encoding)
    try:
        if path.suffix.lower() in (".yaml", ".yml"):
            return as_task(parse_yaml(document))
        return as_task(json.loads(document, object_pairs_hook=unique))
    except json.JSONDecodeError as error:
        raise InvalidArgumentError(f"{path} is not valid JSON: {error}") from None
    except yaml.YAMLError as error:
        raise InvalidArgumentError(f"{path} is not valid YAML: {error}") from None
    except RecursionError:
        raise InvalidArgumentError(f"{path} is nested too deeply") from None
    except (InvalidArgumentError, ValueError) as error:
        raise InvalidArgumentError(f"{path}: {error}") from None


def as_task(document: object) -> Task:
    keys = ("questions", "types", "subject", "threshold", "orders", "tournament")
    fields = mapping(document, "the task", keys)
    questions = mapping(fields.get("questions") or {}, "questions")
    rules = fields.get("tournament")
    if rules is not None:
        given = mapping(rules, "tournament", ("group_size", "keep", "seed"))
        rules = {name: as_count(value, f"tournament: {name}") for name, value in given.items()}
    threshold = fields.get("threshold", 0.0)
    task = Task(
        questions,
        dict(as_types(fields.get("types") or ())) or None,
        as_threshold(float(threshold) if isinstance(threshold, str) else threshold),
        as_count(fields.get("orders", 1), "orders"),
        rules,
        None if fields.get("subject") is None else text(fields["subject"], "subject"),
    )
    kinds = [ask.type for ask in task.asks]
    if not (kinds or task.types):
        raise InvalidArgumentError("the task has neither questions nor types")
    if task.subject and not task.types:
        raise InvalidArgumentError("the task has a subject, but no types to ask of it")
    if rules is not None and (kinds != ["choice"] or task.types or task.orders != 1):
        raise InvalidArgumentError("a tournament takes one choice question, and no types or orders")
    return task
