"""Parquet, in one file or in parts."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import date, datetime, time, timedelta
from itertools import islice
from pathlib import Path
from typing import Any, TypeAlias
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq

from juece.errors import InvalidArgumentError
from juece.tables.cells import as_text
from juece.tables.table import Layout, Row, Source, Table, Writer
from juece.values import quote

BATCH_ROWS = 2048
GROUP_BYTES = 4 << 20  # of a row group that is written
MAX_FIELDS = 1000  # of a struct; an object with more is a map
_NULL = "__HIVE_DEFAULT_PARTITION__"
_TYPES = {bool: pa.bool_(), int: pa.int64(), float: pa.float64(), date: pa.date32(), time: pa.time64("us")}
_TYPES |= {datetime: pa.timestamp("us"), timedelta: pa.duration("us")}

Arrays: TypeAlias = tuple[list[Any], list[Row]]  # a batch's columns, and the same as rows


class Input(Table):
    def __init__(self, source: Source, layout: Layout) -> None:
        super().__init__(source, layout)
        self._unit = "us" if any(map(_outgrows_nanoseconds, source.files)) else "ns"
        schemas: list[Any] = []
        for path in source.files:
            with _open(path, self._unit) as file:
                schemas += file.schema_arrow, pa.schema((key, pa.string()) for key in self._keys(path, file))
        try:
            self.schema = pa.unify_schemas(schemas, promote_options="permissive")
        except pa.ArrowException as error:
            raise self.refuse(f"two columns have one name, or the parts' types differ: {error}") from None
        self.columns = self.schema.names

    def _keys(self, path: Path, file: Any) -> dict[str, str | None]:
        """The columns that are in the names of a part's folders, as in year=2026."""
        folders = path.parent.parts if self.source.files != [self.path] else ()
        return {
            key: None if value == _NULL else unquote(value)
            for key, value in (name.split("=", 1) for name in folders if "=" in name)
            if key not in file.schema_arrow.names
        }

    def __iter__(self) -> Iterator[Row]:
        return (row for _, rows in self.batches() for row in rows)

    def batches(self) -> Iterator[Arrays]:
        done = 0
        for path in self.source.files:
            with _open(path, self._unit) as file:
                keys, absent = self._keys(path, file), set(self.columns) - set(file.schema_arrow.names)
                for batch in file.iter_batches(BATCH_ROWS, use_threads=False):
                    own = {name: pa.repeat(keys.get(name), len(batch)) for name in absent}
                    own |= zip(batch.schema.names, batch.columns, strict=True)
                    arrays = [own[field.name].cast(field.type) for field in self.schema]
                    yield arrays, rows_of(self.columns, arrays, done + 1)
                    done += len(batch)


@contextmanager
def _open(path: Path, unit: str) -> Iterator[Any]:
    options = {"buffer_size": 1 << 20, "pre_buffer": False, "coerce_int96_timestamp_unit": unit}
    try:
        with pq.ParquetFile(path, **options) as file:
            yield file
    except (pa.ArrowException, OSError, ValueError, OverflowError) as error:
        raise InvalidArgumentError(f"{path}: cannot be read as Parquet: {error}") from None


def _outgrows_nanoseconds(path: Path) -> bool:
    """Spark's INT96 times reach the year 9999, and nanoseconds wrap round after 2262."""
    with _open(path, "ns") as fine, _open(path, "us") as coarse:
        names = [leaf.path.partition(".")[0] for leaf in fine.schema if leaf.physical_type == "INT96"]
        if not names:
            return False
        pairs = zip(fine.iter_batches(columns=names), coarse.iter_batches(columns=names), strict=True)
        return any(not ns.cast(us.schema, safe=False).equals(us) for ns, us in pairs)


def rows_of(names: list[str], arrays: list[Any], first: int = 1) -> list[Row]:
    lines = enumerate(zip(*map(_values, arrays), strict=True), first)
    return [Row(number, dict(zip(names, cells, strict=True))) for number, cells in lines]


