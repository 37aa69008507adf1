"""What calamine does not tell of a sheet: number formats, links, and formulas that were never computed."""

import re
from collections import defaultdict
from io import StringIO
from itertools import product
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import iterparse, parse
from zipfile import ZipFile

import xlrd
from xlsxwriter.utility import xl_cell_to_rowcol

from juece.tables.cells import Unreadable

_TABLE, _OFFICE = (f"{{urn:oasis:names:tc:opendocument:xmlns:{name}:1.0}}" for name in ("table", "office"))
_LONG = re.compile(r"\d{16,}").fullmatch
_COUNTS = ("columns-repeated", "rows-spanned", "columns-spanned")


class Markup:
    """Rows and columns count from 0. A format is a code, or the number of one of Excel's own."""

    def __init__(self, path: Path, name: str, index: int) -> None:
        self.formats: defaultdict[int, dict[int, Any]] = defaultdict(dict)  # by column, then row
        self.values: defaultdict[int, dict[int, Any]] = defaultdict(dict)  # by row, in place of calamine's
        self.links: dict[tuple[int, int], str] = {}
        self.merges: list[Any] = []  # only an OpenDocument's
        self.cells = self.height = self.width = self.uncomputed = 0
        {".xls": self._xls, ".ods": self._ods}.get(path.suffix.lower(), self._xlsx)(path, name, index)

    def _xlsx(self, path: Path, name: str, index: int) -> None:
        def part(name: str) -> Any:  # whose folder, case and slashes differ among programs
            found = (one for one in book.namelist() if f"/{one}".replace("\\", "/").lower().endswith(name))
            return next(map(book.open, found), StringIO("<absent/>"))

        def find(name: str, query: str) -> list[dict[str, str]]:
            nodes = parse(part(name)).iterfind(query)
            return [{key.rpartition("}")[2]: value for key, value in node.items()} for node in nodes]

        book, row = ZipFile(path), -1
        (own,) = (one["id"] for one in find("/workbook.xml", ".//{*}sheet") if one["name"] == name)
        (target,) = (one["Target"] for one in find("/workbook.xml.rels", "*") if one["Id"] == own)
        custom = {one["numFmtId"]: one["formatCode"] for one in find("/styles.xml", "{*}numFmts/*")}
        ids = (one.get("numFmtId", "0") for one in find("/styles.xml", "{*}cellXfs/*"))
        codes = {str(style): custom.get(one) or int(one) for style, one in enumerate(ids)}
        # Libraries that cannot compute store 0, and ask the spreadsheet to work it out.
        stale = any(one.get("fullCalcOnLoad") == "1" for one in find("/workbook.xml", "{*}calcPr"))
        for _, node in iterparse(part("/" + target.lstrip("./").lower())):
            if node.tag.endswith("}row"):
                row, column, space = int(node.get("r") or row + 2) - 1, -1, node.tag[:-3]
                for cell in node:
                    column = xl_cell_to_rowcol(place)[1] if (place := cell.get("r")) else column + 1
                    if len(cell):
                        self._xlsx_cell(row, column, cell, space, codes.get(cell.get("s", "0")), stale)
                node.clear()

    def _xlsx_cell(self, row: int, column: int, cell: Any, space: str, code: Any, stale: bool) -> None:
        self.cells, self.height, self.width = self.cells + 1, row + 1, max(self.width, column + 1)
        stored, formula = cell.findtext(space + "v") or "", cell.findtext(space + "f")
        self._note(row, column, code, formula or "")
        if formula is not None and (stored in ("", "0") if stale else not stored and cell.get("t") != "str"):
            self.values[row][column] = Unreadable(f"={formula}").because("a formula with no stored result")
            self.uncomputed += 1
        elif cell.get("t", "n") == "n" and (_LONG(stored) or (code and stored[:1] == "-")):
            # calamine would round a long id, and drop the sign of a time.
            self.values[row][column] = int(stored) if stored.isdecimal() else float(stored)

    def _xls(self, path: Path, name: str, index: int) -> None:
        book = xlrd.open_workbook(path, StringIO(), use_mmap=False, formatting_info=True, ragged_rows=True)
        sheet, keys = book.sheet_by_name(name), [style.format_key for style in book.xf_list]
        codes = [key if key < 59 else book.format_map[key].format_str for key in keys]
        for row, column, cell in ((r, *one) for r in range(sheet.nrows) for one in enumerate(sheet.row(r))):
            self._note(row, column, codes[cell.xf_index])
            if cell.ctype == xlrd.XL_CELL_DATE and cell.value < 0:
                self.values[row][column] = cell.value
        self.links = {at: str(link.url_or_path) for at, link in sheet.hyperlink_map.items()}

    def _ods(self, path: Path, name: str, index: int) -> None:
        book, row = ZipFile(path), 0
        for _, node in iterparse(book.open("content.xml")):
            index -= node.tag == _TABLE + "table"
            if node.tag == _TABLE + "table-row":
                count = 0 if index else int(node.get(_TABLE + "number-rows-repeated", 1))
                rows, column = range(row, row := row + count), 0
                for cell in node:
                    count, down, across = (int(cell.get(f"{_TABLE}number-{one}", 1)) for one in _COUNTS)
                    columns = range(column, column := column + count)
                    for at in product(rows, columns) if len(cell) else ():
                        self._note(*at, _code_of(cell), cell.get(_TABLE + "formula", ""))
                        self.merges += [(at, (at[0] + down - 1, at[1] + across - 1))] * (down * across > 1)
                        for anchor in cell.findall("{*}p/{*}a")[:1]:
                            self.links[at] = anchor.get("{http://www.w3.org/1999/xlink}href", "")
                node.clear()

    def _note(self, row: int, column: int, code: Any, formula: str = "") -> None:
        if code:
            self.formats[column][row] = code
        if "HYPERLINK(" in formula:
            literal = re.match(r'(?:of:=)?HYPERLINK\("([^"]+)"[,;)]', formula)
            self.links[row, column] = literal[1] if literal else "computed"


def _code_of(cell: Any) -> str | None:
    """An Excel format that shows an id, a percentage or a price as this OpenDocument cell does."""
    kind, shown = cell.get(_OFFICE + "value-type"), cell.findtext("{*}p") or ""
    before, digits, after = re.split(r"(\d(?:.*\d)?|$)", shown.lstrip("-"), maxsplit=1)
    if kind == "float" and re.fullmatch(r"0[\d -]+", digits):
        return f'"{before}"{re.sub("[1-9]", "0", digits)}"{after}"'
    point = "." + "0" * len(found[1]) if (found := re.search(r"[.,](\d\d?)$", digits)) else ""
    return {"percentage": f"0{point}%", "currency": f'"{before}"#,##0{point}"{after}"'}.get(kind)
