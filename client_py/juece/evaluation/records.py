"""Labelled rows, from records in JSON Lines or from any table. docs/formats.md has the forms."""

import random
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from juece import values
from juece.errors import InvalidArgumentError
from juece.evaluation.faults import Faults
from juece.evaluation.gold import Counting, Span, as_distribution, as_spans, from_cell
from juece.evaluation.origin import GoldColumns, Marks
from juece.questions import Question
from juece.requests import Ask, Described, as_asks, as_state, as_types
from juece.states import column, pick, state_in, text_columns
from juece.tables import Layout, Row, Table, read_table
from juece.tables.cells import as_text, is_blank
from juece.tables.table import TEXT_NAMES, matching
from juece.task_file import Task, note_undeclared_subject, relation
from juece.values import quote

_SOURCE = ("source_family", "source_id", "source")
_PARENT = ("parent", "parent_id", "group_key", "original_id")


@dataclass(frozen=True, slots=True)
class Record:
    """A row, with only the questions and types that it has labels for. It may have none."""

    id: str
    source: str
    parent: str  # records with one parent are not independent
    state: str  # as the model reads it
    gold: Mapping[Ask, dict[str, float]]  # each question's label, as a distribution without its zeros
    text: str = ""  # to extract from
    types: Described = ()
    type_keys: tuple[str, ...] = ()  # what the file calls each type
    spans: tuple[Span, ...] = ()  # labelled with the types' names
    unchecked: tuple[str, ...] = ()  # the questions whose label may be a model's answer, so is no evidence
    picked: tuple[str, ...] = ()  # those for which the labelled rows are no random sample, so cannot certify
    audited: bool = False  # it is a row of an audit

    @property
    def labelled(self) -> bool:
        return bool(self.gold or self.types)


def read_records(
    rows: Any,
    task: Task | None = None,
    layout: Layout | None = None,
    gold_columns: Mapping[str, str] | None = None,
) -> Iterator[Record]:
    """Read a file or a DataFrame. One InvalidArgumentError, at the end, names all the bad rows and causes."""
    reader = _Reader(read_table(rows, layout), task or Task(), gold_columns or {})
    faults = Faults()
    for row in reader.table:
        causes: list[str] = []
        try:
            record = reader.record(row, causes)
        except InvalidArgumentError as error:
            causes.append(error.message.removeprefix(f"{reader.table.path}: "))
        for cause in causes:
            faults.add(row.number, cause)
        if not faults:
            yield record
    if faults:
        raise reader.table.refuse(str(faults))
    reader.finish()


def identity_columns(table: Table) -> dict[str, str]:
    """The columns that say which row this is and what it belongs to, by their meaning."""
    return {
        name: found[0] for name in ("id", "source", *_PARENT) if (found := matching(table.columns, [name]))
    }


def gold_columns(given: Sequence[str], task: Task) -> dict[str, str]:
    """Read entries of the form QUESTION=COLUMN. A task with one question needs only the column."""
    if len(task.questions) != 1 and not all("=" in entry for entry in given):
        raise InvalidArgumentError("unless the task has one question, give `gold` as QUESTION=COLUMN")
    return dict(entry.split("=", 1) if "=" in entry else [*task.questions, entry] for entry in given)


def only_labelled(
    rows: Iterable[Record], left_out: Callable[[int], object] = lambda _: None
) -> Iterator[Record]:
    """The rows that have a label. At the end, `left_out` hears how many had none, if any."""
    counts = {True: 0, False: 0}
    for record in rows:
        counts[record.labelled] += 1
        if record.labelled:
            yield record
    if not counts[True]:
        raise InvalidArgumentError("no row has a label")
    if counts[False]:
        left_out(counts[False])


def one_parent_each(records: Iterable[Record]) -> Iterator[Record]:
    """A row that is in two audits, as when two people fill in the same sheet, is still only one draw."""
    parents: dict[tuple[str, str], str] = {}
    for record in records:
        if record.audited:
            record = replace(record, parent=parents.setdefault((record.id, record.state), record.parent))
        yield record


def require_checked(records: Iterable[Record]) -> None:
    if unchecked := next((name for record in records for name in record.unchecked), None):
        raise InvalidArgumentError(
            f"the labels of question {quote(unchecked)} are in the column that juece label wrote, where an "
            "answer that nobody checked would count as right. Check a random sample of the rows, write their "
            "labels in a new column that is blank for the rest, and name it as `gold=QUESTION=COLUMN`"
        )


