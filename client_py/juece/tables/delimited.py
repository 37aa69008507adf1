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
# a number, a list item or a user's handle, which is left alone.
_FORMULA = re.compile(r"\s*(=|[-+@].*([A-Za-z]\(|[\w']![$A-Za-z']))", re.DOTALL)
_NONE = "\udfff"  # the separator of a single column: no decoded text holds it
_SPARK = """writes a quotation mark as \\", as Spark does, and not as "". Set Spark's option escape to \""""
_NAMED = {"tab": "\t", "none": _NONE}


class Input(Grid):
    def __init__(self, source: Source, layout: Layout) -> None:
        super().__init__(source, layout)
        csv.field_size_limit(MAX_LINE)
        self._encoding = layout.encoding or find_encoding(self.path, self.path)
        self.from_excel, self._spaced = self._encoding != "utf-8", False
        self._plain = source.suffix == ".txt" and layout.no_header and layout.separator in (None, "none")
        hint = re.fullmatch(r"sep=(.)\s*", next(self._read(), ""))  # for Excel
        self.hinted, given = bool(hint), layout.separator or (hint and hint[1])
        self.separator = _NAMED.get(given, given) if given else self._find_separator()
        names = self.find_header()[1]
        if len(names) == 1:
            self.separator = _NONE
        self._spaced = len(names) > 1 and all(name.startswith(" ") for name in names[1:])
        self.settle(self.find_header())

    def _find_separator(self) -> str:
        """The one that first gives a header with the text column, or that gives all rows the same width."""
        ranks: dict[str, tuple[float, bool]] = {}
        for separator in "" if self._plain else ",\t;|":
            self.separator, top = separator, list[Line]()
            with suppress(InvalidArgumentError):  # quotation marks make no sense under the wrong one
                top.extend(self.top())
            heads = [] if self.layout.no_header else top[:1] if self.layout.header_row else top
            found: list[Any] = [(one[0], False) for one in heads if one[1][1:] and self.names_text(one)]
            if top and len(top[0][1]) > 1:
                found.append((top[0][0] if len({len(line[1]) for line in top}) == 1 else math.inf, True))
            if found:
                ranks[separator] = min(found)
        best = [separator for separator, rank in ranks.items() if rank == min(ranks.values())]
        best += [_NONE] * (not best or (self.layout.no_header and ranks[best[0]][0] == math.inf))
        if len(best) > 1:
            words = [{v: k for k, v in _NAMED.items()}.get(one, f"'{one}'") for one in best]
            raise self.refuse(f"the separator could be {' or '.join(words)}; name it with `separator`")
        return best[0]

    def could_be_prose(self, top: list[Line], at: int) -> bool:
        """As with the message: I tried phone, text, email."""
        (number, names, _), below = top[at], top[at + 1 :]
        fits = 2 * sum(len(cells) == len(names) for _, cells, _ in below) >= len(below)
        if self.separator != "\t" and any(name.startswith(" ") for name in names[1:]):
            return bool(at) or self.source.suffix == ".txt" or not fits
        set_off = at and (top[at - 1][0] < number - 1 or len(top[0][1]) == len(names) or self.layout.text)
        return bool(at) and not (fits and (set_off or len(below) >= at))

    def _read(self) -> Iterator[str]:
        return read_lines(open_file(self.path, "rt", self._encoding), self.path, self._encoding)

    def lines(self) -> Iterator[Line]:
        last, separator, width = "", self.separator, 0
        source = ((last := line) for line in self._read())
        marks: dict[str, Any] = {"quotechar": None} if self._plain else {"skipinitialspace": self._spaced}
        reader = csv.reader(source, delimiter=separator, strict=True, **marks)
        edge = re.escape(separator)
        escaped = re.compile(rf'(^|{edge})"([^"\\]|\\[^"])*+\\"([^"\\]|\\.)*+"({edge}|\r?$)')
        while True:
            number, error, broken = reader.line_num + 1, None, False
            try:
                cells = next(reader)
            except StopIteration:
                return
            except csv.Error as fault:
                broken = reader.line_num > number or "expected after" not in str(fault)
                cells = last.rstrip("\r\n").split(separator)  # as in: "Cheap" is not the word
                if any(c[:1] == '"' and (c[-1] == '"' or c.count('"') % 2) for c in map(str.strip, cells)):
                    error = "a cell has quotation marks inside it that are not doubled"
            if '\\"' in last and not self._plain and (broken or error or escaped.search(last)):
                raise self.refuse(f"row {number:,} {_SPARK}")
            if broken:
                raise self.refuse(f"a quotation mark in line {number:,} is not closed, or that row {_SPARK}")
            content = "".join(cells)
            # Many programs write TSV without quoting, and there two stray marks swallow the rows between.
            if separator == "\t" and 0 < content.count("\t") == content.count("\n") * (width - 1):
                error = f"quotation marks join {reader.line_num - number + 1:,} lines that could be rows"
            width = len(cells) or width
            if number > 1 or not self.hinted:  # "" is how a lone empty cell is written
                yield number, cells if cells == [""] or content.strip() else [], error


class Output(Writer):
    def write(self, path: Path, answer: Callable[[Row], list[Any]]) -> None:
        table, columns, suffix = self.table, self.table.columns, suffix_of(path)
        separator, hint = "," if suffix == ".csv" else "\t", ""
        if isinstance(table, Input) and table.source.suffix == suffix and table.separator != _NONE:
            separator, hint = table.separator, f"sep={table.separator}\r\n" * table.hinted
        # Excel needs the byte-order mark to recognise UTF-8, and other programs trip over it.
        with open_file(path, "wt", "utf-8-sig" if table.from_excel else "utf-8") as file:
            file.write(hint)
            writer = csv.writer(file, delimiter=separator)
            writer.writerow(map(self._cell, [*columns, *self.added]))
            for row in table:
                writer.writerow(map(self._cell, [*map(row.cells.get, columns), *answer(row)]))

    def _cell(self, value: Any) -> str:
        if self.verbatim or not (isinstance(value, str) and _FORMULA.match(value)):
            return as_text(value)
        self.guarded += 1
        return "'" + value
