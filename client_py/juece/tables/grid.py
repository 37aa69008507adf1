"""What text files and sheets share: rows of cells under a header that may not be at the top."""

from abc import abstractmethod
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

from juece.tables.cells import as_text, dump, is_blank
from juece.tables.table import MAX_COLUMNS, TEXT_NAMES, Row, Table, matching

TOP_ROWS = 40  # in which the header is looked for


class Line(NamedTuple):
    number: int
    cells: list[Any]  # none if it is blank
    error: str | None = None

    def filled(self) -> list[int]:
        return [place for place, cell in enumerate(self.cells) if not is_blank(cell)]


class Grid(Table):
    exact_cells = False  # a sheet's are. In text, a cell too many may mean that the others have shifted
    places: dict[int, str]  # each column's name, by its place in a line

    @abstractmethod
    def lines(self) -> Iterator[Line]: ...

    def top(self) -> Iterator[Line]:
        start = self.layout.header_row or 1
        return islice((line for line in self.lines() if line.cells and line.number >= start), TOP_ROWS)

    def names_text(self, line: Line) -> bool:
        """Whether a cell of it is the name of the text column."""
        return bool(matching([as_text(cell) for cell in line.cells], self.layout.text or TEXT_NAMES))

    def could_be_prose(self, top: list[Line], at: int) -> bool:
        """Whether the row that looks like a header may be one message among others."""
        return False

    def heading(self, header: Line) -> tuple[list[str], int]:
        """The columns' names, and the last row that they take."""
        return [as_text(cell) for cell in header.cells], header.number

    def find_header(self) -> Line:
        """The first row, unless a clearly fuller one below it names the text column."""
        if not (top := list(self.top())):
            raise self.refuse("there is no header row; the table is empty")
        if self.layout.no_header:
            return Line(0, [])
        if self.layout.header_row:
            return top[0]
        naming = [at for at, line in enumerate(top) if self.names_text(line)]
        possible = [at for at in naming if all(_is_title(line, top[at]) for line in top[:at])]
        likely = [at for at in possible if not self.could_be_prose(top, at)]
        if len(likely) == 1:
            return top[likely[0]]
        if not possible and len(top[0].cells) > 1:
            return top[0]
        first, other = top[0].number, top[max(possible or naming[:1], default=0)].number
        title = f", a title above the header in row {other} (give `header_row={other}`)"
        raise self.refuse(
            f"is row {first} the header (give `header_row={first}`){title if other > first else ''}, or a "
            "text to label in a file with no header (give `no_header`)?"
        )

    def find_columns(self) -> None:
        """Those with a name or a value. This reads every row, and reports those that are left out."""
        header = self.find_header()
        names, self._header_end = self.heading(header)
        self._width = MAX_COLUMNS + 1 if self.exact_cells or self.layout.no_header else len(names)
        if not (self.layout.no_header or self.layout.header_row):
            self.advice = f". If row {header.number} is not the header, give `header_row` or `no_header`"
        used = {place for place, name in enumerate(names) if not is_blank(name)}
        all_named = len(used) == len(names)
        titles, rows, blank, too_long = [], 0, 0, 0
        for line in self.lines():
            if line.number <= self._header_end:
                if line.cells and line.number < header.number:
                    titles.append(line.number)
            elif not line.cells:
                blank += 1
            else:
                rows += 1
                if not all_named or len(line.cells) > len(names):
                    filled = line.filled()
                    too_long += max(filled, default=-1) >= len(names)
                    used.update(place for place in filled if place < self._width)
        notes_beside = self.exact_cells and self.names_text(header)
        if 2 * too_long > rows and names and not notes_beside:
            raise self.refuse(f"most rows have more cells than the header{self.advice}")
        self._name_columns(names, sorted(used) or [0])
        if titles:
            left_out = f"rows {titles[0]} to {titles[-1]} are" if len(titles) > 1 else f"row {titles[0]} is"
            self.report(f"the header is row {header.number}, so {left_out} left out as a title")
        if blank:
            self.report(f"blank rows left out: {blank:,}")

    def _name_columns(self, names: list[str], used: list[int]) -> None:
        if len(used) > MAX_COLUMNS:
            raise self.refuse(f"there are more than {MAX_COLUMNS:,} columns")
        self.places, has_blank = {}, False
        for place in used:
            if place >= len(names):
                self.places[place] = "text" if len(used) == 1 and not names else f"column{place + 1}"
            elif is_blank(names[place]) and has_blank:
                self.places[place] = f"column{place + 1}"
            else:  # one name may stay blank, as that of pandas' index does
                self.places[place] = names[place]
                has_blank |= is_blank(names[place])
        self.set_columns(list(self.places.values()))

    def __iter__(self) -> Iterator[Row]:
        places, width = self.places.items(), self._width
        for number, cells, error in self.lines():
            if cells and number > self._header_end:
                named, surplus = {name: cells[at] for at, name in places if at < len(cells)}, None
                if len(cells) > width and not all(map(is_blank, cells[width:])):
                    error = f"the row has {len(cells)} cells, but the header has {width}"
                    surplus = dump(cells[width:])
                yield Row(number, named, error, surplus)


def _is_title(line: Line, header: Line) -> bool:
    """A title fills one cell, or a few on the left, as in: Exported by, Ann."""
    own, names = line.filled(), header.filled()
    short = len(own) <= 1 or (len(own) <= max(2, len(names) // 2) and own[-1] < names[-1])
    return short and len(own) < len(names)