def stratified_sample(records: Sequence[Record], size: int, seed: int = 0) -> list[Record]:
    """Each source and label keeps its share. Every record has the same chance, so no metric needs weights."""
    if size >= len(records):
        return list(records)
    generator = random.Random(seed)
    strata = [
        (
            record.source,
            [max(gold, key=gold.__getitem__) for gold in record.gold.values()],
            generator.random(),
        )
        for record in records
    ]
    ordered, start = sorted(range(len(records)), key=strata.__getitem__), generator.randrange(len(records))
    chosen = (ordered[(start + step * len(records)) // size] for step in range(size))
    return [records[index] for index in sorted(chosen)]


class _Reader:
    def __init__(self, table: Table, task: Task, gold_columns: Mapping[str, str]) -> None:
        self.table, self._task, self._asks = table, task, task.asks
        self._labels, self._marks = GoldColumns(table, gold_columns), Marks(table.columns, [*task.questions])
        self._about = identity_columns(table)
        self._has_text = not table.layout.text and bool(set(TEXT_NAMES) & set(table.columns))
        self._subject = task.subject and column(table, task.subject)
        self._name = Path(re.sub(r"(?i)\.(gz|zst)$", "", table.path.name)).stem
        self._countings: dict[str | None, Counting] = defaultdict(Counting)  # rows' own questions share None
        self._blank = self._skipped = 0  # an audit's rows with no label, and those above the last with one
        note_undeclared_subject(table, task)
        for name in gold_columns:
            if name not in task.questions:
                raise InvalidArgumentError(f"`gold` names {quote(name)}, which is not a question of the task")

    def record(self, row: Row, causes: list[str]) -> Record:
        """Each bad label is added to `causes`. Any other fault is raised."""
        record = self._content(row, causes)
        if audited := self._marks.is_audit(row.cells):
            if record.labelled:
                self._skipped = self._blank
            else:
                self._blank += 1
        picked = tuple(self._task.questions if self._marks.is_picked(row.cells) else self._labels.picked)
        unchecked = tuple(ask.name for ask in record.gold if ask.name in self._labels.unchecked)
        if audited or picked or unchecked:
            return replace(record, audited=audited, picked=picked, unchecked=unchecked)
        return record

    def finish(self) -> None:
        """Check what only all the rows together show."""
        for counting in self._countings.values():
            counting.check(self.table)
        if self._skipped:
            self.table.report(
                f"rows of the audit with no label, above others that have one: {self._skipped:,}. If they "
                "were skipped for being hard, every score on the rest is too good"
            )

    def _content(self, row: Row, causes: list[str]) -> Record:
        if row.error:
            raise InvalidArgumentError(row.error)
        cells = row.cells
        asks = as_asks(cells["questions"]) if isinstance(cells.get("questions"), Mapping) else self._asks
        types = cells["types"] if isinstance(cells.get("types"), Mapping | list) else self._task.types
        if not (asks or types):
            raise InvalidArgumentError("the row has no questions or types of its own; give them with `task`")
        gold = self._gold(cells, asks, causes)
        marked = next((key for key in ("gold", "entities") if types and _holds_spans(cells.get(key))), None)
        if not (gold or marked):
            return Record(*self._identity(row), "", {})
        state = state_in(cells, self._state_columns(cells, bool(types)))
        if self._marks.holds_json(cells) and isinstance(state, str):
            state = values.parse(state, "the text")
        if not marked:
            return Record(*self._identity(row), as_state(state), gold)
        text = values.text(cells["text"] if self._has_text and cells.get("text") else state, "the text")
        # A record with types of its own is its own task, and so declares its own subject.
        subject = None if types is self._task.types else cells.get("subject")
        keyed = _keyed_types(types, pick(cells, self._subject) if self._subject else subject)
        if marked == "entities" and "error" in self.table.columns:
            raise InvalidArgumentError(
                "'entities' looks like the answers of juece label. If they are checked, call the column gold"
            )
        spans = as_spans(cells[marked], text, {key: name for key, (name, _) in keyed.items()})
        return Record(*self._identity(row), as_state(state), gold, text, (*keyed.values(),), (*keyed,), spans)

    def _identity(self, row: Row) -> tuple[str, str, str]:
        """Its id, source and parent."""
        meta = row.cells.get("_meta")  # as in CJ-Dataset
        known = {name: row.cells.get(column) for name, column in self._about.items()}

        def first(*keys: str) -> str:
            given = (place.get(key) for place in (known, meta) if isinstance(place, Mapping) for key in keys)
            return next((as_text(value).strip() for value in given if not is_blank(value)), "")

        own, source = first("id"), first(*_SOURCE) or self._name
        alone = f"{source}:{own}" if own else f"{self.table.path}:{row.number}"
        return own or str(row.number), source, first(*_PARENT) or alone

    def _state_columns(self, cells: Mapping[str, Any], extracts: bool) -> list[str]:
        """A record may have a state beside a text to extract from. Any other row must have only one."""
        if self._has_text:
            present = [key for key in TEXT_NAMES if key in self.table.columns]
            filled = [key for key in present if not is_blank(cells.get(key))] or present
            if len(filled) == 1 or extracts:
                return filled[:1]
        return self._text_columns

    @cached_property
    def _text_columns(self) -> list[str]:
        labels = {"gold", *self._labels.found.values()}
        others = [column for column in self.table.columns if column not in labels]
        if self._marks.columns:  # a sheet of `juece review` has nothing else but the text
            others = [name for name in others if name not in (*self._marks.columns, *self._about.values())]
        alone = len(others) == 1 and others[0] not in self._about.values() and not self.table.layout.text
        chosen = others if alone else text_columns(self.table)
        if both := labels.intersection(chosen):
            raise InvalidArgumentError(f"{quote(min(both))} holds labels, so the model must not read it")
        return chosen

    def _gold(
        self, cells: Mapping[str, Any], asks: tuple[Ask, ...], causes: list[str]
    ) -> dict[Ask, dict[str, float]]:
        given: Any = cells.get("gold")
        if together := bool(asks and isinstance(given, Mapping) and not self._labels.named):
            labels = {ask: given.get(ask.name) for ask in asks}
            if given and not any(ask.name in given for ask in asks):
                raise InvalidArgumentError(
                    f"gold has {quote(list(given))}, but none is the name of a question"
                )
        elif "gold" in self.table.columns and not self._labels.named and _labels_no_question(given, asks):
            return {}
        else:
            labels = {ask: pick(cells, self._labels.of(ask.name, len(asks) == 1)) for ask in asks}
        gold = {}
        own = isinstance(cells.get("questions"), Mapping)
        questions = cells["questions"] if own else self._task.questions
        for ask, label in labels.items():
            try:
                if not is_blank(label):
                    gold[ask] = as_distribution(label if together else from_cell(label, ask), ask)
                    if ask.type == "score" and _is_list(questions[ask.name]):
                        self._countings[None if own else ask.name].add(label, ask)
            except InvalidArgumentError as error:
                causes.append(error.message)
        return gold


def _is_list(score: Question) -> bool:
    """Whether a score leaves its levels' values unsaid."""
    criteria = score["criteria"] if isinstance(score, Mapping) else score.criteria
    return not isinstance(criteria, Mapping)


def _labels_no_question(gold: Any, asks: Sequence[Ask]) -> bool:
    """A list is of spans, unless it can be the tags of the only question."""
    if isinstance(gold, list) and [ask.type for ask in asks] == ["tags"]:
        return any(isinstance(one, Mapping) for one in gold)
    return isinstance(gold, list | None)


def _holds_spans(cell: Any) -> bool:
    return isinstance(cell, list) or (isinstance(cell, str) and cell.lstrip().startswith("["))


def _keyed_types(types: Any, subject: Any) -> dict[str, tuple[str, str]]:
    """Each type's name and description, by the label that gold spans use."""
    if isinstance(types, list) and all(isinstance(entry, Mapping) for entry in types):
        return {
            values.text(entry.get("key"), "a type's key"): pair
            for entry in types
            for pair in as_types({values.text(entry.get("name"), "a type's name"): entry.get("description")})
        }
    return {
        name: (name if is_blank(subject) else relation(as_text(subject), name), description)
        for name, description in as_types(types)
    }
