"""JSON: one object a line, or an array of objects."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from juece import values
from juece.tables.cells import Unreadable, as_json, dump
from juece.tables.table import MAX_COLUMNS, Layout, Row, Source, Table, Writer, suffix_of
from juece.tables.text import MAX_LINE, find_encoding, naming_faults, open_file, read_lines

_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
_BREAK = re.compile(r"[\r\n]\s*")  # never inside a string
_START = re.compile(r"\ufeff?\s*\[\s*")  # of an array
_AFTER = re.compile(r"\s*(,\s*(?=\S)|(?=\]\s*\Z))")  # an element: up to the next one, or to the array's end
_BLOCK = 1 << 16  # characters that are read at once
_decode = json.JSONDecoder(object_pairs_hook=values.unique).decode
_skip = json.JSONDecoder(parse_int=str).raw_decode


class Input(Table):
    def __init__(self, source: Source, layout: Layout) -> None:
        super().__init__(source, layout)
        self._encoding = layout.encoding or find_encoding(source.files[0], self.path)
        with self._open() as file:
            self._is_array = bool(_START.match(file.read(_BLOCK)))
        keys: dict[str, None] = {}
        first, count = None, 0
        for row in self:
            first, count = first or row, count + 1
            keys.update(dict.fromkeys(row.cells))
            if len(keys) > MAX_COLUMNS:
                raise self.refuse(f"the rows have more than {MAX_COLUMNS:,} different keys")
        if first and source.suffix == ".json" and not self._is_array and (first.error or count == 1):
            raise self.refuse("a .json file must hold an array of rows, or several rows with one a line")
        if not keys:
            raise self.refuse(
                f"line {first.number:,}: {first.error}" if first and first.error else "the table is empty"
            )
        self.columns = list(keys)

    @contextmanager
    def _open(self) -> Iterator[IO[str]]:
        encoding = self._encoding
        with naming_faults(self.path, encoding), open_file(self.source.files[0], "rt", encoding) as file:
            yield file

    def __iter__(self) -> Iterator[Row]:
        with self._open() as file:
            lines = self._elements(file) if self._is_array else read_lines(file, self.path, self._encoding)
            yield from parse_rows(lines)

    def _elements(self, file: IO[str]) -> Iterator[str]:
        """Each element as it is written, on one line. Only a little of the array is held at a time."""
        held, at, number, ended = _START.sub("", file.read(_BLOCK), 1), 0, 1, False
        while not held.startswith("]", at):
            after = None
            with suppress(ValueError, RecursionError):
                after = _AFTER.match(held, _skip(held, at)[1])
            if after and (ended or "," in after[0]):  # or more may follow what looks like the end
                yield _BREAK.sub("", held[at : after.start()])
                at, number = after.end(), number + 1
            elif ended or len(held) - at > MAX_LINE:
                raise self.refuse(f"the JSON array is not valid, or too long, at row {number:,}")
            else:
                more = file.read(max(len(held) - at, _BLOCK))
                held, at, ended = (held[at:] + more).lstrip(), 0, not more


def parse_rows(lines: Iterable[str]) -> Iterator[Row]:
    return (_row(number, line) for number, line in enumerate(map(str.strip, lines), 1) if line)


def _row(number: int, line: str) -> Row:
    try:
        cells = _decode(line)
        if _SURROGATE.search(line) or line.count("[") + line.count("{") > values.MAX_DEPTH:
            cells = _writable(cells, values.MAX_DEPTH)
        if isinstance(cells, dict):
            return Row(number, cells, None, line)
        cause = "is not a JSON object"
    except json.JSONDecodeError as error:
        cause = f"is not valid JSON: {error.msg} (column {error.colno})"
    except RecursionError:
        cause = "is nested too deeply"
    except ValueError:
        cause = "gives a key twice, or has too long a number"
    return Row(number, {}, f"the line {cause}", line)


def _writable(value: Any, depth: int) -> Any:
    """No format can write half a character, so its escape is spelt out."""
    if isinstance(value, str):
        spelt = value.encode(errors="backslashreplace").decode()
        return value if spelt == value else Unreadable(spelt).because("half a character, as of a cut emoji")
    if isinstance(value, dict | list) and not depth:
        raise RecursionError
    if isinstance(value, dict):
        return {_writable(key, 0): _writable(item, depth - 1) for key, item in value.items()}
    return [_writable(item, depth - 1) for item in value] if isinstance(value, list) else value


def line_of(row: Row, added: dict[str, Any]) -> str:
    """JSON is kept as it was written, since parsing it would round its numbers."""
    own = row.raw if row.raw and not row.error else dump(as_json(row.cells))
    return f"{own[:-1]},{dump(added)[1:]}" if row.cells else dump(added)


class Output(Writer):
    def write(self, path: Path, answer: Callable[[Row], list[Any]]) -> None:
        lines = (line_of(row, dict(zip(self.added, answer(row), strict=True))) for row in self.table)
        with open_file(path, "wt", "utf-8") as file:
            if suffix_of(path) == ".json":
                file.write(f"[\n{next(lines, '')}")
                file.writelines(f",\n{line}" for line in lines)
                file.write("\n]\n")
            else:
                file.writelines(f"{line}\n" for line in lines)
