"""Workbooks. One sheet is read, of Excel's or LibreOffice's, and written as Excel's."""

import math
import re
import warnings
from collections.abc import Callable, Iterator
from datetime import date, datetime, time, timedelta
from functools import cache
from itertools import zip_longest
from pathlib import Path
from typing import Any

import xlsxwriter
from python_calamine import CellError, SheetTypeEnum, SheetVisibleEnum, load_workbook
from xlsxwriter.exceptions import FileCreateError

from juece.errors import InvalidArgumentError
from juece.tables.cells import ERROR_VALUES, Unreadable, as_text, is_blank
from juece.tables.grid import Grid, Line
from juece.tables.markup import Markup
from juece.tables.table import MAX_COLUMNS, Layout, Row, Source, Table, Writer
from juece.values import quote

MAX_ROWS, MAX_CELL = 1_048_575, 32_767  # below the header; characters
MAX_EMPTY = 20_000_000  # cells in the rectangle that calamine allocates, at 32 bytes each
OPTIONS = "Juece options"  # the sheet that holds a form's drop-down lists
_TIMES = {date: "yyyy-mm-dd", datetime: "yyyy-mm-dd hh:mm:ss", time: "hh:mm:ss", timedelta: "[h]:mm:ss"}
_WEB = ("http://", "https://", "ftp://", "mailto:")
_ADVICE = "Write CSV, Parquet or JSON Lines instead"

warnings.filterwarnings("ignore", module="xlsxwriter")  # of each link past Excel's limits


class Shown(str):
    number: int  # which the workbook holds for an id such as 007


class Input(Grid):
    from_excel = exact_cells = True

    def __init__(self, source: Source, layout: Layout) -> None:
        super().__init__(source, layout)
        try:
            with load_workbook(self.path) as book:
                self._load(book, self._choose(book))
        except InvalidArgumentError:
            raise
        except Exception as error:  # each parser has errors of its own
            raise self.refuse(f"this is damaged, encrypted or not {source.suffix}: {error}") from None
        self.settle(self.find_header())
        if self.markup.uncomputed:
            self.report(f"formulas with no stored result, copied as text: {self.markup.uncomputed:,}")

    def _choose(self, book: Any) -> str:
        sheets = {one.name: one.visible for one in book.sheets_metadata if one.typ == SheetTypeEnum.WorkSheet}
        sheets.pop(OPTIONS, None)
        names = [name for name in sheets if sheets[name] == SheetVisibleEnum.Visible]
        if not (named := self.layout.sheet) and len(names) > 1:
            tops = {name: top for name in names if (top := self._load(book, name))}
            names = [name for name in tops if any(map(self.names_text, tops[name]))] or [*tops] or names[:1]
        if named not in sheets if named else len(names) != 1:
            raise self.refuse(f"name a sheet with `sheet`; the sheets are {', '.join(map(quote, sheets))}")
        if not named and len(sheets) > 1:
            self.report(f"only the sheet {quote(names[0])} is read; name another with `sheet`")
        return named or str(names[0])

    def _load(self, book: Any, name: str) -> list[Line]:
        self.markup = markup = Markup(self.path, name, book.sheet_names.index(name))
        if markup.height * markup.width > MAX_EMPTY + 4 * markup.cells:
            raise self.refuse(f"stray cells stretch a sheet to {markup.height:,} by {markup.width:,} cells")
        merged, linked = self.source.suffix != ".ods", self.source.suffix in (".xlsx", ".xlsm")
        self._sheet = sheet = book.get_sheet_by_name(name, load_merged_cells=merged, load_hyperlinks=linked)
        for link in sheet.hyperlinks if linked else ():
            (top, left), (bottom, _) = link.range
            target = "#".join(filter(None, (link.target, link.location)))
            markup.links |= {(row, left): target for row in range(top, min(bottom + 1, markup.height))}
        self._merges: dict[int, list[tuple[int, int, int]]] = {}  # left, right and bottom, by the top row
        for (top, left), (bottom, right) in sheet.merged_cell_ranges if merged else markup.merges:
            self._merges.setdefault(top + 1, []).append((left, right, bottom + 1))
        return list(self.top())

    def lines(self) -> Iterator[Line]:
        sheet, formats, merged = self._sheet, self.markup.formats, dict[int, tuple[int, Any]]()
        rows = sheet.iter_rows(preserve_errors=True, empty_as_none=True) if sheet.start else ()
        # calamine ends at the last value, which may be above a formula that has none.
        for row, (given, _) in enumerate(zip_longest(rows, range(self.markup.height), fillvalue=())):
            cells = dict(enumerate(given, (sheet.start or (0, 0))[1])) | self.markup.values.get(row, {})
            own = {at: _value(cell, formats[at].get(row)) for at, cell in cells.items() if cell is not None}
            if all(map(is_blank, own.values())):
                own = {}
            elif self._merges:  # a cell that is merged downwards is in each of its rows
                merged |= {at: (end, own[at]) for at, _, end in self._merges.get(row + 1, ()) if at in own}
                own |= {at: value for at, (end, value) in merged.items() if row < end}
            yield row + 1, list(map(own.get, range(max(own, default=-1) + 1))), None

    def heading(self, header: Line) -> tuple[list[str], int]:
        """Merged cells make a header of several rows, with names such as: Customer city."""
        (first, last), merges = super().heading(header), self._merges.get(header[0], [])
        names, bottom = dict(enumerate(first)), max((end for _, _, end in merges), default=0)
        for number, cells, _ in self.top():
            for left, right, _ in self._merges.get(number, ()) if number == header[0] - 1 else ():
                twins = (at for at in range(left, right + 1) if first.count(names.get(at, "?")) > 1)
                names |= {at: f"{as_text(dict(enumerate(cells)).get(left))} {names[at]}" for at in twins}
            if number <= header[0]:
                continue
            groups = {at: left for left, right, _ in merges if right > left for at in range(left, right + 1)}
            filled = {at: as_text(cell) for at, cell in enumerate(cells) if not is_blank(cell)}
            apart = any(name and at not in groups for at, name in names.items())  # and blank in this row
            if number > bottom and not (apart and len(filled) > 1 and filled.keys() <= groups.keys()):
                break
            above = {at: names.get(groups.get(at, at), "") for at in filled}
            names |= {at: f"{top} {filled[at]}".strip() for at, top in above.items() if top != filled[at]}
            last, merges = number, self._merges.get(number, [])
        return [names.get(at, "") for at in range(max(names, default=-1) + 1)], last


