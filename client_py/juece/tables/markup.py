"""What calamine does not tell of a sheet: number formats, links, and formulas that were never computed."""

import re
from collections import defaultdict
from io import StringIO
from itertools import product
from pathlib import Path
from typing import IO, Any, TypeAlias
from xml.etree.ElementTree import Element, iterparse, parse
from zipfile import ZipFile

import xlrd
from xlsxwriter.utility import xl_cell_to_rowcol

from juece.tables.cells import Unreadable

Code: TypeAlias = str | int  # a number format, or the number of one of Excel's own
Place: TypeAlias = tuple[int, int]  # a row and a column, from 0

_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
_OFFICE = "{urn:oasis:names:tc:opendocument:xmlns:office:1.0}"
_HREF = "{http://www.w3.org/1999/xlink}href"
_OWN_FORMATS = 59  # Excel's are numbered below this
_LONG = re.compile(r"\d{16,}")


class Markup:
    def __init__(self) -> None:
        self.formats: defaultdict[int, dict[int, Code]] = defaultdict(dict)  # by column, then row
        self.values: defaultdict[int, dict[int, Any]] = defaultdict(dict)  # by row, in place of calamine's
        self.links: dict[Place, str] = {}
        self.merges: list[tuple[Place, Place]] = []  # only an OpenDocument's
        self.cells = self.height = self.width = self.uncomputed = 0  # only an .xlsx's

    def note(self, row: int, column: int, code: Code | None, formula: str = "") -> None:
        if code:
            self.formats[column][row] = code
        if "HYPERLINK(" in formula:
            literal = re.match(r'(?:of:=)?HYPERLINK\("([^"]+)"[,;)]', formula)
            self.links[row, column] = literal[1] if literal else "computed"


def read_markup(path: Path, name: str, index: int) -> Markup:
    """Of the sheet with this name and place in the workbook."""
    if path.suffix.lower() == ".xls":
        return _Xls(path, name)
    with ZipFile(path) as book:
        return _Ods(book, index) if path.suffix.lower() == ".ods" else _Xlsx(book, name)


class _Xlsx(Markup):
    def __init__(self, book: ZipFile, name: str) -> None:
        super().__init__()
        self._book = book
        (own,) = (one["id"] for one in self._find("/workbook.xml", ".//{*}sheet") if one["name"] == name)
        (target,) = (one["Target"] for one in self._find("/workbook.xml.rels", "*") if one["Id"] == own)
        custom = {one["numFmtId"]: one["formatCode"] for one in self._find("/styles.xml", "{*}numFmts/*")}
        ids = (one.get("numFmtId", "0") for one in self._find("/styles.xml", "{*}cellXfs/*"))
        self._codes = {str(style): custom.get(one) or int(one) for style, one in enumerate(ids)}
        # Libraries that cannot compute store 0, and ask the spreadsheet to work it out.
        self._stale = any(
            one.get("fullCalcOnLoad") == "1" for one in self._find("/workbook.xml", "{*}calcPr")
        )
        row = -1
        for _, node in iterparse(self._part("/" + target.lstrip("./").lower())):
            if node.tag.endswith("}row"):
                row = int(number) - 1 if (number := node.get("r")) else row + 1
                column, namespace = -1, node.tag.removesuffix("row")
                for cell in node:
                    column = xl_cell_to_rowcol(place)[1] if (place := cell.get("r")) else column + 1
                    if len(cell):
                        self._read_cell(row, column, cell, namespace)
                node.clear()

    def _part(self, ending: str) -> IO[Any]:
        """A part's folder, case and slashes differ among programs."""
        for name in self._book.namelist():
            if f"/{name}".replace("\\", "/").lower().endswith(ending):
                return self._book.open(name)
        return StringIO("<absent/>")

    def _find(self, part: str, query: str) -> list[dict[str, str]]:
        """The attributes of some nodes, without their namespaces."""
        nodes = parse(self._part(part)).iterfind(query)
        return [{key.rpartition("}")[2]: value for key, value in node.items()} for node in nodes]

    def _read_cell(self, row: int, column: int, cell: Element, namespace: str) -> None:
        self.cells, self.height, self.width = self.cells + 1, row + 1, max(self.width, column + 1)
        stored, formula = cell.findtext(namespace + "v") or "", cell.findtext(namespace + "f")
        code, kind = self._codes.get(cell.get("s", "0")), cell.get("t", "n")
        self.note(row, column, code, formula or "")
        no_result = stored in ("", "0") if self._stale else not stored and kind != "str"
        if formula is not None and no_result:
            self.values[row][column] = Unreadable(f"={formula}").because("a formula with no stored result")
            self.uncomputed += 1
        elif kind == "n" and (_LONG.fullmatch(stored) or (code and stored.startswith("-"))):
            # calamine would round a long id, and drop the sign of a time.
            self.values[row][column] = int(stored) if stored.isdecimal() else float(stored)


