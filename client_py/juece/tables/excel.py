"""Excel workbooks."""

import datetime
import math
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

import openpyxl
import xlsxwriter
from openpyxl.styles.numbers import is_datetime
from openpyxl.utils.escape import unescape
from xlsxwriter.exceptions import FileCreateError

from juece.errors import InvalidArgumentError
from juece.tables.cells import as_text, is_blank
from juece.tables.grid import Grid, Line, find_header
from juece.tables.table import MAX_COLUMNS, Layout, Row, Table, Writer
from juece.values import quote

MAX_ROWS, MAX_CELL = 1_048_575, 32_767  # below the header; characters
_DATE_FORMATS = {
    datetime.date: "yyyy-mm-dd",
    datetime.datetime: "yyyy-mm-dd hh:mm:ss",
    datetime.time: "hh:mm:ss",
    datetime.timedelta: "[h]:mm:ss",
}
_ADVICE = "Write CSV, Parquet or JSON Lines instead"

warnings.filterwarnings("ignore", module="openpyxl")  # about styles and extensions, which are not read


class Input(Grid):
    from_excel = True

    def __init__(self, path: Path, layout: Layout) -> None:
        super().__init__(path, layout)
        with self._open() as book:
            names = [sheet.title for sheet in book.worksheets]
            shown = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
            sheets = [book[layout.sheet]] if layout.sheet in names else [] if layout.sheet else shown
            headers = {sheet.title: find_header(self._lines(sheet), layout) for sheet in sheets}
        filled = {name: header for name, header in headers.items() if header}
        likely = [name for name, header in filled.items() if header.names_text] or list(filled)
        if len(likely) > 1 or not sheets:
            raise self.refuse(f"name a sheet with `sheet`; the sheets are {', '.join(map(quote, names))}")
        self._sheet = likely[0] if likely else sheets[0].title
        self.settle(headers[self._sheet])

    def lines(self) -> Iterator[Line]:
        with self._open() as book:
            yield from self._lines(book[self._sheet])

    def _lines(self, sheet: Any) -> Iterator[Line]:
        results, read = self._results(sheet.title), 0
        sheet.reset_dimensions()  # some programs write wrong ones, which would hide rows
        for number, row in enumerate(sheet.iter_rows(), 1):
            if any(cell.data_type == "f" for cell in row):
                computed, read = next(islice(results, number - read - 1, None)), number
                # A formula that was never computed has no result, and is kept as its text.
                row = [
                    own if result.value is None and result.data_type != "str" else result
                    for own, result in zip(row, computed, strict=True)
                ]
            cells = [_value(cell) for cell in row]
            if not all(map(is_blank, cells)):
                yield number, cells

    def _results(self, name: str) -> Iterator[Any]:
        with self._open(data_only=True) as book:
            book[name].reset_dimensions()
            yield from book[name].iter_rows()

    @contextmanager
    def _open(self, data_only: bool = False) -> Iterator[Any]:
        try:
            with closing(openpyxl.load_workbook(self.path, read_only=True, data_only=data_only)) as book:
                yield book
        except InvalidArgumentError:
            raise
        except Exception as error:  # openpyxl passes on whatever zipfile and its XML parser raise
            raise self.refuse(f"this workbook is damaged, encrypted or not .xlsx: {error}") from None


def _value(cell: Any) -> Any:
    value = cell.value
    if cell.data_type == "f":
        return getattr(value, "text", value) if isinstance(value, str) or hasattr(value, "text") else None
    if isinstance(value, str):
        return unescape(value)
    if type(value) is int and re.fullmatch("00+", cell.number_format):  # 7, shown as 007
        return str(value).zfill(len(cell.number_format))
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return value.date() if is_datetime(cell.number_format.lower()) == "date" else value
    return value


def _fits_excels_clock(value: Any) -> bool:
    if isinstance(value, datetime.timedelta):
        return value.days >= 0
    return not getattr(value, "tzinfo", None) and not (
        isinstance(value, datetime.date) and value.year <= 1900
    )


class Output(Writer):
    def __init__(self, table: Table, added: dict[str, type], *, verbatim: bool = False) -> None:
        super().__init__(table, added)
        if (count := len(table.columns) + len(added)) > MAX_COLUMNS:
            raise table.refuse(f"{count:,} columns do not fit an Excel sheet's {MAX_COLUMNS:,}. {_ADVICE}")

    def check(self, count: int, row: Row) -> None:
        if count > MAX_ROWS:
            raise self.table.refuse(f"an Excel sheet holds only {MAX_ROWS:,} rows. {_ADVICE}")
        for value in (*row.cells.values(), row.error and f"{row.error}: {row.raw}"):
            self._fitting(as_text(value), row.number)

    def write(self, path: Path, answer: Callable[[Row], list[Any]]) -> None:
        options = {"constant_memory": True, "tmpdir": path.parent, "use_zip64": True}
        book, columns = xlsxwriter.Workbook(path, options), self.table.columns
        self._sheet = book.add_worksheet()
        self._formats = {kind: book.add_format({"num_format": code}) for kind, code in _DATE_FORMATS.items()}
        self._sheet.freeze_panes(1, 0)
        self._write_row(0, [*columns, *self.added], 0)
        for count, row in enumerate(self.table, 1):
            self._write_row(count, [*map(row.cells.get, columns), *answer(row)], row.number)
        try:
            book.close()
        except FileCreateError as error:
            raise error.args[0] from None  # the OSError

    def _write_row(self, line: int, cells: list[Any], number: int) -> None:
        sheet = self._sheet
        for place, value in enumerate(cells):
            kind = type(value)
            if kind is bool:
                sheet.write_boolean(line, place, value)
            elif (kind is int and abs(value) < 10**15) or (kind is float and math.isfinite(value)):
                sheet.write_number(line, place, value)  # Excel keeps 15 digits, so a longer id is text
            elif kind in _DATE_FORMATS and _fits_excels_clock(value):
                sheet.write_datetime(line, place, value, self._formats[kind])
            elif text := self._fitting(as_text(value), number):
                if text.startswith("<r>") and text.endswith("</r>"):  # XlsxWriter takes this for its own XML
                    sheet.write_rich_string(line, place, "<", "r", text[2:])
                else:
                    sheet.write_string(line, place, text)

    def _fitting(self, text: str, number: int) -> str:
        if len(text) > MAX_CELL // 2 and len(text.encode("utf-16-le")) > 2 * MAX_CELL:
            raise self.table.refuse(
                f"row {number:,} has a cell longer than Excel's {MAX_CELL:,} characters. {_ADVICE}"
            )
        return text
