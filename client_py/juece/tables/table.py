"""What every format's reader and writer look like."""

import codecs
import logging
import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from juece.errors import InvalidArgumentError
from juece.values import quote

TEXT_NAMES = ("state", "text")
MAX_COLUMNS = 16_384  # as in Excel

log = logging.getLogger("juece.tables")  # warns of what a reader leaves out or takes for granted


@dataclass(frozen=True)
class Layout:
    """What a file does not say about itself. Where it leaves two readings, reading stops and asks."""

    text: tuple[str, ...] = ()  # the columns that the model reads; they also mark the header and the sheet
    encoding: str | None = None
    sheet: str | None = None
    header_row: int | None = None  # from 1
    no_header: bool = False
    separator: str | None = None  # one character, "tab" or "none"

    def __post_init__(self) -> None:
        try:
            "".encode(name := self.encoding or "utf-8")
        except (LookupError, ValueError):
            raise InvalidArgumentError(f"`encoding`: there is no text encoding {quote(name)}") from None
        object.__setattr__(self, "encoding", self.encoding and codecs.lookup(name).name)
        if self.no_header and self.header_row:
            raise InvalidArgumentError("give either `header_row` or `no_header`")
        if self.separator and not re.fullmatch(r'tab|none|[^"\r\n]', self.separator):
            raise InvalidArgumentError("`separator` must be one character, tab or none")


class Source(NamedTuple):
    path: Path  # for messages
    suffix: str
    files: list[Path]
    spool: Any = None  # the copy of standard input


class Row(NamedTuple):
    number: int  # its line, or its place in a sheet, an array or a Parquet file, from 1
    cells: dict[str, Any]  # a column may be absent; all cells of a CSV file are strings
    error: str | None = None  # why the row is malformed; never holds the row's text
    raw: str | None = None  # JSON as it was written, or the part of a bad row that fits no column


class Table(ABC):
    """Opening a table checks the whole file. Each iteration then reads it again, and skips blank rows."""

    columns: list[str]
    from_excel = False  # as far as the file tells
    advice = ""  # for one who finds the columns wrong

    def __init__(self, source: Source, layout: Layout) -> None:
        self.source, self.path, self.layout = source, source.path, layout

    @abstractmethod
    def __iter__(self) -> Iterator[Row]: ...

    def set_columns(self, names: list[str]) -> None:
        for name, times in Counter(names).items():
            if times > 1:
                raise self.refuse(f"{times} columns are called {quote(name)}{self.advice}")
        self.columns = names

    def refuse(self, cause: str) -> InvalidArgumentError:
        return InvalidArgumentError(f"{self.path}: {cause}")

    def report(self, note: str) -> None:
        log.warning("%s: %s", self.path, note)


class Batch(Table):
    """Rows that are in no file."""

    def __init__(self, name: Path, layout: Layout, rows: list[Row]) -> None:
        super().__init__(Source(name, "", []), layout)
        self._rows, self.columns = rows, list({key: None for row in rows for key in row.cells})

    def __iter__(self) -> Iterator[Row]:
        return iter(self._rows)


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


def suffix_of(path: Path) -> str:
    """The format's, beneath that of a text file's compression."""
    return Path(re.sub(r"(\.(?:[ct]sv|txt|jsonl?|ndjson))\.(gz|zst)$", r"\1", path.name.lower())).suffix


def matching(columns: Sequence[str], names: Sequence[str]) -> list[str]:
    wanted = {name.strip().casefold() for name in names}
    return [column for column in columns if column.strip().casefold() in wanted]
