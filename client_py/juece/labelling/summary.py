"""What a run came to."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from juece.tables import Row
from juece.tables.cells import as_text
from juece.values import quote

SHOWN_ERRORS, SHOWN_LABELS = 5, 10


@dataclass
class Summary:
    sources: list[str]  # the columns that the model read
    texts: int | None  # distinct ones, if they were counted
    rows: int = 0
    errors: int = 0
    guarded: int = 0
    first_errors: list[str] = field(default_factory=list)
    labels: dict[str, dict[str, int]] = field(default_factory=dict)  # by column

    def add(self, row: Row, cells: list[Any], counted: Mapping[int, str]) -> None:
        """Count a row. If it is malformed, its error also gets the part that fits no column."""
        self.rows += 1
        if cells[-1] is not None:
            self.errors += 1
            if self.errors <= SHOWN_ERRORS:
                self.first_errors.append(f"row {row.number:,}: {cells[-1]}")
            if row.error and row.raw:
                cells[-1] += f": {row.raw}"
        for place, column in counted.items():
            if (cell := cells[place]) is not None:
                counts = self.labels.setdefault(column, {})
                for label in [span["label"] for span in cell] if isinstance(cell, list) else [as_text(cell)]:
                    counts[label] = counts.get(label, 0) + 1

    def lines(self) -> Iterator[str]:
        texts = "" if self.texts is None else f" distinct texts: {self.texts:,},"
        yield f"rows: {self.rows:,},{texts} errors: {self.errors:,}"
        if self.sources:
            yield f"  read from {', '.join(map(quote, self.sources))}"
        for column, counts in self.labels.items():
            ranked = sorted(counts.items(), key=lambda pair: -pair[1])
            shown = [f"{label} {count:,} ({count / sum(counts.values()):.0%})" for label, count in ranked]
            if len(shown) > SHOWN_LABELS:
                shown[SHOWN_LABELS:] = [f"and {len(shown) - SHOWN_LABELS} more"]
            yield f"  {column}: {', '.join(shown) or 'none'}"
        yield from (f"  {error}" for error in self.first_errors)
        if self.errors > SHOWN_ERRORS:
            yield "  The last column of the output has all errors."
        if self.guarded:
            yield (
                f"Cells that a spreadsheet would run as formulas: {self.guarded:,}. Each got a leading "
                "apostrophe; `verbatim` or another format leaves them as they are."
            )
