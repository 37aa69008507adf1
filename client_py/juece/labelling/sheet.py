"""The sheet that people fill in. `juece.evaluation.records` reads it again."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from juece.evaluation.origin import AS_JSON, CHOSEN_FOR, SUGGESTED
from juece.evaluation.records import identity_columns
from juece.labelling.review import Candidate
from juece.questions import NO_TAGS
from juece.requests import NO, YES, Ask
from juece.states import pick, text_columns
from juece.tables import Batch, Row, Table, Writer, writer_for
from juece.tables.form import Field, Form
from juece.task_file import Task
from juece.values import NULL, JsonText, quote


def write_sheet(path: Path, table: Table, task: Task, purpose: str, chosen: Sequence[Candidate]) -> None:
    """Of the input, only the text and what identifies a row are copied, so no other column gives a hint."""
    asks, texts = task.asks, text_columns(table)
    about = identity_columns(table)
    copied = list(dict.fromkeys([*about.values(), *texts]))
    hinted = [f"{ask.name}{SUGGESTED}" for ask in asks] if chosen[0].answers else []
    added = [*(ask.name for ask in asks), *hinted, CHOSEN_FOR]
    if twice := [name for name in added if name in copied or added.count(name) > 1]:
        raise table.refuse(f"the sheet would have two columns called {quote(twice[0])}; rename one")
    numbered = "id" not in about and "id" not in added
    rows = [Row(one.row.number, {"id": one.row.number} if numbered else {}) for one in chosen]
    for row, one in zip(rows, chosen, strict=True):
        row.cells.update((name, pick(one.row.cells, name)) for name in copied)
    sheet, by_number = Batch(table.path, table.layout, rows), {one.row.number: one for one in chosen}
    sheet.from_excel = True  # so that Excel reads a CSV as UTF-8

    def cells(row: Row) -> list[Any]:
        one = by_number[row.number]
        hints = [_entries(ask).get(key, key) for ask, key in zip(asks, one.answers, strict=False)]
        holds_json = isinstance(one.text, JsonText) and len(texts) == 1
        return [*[None] * len(asks), *hints, purpose + AS_JSON if holds_json else purpose]

    types: dict[str, type] = dict.fromkeys(added, str)
    if path.suffix.lower() == ".xlsx":
        writer: Writer = Form(sheet, types, texts, {ask.name: _field(ask) for ask in asks})
    else:
        writer = writer_for(path)(sheet, types)
    for count, row in enumerate(rows, 1):
        writer.check(count, row)
    writer.write(path, cells)


def _entries(ask: Ask) -> dict[str, str]:
    """What the drop-down list shows for each option."""
    if ask.type == "noul":
        return {"true": "yes", "false": "no"}
    entries = {key: f"{key}: {about}" if ask.type == "score" else key for key, about in ask.options}
    return entries | ({NO_TAGS: NO_TAGS} if ask.type == "tags" else {})


def _field(ask: Ask) -> Field:
    meanings = {key: "" if about in (YES, NO, NULL) else about for key, about in ask.options}
    options = {entry: meanings.get(key, "") for key, entry in _entries(ask).items()}
    if ask.type == "tags":
        return Field(f"Type several with commas between them. {ask.instructions}", options, several=True)
    return Field(ask.instructions, options)
