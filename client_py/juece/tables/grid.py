"""What CSV files and sheets share: rows of cells under a header that may not be at the top."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, NamedTuple, TypeAlias

from juece.tables.cells import as_json, as_text, dump, is_blank
from juece.tables.table import MAX_COLUMNS, TEXT_NAMES, Layout, Row, Table, matching
from juece.values import quote

Line: TypeAlias = tuple[int, list[Any]]  # a row's number and its cells

HEADER_SEARCH = 20  # rows


class Header(NamedTuple):
    """The likelier of two headers compares as the greater."""

    names_text: bool
    filled: int
    number: int
    names: list[str]


def find_header(lines: Iterable[Line], layout: Layout) -> Header | None:
    """The first row, unless a fuller one below it names the text column, which makes the first a title."""
    first, widest, furthest = None, 0, 0
    below = (line for line in lines if line[0] >= (layout.header_row or 1))
    for number, cells in islice(below, 1 if layout.header_row else HEADER_SEARCH):
        names = [as_text(cell) for cell in cells]
        places = [place for place, name in enumerate(names, 1) if not is_blank(name)]
        filled, reach = len(places), max(places, default=0)
        header = Header(bool(matching(names, layout.text or TEXT_NAMES)), filled, number, names)
        # A header with an unnamed column is no title, even if the word "text" is among the data below it.
        titled = widest <= 1 or (widest <= max(2, filled // 2) and furthest < reach)
        if header.names_text and filled > widest and titled:
            return header
        first, widest, furthest = first or header, max(widest, filled), max(furthest, reach)
    return first


class Grid(Table):
    @abstractmethod
    def lines(self) -> Iterator[Line]:
        """The rows that are not blank."""

    def settle(self, header: Header | None) -> None:
        """Find the columns: those with a name or a value."""
        if header is None:
            raise self.refuse("there is no header row; the table is empty")
        self._top, self._width = header.number, len(header.names)
        unused = {place for place, name in enumerate(header.names) if is_blank(name)}
        count = too_long = 0
        for _, cells in self._body():
            count += 1
            too_long += bool(self._surplus(cells))
            if unused:
                unused -= {place for place, cell in enumerate(cells) if not is_blank(cell)}
        self._places = {place: name for place, name in enumerate(header.names) if place not in unused}
        self.columns = list(self._places.values())
        advice = f"If row {self._top} is not the header, give `header_row`"
        if too_long * 2 > count:
            raise self.refuse(
                f"most rows have more cells than the header. {advice}; if it is, put quotation marks "
                "around the texts that hold a separator"
            )
        if len(self.columns) > MAX_COLUMNS:
            raise self.refuse(f"there are {len(self.columns):,} columns; the limit is {MAX_COLUMNS:,}")
        for name, times in Counter(self.columns).items():
            if times > 1:
                called = "have no name" if is_blank(name) else f"are called {quote(name)}"
                raise self.refuse(f"{times} columns {called}. {advice}")

    def __iter__(self) -> Iterator[Row]:
        for number, cells in self._body():
            named = {name: cells[place] for place, name in self._places.items() if place < len(cells)}
            if surplus := self._surplus(cells):
                error = f"the row has {len(cells)} cells, but the header has {self._width}"
                yield Row(number, named, error, dump(as_json(surplus)))
            else:
                yield Row(number, named)

    def _body(self) -> Iterator[Line]:
        return (line for line in self.lines() if line[0] > self._top)

    def _surplus(self, cells: list[Any]) -> list[Any]:
        rest = cells[self._width :]
        return [] if all(map(is_blank, rest)) else rest
