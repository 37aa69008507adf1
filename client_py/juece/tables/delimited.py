"""CSV, TSV, and text with one message a line."""

import csv
import math
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from juece.errors import InvalidArgumentError
from juece.tables.cells import as_text
from juece.tables.grid import Grid, Line
from juece.tables.table import Layout, Row, Source, Writer, suffix_of
from juece.tables.text import MAX_LINE, find_encoding, open_file, read_lines

# A spreadsheet also starts a formula at + - and @. Unless a call, a link or a sheet's name follows, that is
# a number, a list item or a user's handle, which is left alone. A formula behind apostrophes of its own is
# guarded too, so that taking one off always gives the text back.
_FORMULA = re.compile(r"'*+\s*(=|[-+@].*([A-Za-z]\(|[\w']![$A-Za-z']))", re.DOTALL)
_GUARD = "'"
_NONE = "\udfff"  # the separator of a single column: no decoded text holds it
_NAMED = {"tab": "\t", "none": _NONE}
_SPARK = """writes a quotation mark as \\", as Spark does, and not as "". Set Spark's option escape to \""""


class _Guarded(str):
    """A text that stood behind a guard, which is no part of it."""


class Input(Grid):
    def __init__(self, source: Source, layout: Layout) -> None:
        super().__init__(source, layout)
        csv.field_size_limit(MAX_LINE)
        self._encoding = layout.encoding or find_encoding(self.path, self.path)
        self.from_excel = self._encoding != "utf-8"
        self._messages = source.suffix == ".txt" and layout.no_header and layout.separator in (None, "none")
        self._spaced = False  # whether a space follows each separator
        hint = re.fullmatch(r"sep=(.)\s*", next(self._read(), ""))  # for Excel
        self.hinted = bool(hint)
        if layout.separator:
            self.separator = _NAMED.get(layout.separator, layout.separator)
        elif hint:
            self.separator = hint[1]
        else:
            self.separator = _NONE if self._messages else self._find_separator()
        names = self.find_header().cells
        if len(names) == 1:
            self.separator = _NONE
        self._spaced = len(names) > 1 and all(name.startswith(" ") for name in names[1:])
        self.find_columns()

    def _find_separator(self) -> str:
        """The one that first gives a header with the text column, or that gives all rows the same width."""
        ranks = {separator: rank for separator in ",\t;|" if (rank := self._rank(separator))}
        if not ranks:
            return _NONE
        top = min(ranks.values())
        best = [separator for separator, rank in ranks.items() if rank == top]
        if self.layout.no_header and top[0] == math.inf:  # rows of uneven width may be whole messages
            best.append(_NONE)
        if len(best) > 1:
            words = {separator: word for word, separator in _NAMED.items()}
            listed = " or ".join(words.get(one, f"'{one}'") for one in best)
            raise self.refuse(f"the separator could be {listed}; name it with `separator`")
        return best[0]

    def _rank(self, separator: str) -> tuple[float, bool] | None:
        """The row from which it makes a table, and whether only widths show that. The lowest wins."""
        self.separator = separator
        top: list[Line] = []
        with suppress(InvalidArgumentError):  # quotation marks make no sense under the wrong one
            top.extend(self.top())
        headers = [] if self.layout.no_header else top[:1] if self.layout.header_row else top
        ranks: list[tuple[float, bool]] = [
            (line.number, False) for line in headers if len(line.cells) > 1 and self.names_text(line)
        ]
        if top and len(top[0].cells) > 1:
            even = all(len(line.cells) == len(top[0].cells) for line in top)
            ranks.append((top[0].number if even else math.inf, True))
        return min(ranks, default=None)

    def could_be_prose(self, top: list[Line], at: int) -> bool:
        """As with the message: I tried phone, text, email."""
        header, below = top[at], top[at + 1 :]
        most_fit = 2 * sum(len(line.cells) == len(header.cells) for line in below) >= len(below)
        if self.separator != "\t" and any(name.startswith(" ") for name in header.cells[1:]):
            return at > 0 or self.source.suffix == ".txt" or not most_fit
        if at == 0:
            return False
        after_gap = top[at - 1].number < header.number - 1
        padded_title = len(top[0].cells) == len(header.cells)  # as a spreadsheet saves one
        return not (most_fit and (after_gap or padded_title or self.layout.text or len(below) >= at))

    def _read(self) -> Iterator[str]:
        return read_lines(open_file(self.path, "rt", self._encoding), self.path, self._encoding)

    def lines(self) -> Iterator[Line]:
        for line in self._whole_lines() if self._messages else self._parsed():
            if line.number > 1 or not self.hinted:
                yield line

    def _whole_lines(self) -> Iterator[Line]:
        for number, text in enumerate(self._read(), 1):
            yield Line(number, [text.rstrip("\r\n")] if text.strip() else [])

    def _parsed(self) -> Iterator[Line]:
        last, separator, width = "", self.separator, 0
        remembered = ((last := text) for text in self._read())
        reader = csv.reader(remembered, delimiter=separator, strict=True, skipinitialspace=self._spaced)
        edge = re.escape(separator)
        as_spark_quotes = re.compile(rf'(^|{edge})"([^"\\]|\\[^"])*+\\"([^"\\]|\\.)*+"({edge}|\r?$)')
        while True:
            number, error, unclosed = reader.line_num + 1, None, False
            try:
                cells = next(reader)
            except StopIteration:
                return
            except csv.Error as fault:
                unclosed = reader.line_num > number or "expected after" not in str(fault)
                cells = last.rstrip("\r\n").split(separator)  # as in: "Cheap" is not the word
                if any(map(_is_badly_quoted, cells)):
                    error = "a cell has quotation marks inside it that are not doubled"
            if '\\"' in last and (unclosed or error or as_spark_quotes.search(last)):
                raise self.refuse(f"row {number:,} {_SPARK}")
            if unclosed:
                raise self.refuse(f"a quotation mark in line {number:,} is not closed, or that row {_SPARK}")
            content = "".join(cells)
            # Many programs write TSV without quoting, and there two stray marks swallow the rows between.
            if separator == "\t" and 0 < content.count("\t") == content.count("\n") * (width - 1):
                error = f"quotation marks join {reader.line_num - number + 1:,} lines that could be rows"
            width = len(cells) or width
            if _GUARD in content:
                cells = list(map(_unguarded, cells))
            blank = not content.strip() and cells != [""]  # "" is how a lone empty cell is written
            yield Line(number, [] if blank else cells, error)


