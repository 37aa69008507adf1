"""What every format's reader and writer look like."""

import codecs
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from juece.errors import InvalidArgumentError
from juece.values import quote

TEXT_NAMES = ("state", "text")
MAX_COLUMNS = 16_384  # as in Excel


@dataclass(frozen=True)
class Layout:
    """What a file does not say about itself. All of it is found out where that is safe."""

    text: tuple[str, ...] = ()  # the columns that the model reads; they also mark the header and the sheet
    encoding: str | None = None
    sheet: str | None = None
    header_row: int | None = None  # from 1

    def __post_init__(self) -> None:
        try:
            "".encode(self.encoding or "utf-8")
        except (LookupError, ValueError):
            raise InvalidArgumentError(
                f"`encoding`: there is no text encoding {quote(self.encoding)}"
            ) from None
        object.__setattr__(self, "encoding", self.encoding and codecs.lookup(self.encoding).name)


class Row(NamedTuple):
    number: int  # its line, or its row in a sheet or a Parquet file, from 1
    cells: dict[str, Any]  # a column may be absent; all cells of a CSV file are strings
    error: str | None = None  # why the row is malformed; never holds the row's text
    raw: str | None = None  # a line of JSON as it was written, or the part of a bad row that fits no column


class Table(ABC):
    """Opening a table checks the whole file. Each iteration then reads it again, and skips blank rows."""

    columns: list[str]
    encoding: str | None = None  # of a text file
    from_excel = False  # as far as the file tells

    def __init__(self, path: Path, layout: Layout) -> None:
        self.path, self.layout = path, layout

    @abstractmethod
    def __iter__(self) -> Iterator[Row]: ...

    def refuse(self, cause: str) -> InvalidArgumentError:
        return InvalidArgumentError(f"{self.path}: {cause}")


class Writer(ABC):
    """Writes a table again with columns added, each of type str, bool, int, float or list."""

    def __init__(self, table: Table, added: dict[str, type], *, verbatim: bool = False) -> None:
        self.table, self.added, self.verbatim = table, added, verbatim
        self.guarded = 0  # cells that got an apostrophe so that a spreadsheet does not run them

    def check(self, count: int, row: Row) -> None:  # noqa: B027 (most formats hold anything)
        """Refuse the table if its `count`th row would not fit the format."""

    @abstractmethod
    def write(self, path: Path, answer: Callable[[Row], list[Any]]) -> None:
        """`answer` gives a row's added cells. Scratch files go beside `path`."""


def text_columns(table: Table) -> list[str]:
    """The columns that the model reads: those named, or the one called state or text, or the only one."""
    columns, named = table.columns, table.layout.text
    listed = ", ".join(map(quote, columns[:50])) + (", ..." if len(columns) > 50 else "")
    if not named:
        found = matching(columns, TEXT_NAMES) or columns
        if len(found) != 1:
            raise table.refuse(f"name the column to read with `text`; the columns are {listed}")
        return found
    chosen = []
    for name in named:
        found = [name] if name in columns else matching(columns, [name])
        if len(found) != 1:
            raise table.refuse(f"there is no column {quote(name)}; the columns are {listed}")
        chosen += found
    return chosen


def matching(columns: Sequence[str], names: Sequence[str]) -> list[str]:
    wanted = {name.strip().casefold() for name in names}
    return [column for column in columns if column.strip().casefold() in wanted]
