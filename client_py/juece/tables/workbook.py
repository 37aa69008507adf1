"""Read one sheet of a workbook, of Excel's or LibreOffice's."""

import re
from collections import Counter
from collections.abc import Iterator
from datetime import date, datetime, time
from functools import cache
from itertools import zip_longest
from typing import Any, NamedTuple

from python_calamine import CellError, SheetTypeEnum, SheetVisibleEnum, load_workbook

from juece.errors import InvalidArgumentError
from juece.tables.cells import Unreadable, as_text, is_blank
from juece.tables.grid import Grid, Line
from juece.tables.markup import Code, read_markup
from juece.tables.table import Layout, Source
from juece.values import quote

MAX_EMPTY = 20_000_000  # cells in the rectangle that calamine allocates, at 32 bytes each
OPTIONS = "Juece options"  # the sheet that holds a form's drop-down lists
_DATE_AND_TIME = 22  # among Excel's own formats
_LITERAL = r'"[^"{}]*"|\\[^{}]|[ ()+-]'  # what a format shows as it stands
_PADDED = re.compile(f"({_LITERAL})*0({_LITERAL}|[0#])*")


class Shown(str):
    number: int  # which the workbook holds for an id such as 007


class _Merge(NamedTuple):
    columns: range
    bottom: int  # the number of its last row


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
        self.find_columns()
        if self.markup.uncomputed:
            self.report(f"formulas with no stored result, copied as text: {self.markup.uncomputed:,}")

    def _choose(self, book: Any) -> str:
        """The sheet that is named, or else the only visible one with the text column, or with content."""
        sheets = {one.name: one.visible for one in book.sheets_metadata if one.typ == SheetTypeEnum.WorkSheet}
        sheets.pop(OPTIONS, None)
        if self.layout.sheet:
            names = [name for name in sheets if name == self.layout.sheet]
        else:
            names = [name for name in sheets if sheets[name] == SheetVisibleEnum.Visible]
        if len(names) > 1:
            tops = {name: top for name in names if (top := self._load(book, name))}
            with_text = [name for name, top in tops.items() if any(map(self.names_text, top))]
            names = with_text or list(tops) or names[:1]
        if len(names) != 1:
            raise self.refuse(f"name a sheet with `sheet`; the sheets are {', '.join(map(quote, sheets))}")
        if not self.layout.sheet and len(sheets) > 1:
            self.report(f"only the sheet {quote(names[0])} is read; name another with `sheet`")
        return str(names[0])

    def _load(self, book: Any, name: str) -> list[Line]:
        """Make this the sheet to read, and return its first rows."""
        self.markup = markup = read_markup(self.path, name, book.sheet_names.index(name))
        if markup.height * markup.width > MAX_EMPTY + 4 * markup.cells:
            raise self.refuse(f"stray cells stretch a sheet to {markup.height:,} by {markup.width:,} cells")
        # What calamine can tell differs among the formats. The markup has the rest.
        merged, linked = self.source.suffix != ".ods", self.source.suffix in (".xlsx", ".xlsm")
        self._sheet = sheet = book.get_sheet_by_name(name, load_merged_cells=merged, load_hyperlinks=linked)
        for link in sheet.hyperlinks if linked else ():
            (top, left), (bottom, _) = link.range
            target = "#".join(filter(None, (link.target, link.location)))
            markup.links |= {(row, left): target for row in range(top, min(bottom + 1, markup.height))}
        self._merges: dict[int, list[_Merge]] = {}  # by the number of their first row
        for (top, left), (bottom, right) in sheet.merged_cell_ranges if merged else markup.merges:
            self._merges.setdefault(top + 1, []).append(_Merge(range(left, right + 1), bottom + 1))
        return list(self.top())

    def lines(self) -> Iterator[Line]:
        """A cell that is merged downwards is in each of its rows."""
        merged: dict[int, tuple[int, Any]] = {}  # by column: the last row, and the value
        for number, cells in enumerate(self._values(), 1):
            if all(map(is_blank, cells.values())):
                yield Line(number, [])
                continue
            for columns, bottom in self._merges.get(number, ()):
                if columns.start in cells:
                    merged[columns.start] = bottom, cells[columns.start]
            cells |= {place: value for place, (bottom, value) in merged.items() if number <= bottom}
            yield Line(number, list(map(cells.get, range(max(cells) + 1))))

    def _values(self) -> Iterator[dict[int, Any]]:
        """Those of each row, by column."""
        sheet, markup = self._sheet, self.markup
        rows = sheet.iter_rows(preserve_errors=True, empty_as_none=True) if sheet.start else ()
        left, formats = sheet.start[1] if sheet.start else 0, markup.formats
        # calamine ends at the last value, which may be above a formula that has none.
        for row, (given, _) in enumerate(zip_longest(rows, range(markup.height), fillvalue=())):
            cells = dict(enumerate(given, left)) | markup.values.get(row, {})
            yield {at: _value(cell, formats[at].get(row)) for at, cell in cells.items() if cell is not None}

    def heading(self, header: Line) -> tuple[list[str], int]:
        """Merged cells make a header of several rows, with names such as: Customer city."""
        names, last = dict(enumerate(map(as_text, header.cells))), header.number
        bottom = max((merge.bottom for merge in self._merges.get(last, ())), default=0)
        for line in self.top():
            if line.number == header.number - 1:
                names |= self._told_apart(names, line)
            elif line.number > header.number:
                wide = (merge.columns for merge in self._merges.get(last, ()) if len(merge.columns) > 1)
                groups = {place: columns.start for columns in wide for place in columns}
                if line.number > bottom and not _names_parts(line, names, groups):
                    break
                above = {place: names.get(groups.get(place, place), "") for place in line.filled()}
                for place, group in above.items():
                    if (part := as_text(line.cells[place])) != group:
                        names[place] = f"{group} {part}".strip()
                last = line.number
        return [names.get(place, "") for place in range(max(names, default=-1) + 1)], last

    def _told_apart(self, names: dict[int, str], above: Line) -> dict[int, str]:
        """The names that occur twice, each after that of the merged cell above it."""
        times, cells = Counter(names.values()), dict(enumerate(above.cells))
        return {
            place: f"{as_text(cells.get(columns.start))} {names[place]}"
            for columns, _ in self._merges.get(above.number, ())
            for place in columns
            if place in names and times[names[place]] > 1
        }