def _values(array: Any) -> Any:
    kind = array.type
    if kind == pa.float32():  # or 0.1 would be 0.10000000149011612
        array = array.cast(pa.string()).cast(pa.float64())
    if getattr(kind, "unit", None) != "ns":
        return array.to_pylist()
    # Python's times end at microseconds, so a finer one is text.
    parts = [(None, 0) if n is None else divmod(n, 1000) for n in array.cast(pa.int64()).to_pylist()]
    if pa.types.is_timestamp(kind):
        coarse = pa.timestamp("us", kind.tz)
    else:
        coarse = _TYPES[timedelta if pa.types.is_duration(kind) else time]
    times = pa.array([micros for micros, _ in parts], coarse).to_pylist()
    return [_finer(value, nanos) if nanos else value for value, (_, nanos) in zip(times, parts, strict=True)]


def _finer(value: Any, nanos: int) -> str:
    if isinstance(value, timedelta) and value.days < 0:
        return "-" + _finer(-value - timedelta(microseconds=1), 1000 - nanos)
    return re.sub(r"(:\d\d:\d\d)(\.\d+)?", lambda m: f"{m[1]}{m[2] or '.000000'}{nanos:03}", as_text(value))


class Output(Writer):
    def write(self, path: Path, answer: Callable[[Row], list[Any]]) -> None:
        table = self.table
        own, batches = (table.schema, table.batches()) if isinstance(table, Input) else _as_arrow(table)
        types = [_TYPES.get(kind, pa.string()) for kind in self.added.values()]
        schema = pa.schema([*own, *zip(self.added, types, strict=True)], own.metadata)
        with pq.ParquetWriter(path, schema) as writer:
            group: list[Any] = []
            for arrays, rows in batches:
                if sum(batch.nbytes for batch in group) >= GROUP_BYTES:
                    writer.write_table(pa.Table.from_batches(group))
                    group = []
                added = map(_array, zip(*map(answer, rows), strict=True), types)
                group.append(pa.record_batch([*arrays, *added], schema=schema))
            writer.write_table(pa.Table.from_batches(group, schema))


def _as_arrow(table: Table) -> tuple[Any, Iterator[Arrays]]:
    """A schema that fits every row, and the table's batches."""
    shapes = {name: _Shape() for name in table.columns}
    for row in table:
        for name, value in row.cells.items():
            shapes[name].add(value)
    if mixed := [name for name, shape in shapes.items() if shape.type() is None]:
        table.report(f"columns that no Parquet type fits are written as text: {quote(mixed)}")
    schema = pa.schema((name, pa.string() if name in mixed else one.type()) for name, one in shapes.items())

    def batches(source: Iterator[Row]) -> Iterator[Arrays]:
        while rows := list(islice(source, BATCH_ROWS)):
            yield [_array([row.cells.get(field.name) for row in rows], field.type) for field in schema], rows

    return schema, batches(iter(table))


class _Shape:
    """The type that fits some values exactly. Arrow's own inference would take true beside 1.5 for 1.0."""

    def __init__(self) -> None:
        self.kinds: set[type] = set()
        self.inner: defaultdict[str | None, _Shape] = defaultdict(_Shape)  # by key; a list's items have none
        self.greatest = 0

    def add(self, value: Any) -> None:
        self.kinds.add(kind := type(value))
        if kind is int:
            self.greatest = max(self.greatest, abs(value))
        elif (kind is dict or kind is list) and len(self.inner) <= MAX_FIELDS:
            for key, item in value.items() if kind is dict else ((None, item) for item in value):
                self.inner[key].add(item)

    def type(self) -> Any:
        """None if there is none."""
        kinds = {str if issubclass(kind, str) else kind for kind in self.kinds - {type(None)}} or {str}
        inner = {key: shape.type() for key, shape in self.inner.items()}
        if self.greatest > (2**53 if float in kinds else 2**63 - 1) or None in inner.values():
            return None
        if kinds == {list}:
            return pa.list_(inner.get(None, pa.string()))
        if kinds == {dict}:
            return pa.struct(inner) if 0 < len(inner) <= MAX_FIELDS else None
        if float in kinds:
            kinds.discard(int)
        return _TYPES.get(kinds.pop(), pa.string()) if len(kinds) == 1 else None


def _array(cells: Any, kind: Any) -> Any:
    if kind == pa.string():
        cells = [None if cell is None else as_text(cell) for cell in cells]
    return pa.array(cells, kind)