class _Xls(Markup):
    def __init__(self, path: Path, name: str) -> None:
        super().__init__()
        book = xlrd.open_workbook(path, StringIO(), use_mmap=False, formatting_info=True, ragged_rows=True)
        sheet, keys = book.sheet_by_name(name), [style.format_key for style in book.xf_list]
        codes = [key if key < _OWN_FORMATS else book.format_map[key].format_str for key in keys]
        for row, cells in enumerate(sheet.get_rows()):
            for column, cell in enumerate(cells):
                self.note(row, column, codes[cell.xf_index])
                if cell.ctype == xlrd.XL_CELL_DATE and cell.value < 0:
                    self.values[row][column] = cell.value
        self.links = {place: str(link.url_or_path) for place, link in sheet.hyperlink_map.items()}


class _Ods(Markup):
    """One node stands for a run of equal rows, or of equal cells."""

    def __init__(self, book: ZipFile, index: int) -> None:
        super().__init__()
        sheet, rows = 0, range(0)
        for _, node in iterparse(book.open("content.xml")):
            if node.tag == _TABLE + "table":
                sheet += 1
            elif node.tag == _TABLE + "table-row":
                if sheet == index:
                    rows = range(rows.stop, rows.stop + _count(node, "rows-repeated"))
                    self._read_rows(rows, node)
                node.clear()

    def _read_rows(self, rows: range, node: Element) -> None:
        columns = range(0)
        for cell in node:
            columns = range(columns.stop, columns.stop + _count(cell, "columns-repeated"))
            down, across = _count(cell, "rows-spanned"), _count(cell, "columns-spanned")
            for row, column in product(rows, columns) if len(cell) else ():
                self.note(row, column, _code_of(cell), cell.get(_TABLE + "formula", ""))
                if down > 1 or across > 1:
                    self.merges.append(((row, column), (row + down - 1, column + across - 1)))
                if (anchor := cell.find("{*}p/{*}a")) is not None:
                    self.links[row, column] = anchor.get(_HREF, "")


def _count(node: Element, what: str) -> int:
    return int(node.get(f"{_TABLE}number-{what}", 1))


def _code_of(cell: Element) -> str | None:
    """An Excel format that shows an id, a percentage or a price as this OpenDocument cell does."""
    kind, shown = cell.get(_OFFICE + "value-type", ""), cell.findtext("{*}p") or ""
    before, digits, after = re.split(r"(\d(?:.*\d)?|$)", shown.lstrip("-"), maxsplit=1)
    if kind == "float" and re.fullmatch(r"0[\d -]+", digits):
        return f'"{before}"{re.sub("[1-9]", "0", digits)}"{after}"'
    point = "." + "0" * len(found[1]) if (found := re.search(r"[.,](\d\d?)$", digits)) else ""
    return {"percentage": f"0{point}%", "currency": f'"{before}"#,##0{point}"{after}"'}.get(kind)
