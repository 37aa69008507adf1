"""Write a workbook of Excel's, with one sheet."""

import math
import warnings
from collections.abc import Callable, Iterator
from datetime import date, datetime, time, timedelta
from functools import cache
from itertools import repeat
from pathlib import Path
from typing import Any

import xlsxwriter
from xlsxwriter.exceptions import FileCreateError

from juece.tables.cells import ERROR_VALUES, Unreadable, as_text
from juece.tables.markup import Code
from juece.tables.table import MAX_COLUMNS, Row, Table, Writer
from juece.tables.workbook import Input, Shown

MAX_ROWS, MAX_CELL = 1_048_575, 32_767  # below the header; characters
_TIMES = {date: "yyyy-mm-dd", datetime: "yyyy-mm-dd hh:mm:ss", time: "hh:mm:ss", timedelta: "[h]:mm:ss"}
_WEB = ("http://", "https://", "ftp://", "mailto:")
_ADVICE = "Write CSV, Parquet or JSON Lines instead"

warnings.filterwarnings("ignore", module="xlsxwriter")  # of each link past Excel's limits


class Output(Writer):
    def __init__(self, table: Table, added: dict[str, type], *, verbatim: bool = False) -> None:
        super().__init__(table, added)
        if (count := len(table.columns) + len(added)) > MAX_COLUMNS:
            raise table.refuse(f"{count:,} columns do not fit an Excel sheet's {MAX_COLUMNS:,}. {_ADVICE}")

    def check(self, count: int, row: Row) -> None:
        if count > MAX_ROWS:
            raise self.table.refuse(f"an Excel sheet holds only {MAX_ROWS:,} rows. {_ADVICE}")
        for value in row.cells.values():
            self._check_length(as_text(value), row.number)
        if row.error:
            self._check_length(f"{row.error}: {row.raw}", row.number)

    def write(self, path: Path, answer: Callable[[Row], list[Any]]) -> None:
        options = {"constant_memory": True, "tmpdir": path.parent, "use_zip64": True}
        book, table, links_lost = xlsxwriter.Workbook(path, options), self.table, False
        self._sheet = sheet = book.add_worksheet()
        self._style = cache(lambda code: book.add_format({"num_format": code}) if code else None)
        self._lay_out(book)
        for place, name in enumerate([*table.columns, *self.added]):
            self._write_text(sheet, 0, place, name, None)
        for line, row in enumerate(table, 1):
            values = [*map(row.cells.get, table.columns), *answer(row)]
            for place, (value, (code, link)) in enumerate(zip(values, self._looks(row), strict=False)):
                if link:
                    links_lost |= not link.startswith(_WEB) or sheet.write_url(line, place, link) != 0
                self._write(line, place, value, code, book.default_url_format if link else None)
        try:
            book.close()
        except FileCreateError as error:
            raise error.args[0] from None  # the OSError
        if links_lost:
            table.report("links that are computed, local or past Excel's limits are kept only as their text")

    def _lay_out(self, book: Any) -> None:
        self._sheet.freeze_panes(1, 0)

    def _looks(self, row: Row) -> Iterator[tuple[Code | None, str | None]]:
        """Each cell's number format and link. Only those that come from a workbook have any."""
        if isinstance(self.table, Input):
            markup, at = self.table.markup, row.number - 1
            for place in self.table.places:
                yield markup.formats[place].get(at), markup.links.get((at, place))
        yield from repeat((None, None))

    def _write(self, line: int, place: int, value: Any, code: Code | None, usual: Any) -> None:
        sheet, value = self._sheet, value.number if type(value) is Shown else value
        kind, style = type(value), self._style(code) or usual
        if kind is bool:
            sheet.write_boolean(line, place, value)
        elif (kind is int and abs(value) < 10**15) or (kind is float and math.isfinite(value)):
            sheet.write_number(line, place, value, style)  # Excel keeps 15 digits, so a longer id is text
        elif kind in _TIMES and _fits_excels_clock(value):
            sheet.write_datetime(line, place, value, self._style(code or _TIMES[kind]))
        elif kind is Unreadable and value in ERROR_VALUES:
            sheet.write_formula(line, place, value, style, value)
        else:
            self._write_text(sheet, line, place, as_text(value), style)

    def _write_text(self, sheet: Any, line: int, place: int, text: str, style: Any) -> None:
        self._check_length(text, line)
        if text.startswith("<r>") and text.endswith("</r>"):
            sheet.write_rich_string(line, place, "<", "r", text[2:])  # or XlsxWriter takes it for its own XML
        elif text:
            sheet.write_string(line, place, text, style)

    def _check_length(self, text: str, number: int) -> None:
        if len(text) > MAX_CELL // 2 and len(text.encode("utf-16-le")) > 2 * MAX_CELL:
            raise self.table.refuse(f"row {number:,} has a cell longer than Excel allows. {_ADVICE}")


def _fits_excels_clock(value: Any) -> bool:
    if isinstance(value, timedelta):
        return value.days >= 0
    too_early = isinstance(value, date) and value.year <= 1900
    return not (too_early or getattr(value, "tzinfo", None))