def _is_badly_quoted(cell: str) -> bool:
    cell = cell.strip()
    return cell.startswith('"') and (cell.endswith('"') or cell.count('"') % 2 == 1)


def _unguarded(cell: str) -> str:
    return _Guarded(cell[1:]) if cell.startswith(_GUARD) and _FORMULA.match(cell) else cell


class Output(Writer):
    def write(self, path: Path, answer: Callable[[Row], list[Any]]) -> None:
        table, columns, suffix = self.table, self.table.columns, suffix_of(path)
        separator, hinted = "," if suffix == ".csv" else "\t", False
        if isinstance(table, Input) and table.source.suffix == suffix and table.separator != _NONE:
            separator, hinted = table.separator, table.hinted
        # Excel needs the byte-order mark to recognise UTF-8, and other programs trip over it.
        with open_file(path, "wt", "utf-8-sig" if table.from_excel else "utf-8") as file:
            if hinted:
                file.write(f"sep={separator}\r\n")
            writer = csv.writer(file, delimiter=separator)
            writer.writerow(map(self._cell, [*columns, *self.added]))
            for row in table:
                writer.writerow(map(self._cell, [*map(row.cells.get, columns), *answer(row)]))

    def _cell(self, value: Any) -> str:
        if not isinstance(value, str):
            return as_text(value)
        if type(value) is _Guarded:  # as it came, even if `verbatim`
            return _GUARD + value
        if self.verbatim or not _FORMULA.match(value):
            return value
        self.guarded += 1
        return _GUARD + value
