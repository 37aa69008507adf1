"""What the model reads of a row, whether that comes from a file, a pipe or a data set in memory."""

from collections.abc import Mapping, Sequence
from typing import Any

from juece.errors import InvalidArgumentError
from juece.tables import Table
from juece.tables.cells import ERROR_VALUES, Unreadable, as_json, is_blank
from juece.tables.table import TEXT_NAMES, matching
from juece.values import Json, quote


def text_columns(table: Table) -> list[str]:
    """The columns that the model reads: those named, or the one called state or text, or the only one."""
    if table.layout.text:
        return [column(table, name) for name in table.layout.text]
    found = matching(table.columns, TEXT_NAMES) or table.columns
    return [_only(table, found, "name the column to read with `text`")]


def column(table: Table, name: str) -> str:
    return _only(table, candidates(table, name), f"there is no column {quote(name)}")


def candidates(table: Table, name: str) -> list[str]:
    """The columns that `name` may mean, or the name itself if it is a nested field."""
    if name in table.columns:
        return [name]
    found = matching(table.columns, [name])
    if found or not any(name.startswith(f"{outer}.") for outer in table.columns):
        return found
    in_memory = not table.source.files  # other batches may have the field
    return [name] if in_memory or any(pick(row.cells, name) is not None for row in table) else []


def pick(cells: Any, name: str) -> Any:
    """A cell, or a field within one, as in data.text or messages.0.content."""
    if isinstance(cells, list):
        cells = {str(place): item for place, item in enumerate(cells)}
    if not isinstance(cells, dict):
        return None
    if name in cells:
        return cells[name]
    outer = next((key for key in cells if name.startswith(f"{key}.")), None)
    return None if outer is None else pick(cells[outer], name[len(outer) + 1 :])


def state_in(cells: Mapping[str, Any], columns: Sequence[str]) -> Json:
    """One cell, or several as an object."""
    only = cells.get(columns[0]) if len(columns) == 1 else None
    if type(only) is str and only.strip() and only not in ERROR_VALUES:  # nearly every row
        return only
    parts = [_readable(pick(cells, name), name) for name in columns]
    if all(map(is_blank, parts)):
        raise InvalidArgumentError(f"there is no text in {' or '.join(map(quote, columns))}")
    return as_json(parts[0] if len(parts) == 1 else dict(zip(columns, parts, strict=True)))


def _only(table: Table, found: list[str], cause: str) -> str:
    if len(found) != 1:
        listed = ", ".join(map(quote, table.columns[:50])) + ", ..." * (len(table.columns) > 50)
        raise table.refuse(f"{cause}; the columns are {listed}{table.advice}")
    return found[0]


def _readable(cell: Any, name: str, nested: bool = False) -> Any:
    if isinstance(cell, str):
        if type(cell) is Unreadable:
            raise InvalidArgumentError(f"{quote(name)} holds {cell.why}")
        if cell in ERROR_VALUES and not nested:  # as a spreadsheet exports it
            raise InvalidArgumentError(f"{quote(name)} holds the error value {cell}")
    elif isinstance(cell, dict | list):
        for item in cell.values() if isinstance(cell, dict) else cell:
            _readable(item, name, nested=True)
    elif isinstance(cell, bytes) and not nested:  # some programs write Parquet's strings as bytes
        try:
            return cell.decode()
        except UnicodeError:
            raise InvalidArgumentError("the text is bytes that are not UTF-8") from None
    return cell