def _value(cell: Any, code: str | int | None) -> Any:
    if type(cell) is float and cell.is_integer() and abs(cell) < 1e15:
        cell = int(cell)
    if code and type(cell) is int and cell >= 0 and (mask := _mask(str(code))):
        digits = str(cell).zfill(count := mask.count("{}"))
        shown = Shown(mask.format(digits[: 1 - count], *digits[1 - count :]))
        shown.number = cell
        return shown
    if type(cell) is date and (code == 22 or "h:" in str(code).lower()):
        return datetime.combine(cell, time())
    return Unreadable(cell.value).because("an error value") if type(cell) is CellError else cell


@cache
def _mask(code: str) -> str | None:
    """If the format pads an id with zeros, as 000 and 0000-000 do, a template with a place for each digit."""
    plain, literal = re.sub(r"\[.*?\]|_.|;.*", "", code), r'"[^"{}]*"|\\[^{}]|[ ()+-]'
    mask = re.sub(r'"(.*?)"|\\(.)|[0#]', lambda m: "{}" if m.lastindex is None else m[m.lastindex], plain)
    return mask if re.fullmatch(f"({literal})*0({literal}|[0#])*", plain) and mask.count("{}") > 1 else None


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
        book, table, lost = xlsxwriter.Workbook(path, options), self.table, False
        self._sheet = sheet = book.add_worksheet()
        self._style = cache(lambda code: book.add_format({"num_format": code}) if code else None)
        self._lay_out(book)
        for place, name in enumerate([*table.columns, *self.added]):
            self._write(0, place, name, None, None)
        origins = dict(enumerate(table.places)) if isinstance(table, Input) else {}
        for line, row in enumerate(table, 1):
            for place, value in enumerate([*map(row.cells.get, table.columns), *answer(row)]):
                code = link = None
                if place in origins and isinstance(table, Input):
                    code = table.markup.formats[origins[place]].get(row.number - 1)
                    if link := table.markup.links.get((row.number - 1, origins[place])):
                        lost |= not link.startswith(_WEB) or sheet.write_url(line, place, link) != 0
                self._write(line, place, value, code, book.default_url_format if link else None)
        try:
            book.close()
        except FileCreateError as error:
            raise error.args[0] from None  # the OSError
        if lost:
            table.report("links that are computed, local or past Excel's limits are kept only as their text")

    def _lay_out(self, book: Any) -> None:
        self._sheet.freeze_panes(1, 0)

    def _write(self, line: int, place: int, value: Any, code: Any, plain: Any) -> None:
        sheet, value = self._sheet, value.number if type(value) is Shown else value
        kind, style = type(value), self._style(code) or plain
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
        if self._fitting(text, line).startswith("<r>") and text.endswith("</r>"):
            sheet.write_rich_string(line, place, "<", "r", text[2:])  # or XlsxWriter takes it for its own XML
        elif text:
            sheet.write_string(line, place, text, style)

    def _fitting(self, text: str, number: int) -> str:
        if len(text) > MAX_CELL // 2 and len(text.encode("utf-16-le")) > 2 * MAX_CELL:
            raise self.table.refuse(f"row {number:,} has a cell longer than Excel allows. {_ADVICE}")
        return text


def _fits_excels_clock(value: Any) -> bool:
    early = value.days < 0 if isinstance(value, timedelta) else isinstance(value, date) and value.year <= 1900
    return not (early or getattr(value, "tzinfo", None))