def _names_parts(line: Line, names: dict[int, str], groups: dict[int, int]) -> bool:
    """Whether a row is filled only under merged names, and is blank under some other."""
    filled = line.filled()
    has_other = any(name and place not in groups for place, name in names.items())
    return has_other and len(filled) > 1 and all(place in groups for place in filled)


def _value(cell: Any, code: Code | None) -> Any:
    if type(cell) is float and cell.is_integer() and abs(cell) < 1e15:
        cell = int(cell)
    if code and type(cell) is int and cell >= 0 and (template := _id_template(str(code))):
        places = template.count("{}")
        digits = str(cell).zfill(places)
        shown = Shown(template.format(digits[: 1 - places], *digits[1 - places :]))  # any surplus comes first
        shown.number = cell
        return shown
    if type(cell) is date and (code == _DATE_AND_TIME or "h:" in str(code).lower()):
        return datetime.combine(cell, time())  # calamine takes midnight for a date
    return Unreadable(cell.value).because("an error value") if type(cell) is CellError else cell


@cache
def _id_template(code: str) -> str | None:
    """If the format pads an id with zeros, as 000 and 0000-000 do, a template with a place for each digit."""
    code = re.sub(r"\[.*?\]|_.|;.*", "", code)  # colours, padding, and the forms of negative numbers
    if not _PADDED.fullmatch(code):
        return None
    template = re.sub(r'"(.*?)"|\\(.)|[0#]', lambda m: m[m.lastindex] if m.lastindex else "{}", code)
    return template if template.count("{}") > 1 else None
