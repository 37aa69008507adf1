"""DataFrames of pandas or Polars. Neither is imported before the caller has done so."""

import sys
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any

from juece.errors import InvalidArgumentError
from juece.tables.table import Layout, Row, Source, Table

PAGE = 2048  # rows that are Python objects at one time
_PANDAS: dict[type, Any] = {str: "string", bool: "boolean", int: "Int64", float: "float64", list: "object"}
_POLARS: dict[type, Any] = {str: str, bool: bool, int: int, float: float, list: None}


class Frame(Table):
    def __init__(self, frame: Any, layout: Layout) -> None:
        super().__init__(Source(Path("the frame"), "", []), layout)
        for name in "pandas", "polars":
            if name in sys.modules and isinstance(frame, sys.modules[name].DataFrame):
                self._frame, self._library, self._is_pandas = frame, sys.modules[name], name == "pandas"
                break
        else:
            ways = [way for way in ("collect", "to_frame", "to_pandas") if hasattr(type(frame), way)]
            raise InvalidArgumentError(
                f"the rows must be a DataFrame of pandas or Polars, not {type(frame).__name__}"
                + "".join(f"; call its .{way}()" for way in ways[:1])
            )
        self._keys = {str(key): key for key in frame.columns}
        if self._is_pandas and frame.columns.nlevels > 1:
            raise self.refuse("the columns have several levels of names; flatten them")
        self.set_columns(list(map(str, frame.columns)))

    def read_only(self, fields: list[str]) -> None:
        """From now on, leave out of the rows the columns that hold none of these."""
        self._keys = {
            name: key
            for name, key in self._keys.items()
            if any(field == name or field.startswith(f"{name}.") for field in fields)
        }

    def __iter__(self) -> Iterator[Row]:
        rows = self._frame.iloc if self._is_pandas else self._frame
        for start in range(0, len(self._frame), PAGE):
            page = rows[start : start + PAGE]
            lines = zip(*(self._values(page[key]) for key in self._keys.values()), strict=True)
            for number, cells in enumerate(lines, start + 1):
                yield Row(number, dict(zip(self._keys, cells, strict=True)))

    def _values(self, series: Any) -> list[Any]:
        if self._is_pandas:
            return list(map(_plain, series.astype(object).where(series.notna(), None)))
        return list((series.fill_nan(None) if series.dtype.is_float() else series).to_list())

    def widened(self, added: Mapping[str, type], rows: Iterable[list[Any]]) -> Any:
        """A new frame of the same kind, with these cells after each row's own."""
        library, rows = self._library, iter(rows)
        pages = [self._page(added, list(islice(rows, PAGE))) for _ in range(0, len(self._frame) or 1, PAGE)]
        if not self._is_pandas:
            return self._frame.hstack(library.concat(pages, how="vertical_relaxed"))
        wider = library.concat([self._frame, library.concat(pages).set_axis(self._frame.index)], axis=1)
        wider.attrs = dict(self._frame.attrs)
        return wider

    def _page(self, added: Mapping[str, type], rows: list[list[Any]]) -> Any:
        library, dtypes, columns = self._library, _PANDAS if self._is_pandas else _POLARS, {}
        for place, (name, kind) in enumerate(added.items()):
            columns[name] = library.Series([row[place] for row in rows], dtype=dtypes[kind])
        return library.DataFrame(columns)


def _plain(cell: Any) -> Any:
    """pandas keeps lists and the numbers in them as NumPy's."""
    if type(cell).__module__ == "numpy":
        cell = cell.tolist()
    if isinstance(cell, dict):
        return {key: _plain(item) for key, item in cell.items()}
    return list(map(_plain, cell)) if isinstance(cell, list) else cell
