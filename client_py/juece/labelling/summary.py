"""What a run came to."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from juece.labelling.columns import Columns
from juece.tables import Row
from juece.values import quote

SHOWN_ERRORS, SHOWN_LABELS = 5, 10


@dataclass
class Summary:
    sources: list[str]  # the columns that the model read
    texts: int | None  # distinct ones, if they were counted
    checked: bool = False  # whether those that people have settled are left out of that count
    rows: int = 0
    errors: int = 0
    guarded: int = 0
    windowed: int = 0  # rows whose text was too long to read at once
    unmatched: int = 0  # checked texts that are in no row
    notes: list[str] = field(default_factory=list)
    first_errors: list[str] = field(default_factory=list)
    labels: dict[str, dict[str, int]] = field(default_factory=dict)  # by column
    totals: dict[str, int] = field(default_factory=dict)  # of rows or spans; a row may have several tags

    def add(self, row: Row, cells: list[Any], columns: Columns) -> None:
        """Count a row. If it is malformed, its error also gets the part that fits no column."""
        self.rows += 1
        if cells[-1] is not None:
            self.errors += 1
            if self.errors <= SHOWN_ERRORS:
                self.first_errors.append(f"row {row.number:,}: {cells[-1]}")
            if row.error and row.raw:
                cells[-1] += f": {row.raw}"
        for column, labels, spans in columns.labels(cells):
            counts = self.labels.setdefault(column, {})
            self.totals[column] = self.totals.get(column, 0) + (len(labels) if spans else 1)
            for label in labels:
                counts[label] = counts.get(label, 0) + 1

    def lines(self) -> Iterator[str]:
        kind = "unchecked" if self.checked else "distinct"
        texts = "" if self.texts is None else f" {kind} texts: {self.texts:,},"
        yield f"rows: {self.rows:,},{texts} errors: {self.errors:,}"
        if self.sources:
            yield f"  read from {', '.join(map(quote, self.sources))}"
        for column, counts in self.labels.items():
            ranked = sorted(counts.items(), key=lambda pair: -pair[1])
            total = self.totals.get(column) or sum(counts.values())  # a stored summary may have none
            shown = [f"{label} {count:,} ({count / total:.0%})" for label, count in ranked]
            if len(shown) > SHOWN_LABELS:
                shown[SHOWN_LABELS:] = [f"and {len(shown) - SHOWN_LABELS} more"]
            yield f"  {column}: {', '.join(shown) or 'none'}"
        yield from (f"  {error}" for error in self.first_errors)
        if self.errors > SHOWN_ERRORS:
            yield "  The output's error column has them all."
        if self.windowed:
            yield f"Rows that were too long to read at once, and were read in windows: {self.windowed:,}"
        if self.unmatched:
            yield f"Checked texts that are in no row of the input: {self.unmatched:,}"
        yield from self.notes
        if self.guarded:
            yield (
                f"Cells that a spreadsheet would run as formulas: {self.guarded:,}. Each got a leading "
                "apostrophe; `verbatim` or another format leaves them as they are."
            )
