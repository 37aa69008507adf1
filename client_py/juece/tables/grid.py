"""What text files and sheets share: rows of cells under a header that may not be at the top."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import Any, TypeAlias

from juece.tables.cells import as_text, dump, is_blank
from juece.tables.table import MAX_COLUMNS, TEXT_NAMES, Row, Table, matching
from juece.values import quote

Line: TypeAlias = tuple[int, list[Any], str | None]  # a row's number, its cells (none if blank) and its fault

TOP_ROWS = 40  # in which the header is looked for


class Grid(Table):
    exact_cells = False  # a sheet's are. In text, a cell too many may mean that the others have shifted

    @abstractmethod
    def lines(self) -> Iterator[Line]: ...

    def top(self) -> Iterator[Line]:
        start = self.layout.header_row or 1
        return islice((line for line in self.lines() if line[1] and line[0] >= start), TOP_ROWS)

    def names_text(self, line: Line) -> bool:
        return bool(matching([as_text(cell) for cell in line[1]], self.layout.text or TEXT_NAMES))

    def could_be_prose(self, top: list[Line], at: int) -> bool:
        """Whether the row that looks like a header may be one message among others."""
        return False

    def heading(self, header: Line) -> tuple[list[str], int]:
        """The columns' names, and the last row that they take."""
        return [as_text(cell) for cell in header[1]], header[0]

    def find_header(self) -> Line:
        """The first row, unless a clearly fuller one below it names the text column."""
        if not (top := list(self.top())):
            raise self.refuse("there is no header row; the table is empty")
        if self.layout.no_header or self.layout.header_row:
            return top[0] if self.layout.header_row else (0, [], None)
        naming = [at for at, line in enumerate(top) if self.names_text(line)]
        possible = [at for at in naming if all(_is_title(line, top[at]) for line in top[:at])]
        likely = [at for at in possible if not self.could_be_prose(top, at)]
        if len(likely) == 1 or (not possible and len(top[0][1]) > 1):
            return top[max(likely, default=0)]
        first, other = top[0][0], top[max(possible or naming[:1], default=0)][0]
        title = f", a title above the header in row {other} (give `header_row={other}`)" * (other > first)
        raise self.refuse(
            f"is row {first} the header (give `header_row={first}`){title}, or a text to label in a file "
            "with no header (give `no_header`)?"
        )

    def settle(self, header: Line) -> None:
        """Find the columns, which are those with a name or a value, and report the rows that are left out."""
        names, self._top = self.heading(header)
        self._width = MAX_COLUMNS + 1 if self.exact_cells or self.layout.no_header else len(names)
        used = {place for place, name in enumerate(names) if not is_blank(name)}
        named, above, count, blank, too_long = len(used) == len(names), [], 0, 0, 0
        for number, cells, _ in self.lines():
            if number <= self._top:
                above += [number] * (bool(cells) and number < header[0])
                continue
            count, blank = count + bool(cells), blank + (not cells)
            if not named or len(cells) > len(names):
                filled = {place for place, cell in enumerate(cells) if not is_blank(cell)}
                too_long += max(filled, default=-1) >= len(names)
                used.update(place for place in filled if place < self._width)
        if not (self.layout.no_header or self.layout.header_row):
            self.advice = f". If row {header[0]} is not the header, give `header_row` or `no_header`"
        if too_long * 2 > count and names and not (self.exact_cells and self.names_text(header)):
            raise self.refuse(f"most rows have more cells than the header{self.advice}")
        self._name_columns(names, sorted(used) or [0])
        if above:
            rows = f"rows {above[0]} to {above[-1]} are" if above[1:] else f"row {above[0]} is"
            self.report(f"the header is row {header[0]}, so {rows} left out as a title")
        if blank:
            self.report(f"blank rows left out: {blank:,}")

    def _name_columns(self, names: list[str], used: list[int]) -> None:
        if len(used) > MAX_COLUMNS:
            raise self.refuse(f"there are more than {MAX_COLUMNS:,} columns")
        unnamed = [place for place in used if place < len(names) and is_blank(names[place])]
        made = {place: f"column{place + 1}" for place in used if place >= len(names) or place in unnamed[1:]}
        lone = len(used) == 1 and not names
        self.places = {place: "text" if lone else made.get(place) or names[place] for place in used}
        self.columns = list(self.places.values())
        for name, times in Counter(self.columns).items():
            if times > 1:
                raise self.refuse(f"{times} columns are called {quote(name)}{self.advice}")

    def __iter__(self) -> Iterator[Row]:
        places, width = self.places.items(), self._width
        for number, cells, error in self.lines():
            if cells and number > self._top:
                named, surplus = {name: cells[at] for at, name in places if at < len(cells)}, None
                if len(cells) > width and not all(map(is_blank, cells[width:])):
                    error = f"the row has {len(cells)} cells, but the header has {width}"
                    surplus = dump(cells[width:])
                yield Row(number, named, error, surplus)


def _is_title(line: Line, header: Line) -> bool:
    own, names = ([at for at, cell in enumerate(one[1]) if not is_blank(cell)] for one in (line, header))
    short = len(own) <= 1 or (len(own) <= max(2, len(names) // 2) and own[-1] < names[-1])
    return short and len(own) < len(names)
