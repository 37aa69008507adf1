"""A file's bad rows, for one message that names them all."""

SHOWN_CAUSES, SHOWN_RANGES = 200, 50  # the ranges of rows are for each cause


class Faults:
    def __init__(self) -> None:
        self._rows: dict[str, list[int]] = {}  # by cause

    def add(self, row: int, cause: str) -> None:
        shown = cause in self._rows or len(self._rows) < SHOWN_CAUSES
        self._rows.setdefault(cause if shown else "other causes", []).append(row)

    def __bool__(self) -> bool:
        return bool(self._rows)

    def __str__(self) -> str:
        lines = [f"{_listed(rows)}: {cause}" for cause, rows in self._rows.items()]
        if len(lines) > 1:
            lines.insert(0, f"bad rows: {len(set().union(*self._rows.values())):,}")
        return "\n  ".join(lines)


def _listed(rows: list[int]) -> str:
    ranges: list[list[int]] = []
    for row in rows:
        if ranges and row <= ranges[-1][1] + 1:
            ranges[-1][1] = row
        else:
            ranges.append([row, row])
    shown = ", ".join(
        f"{first}-{last}" if last > first else str(first) for first, last in ranges[:SHOWN_RANGES]
    )
    more = sum(last - first + 1 for first, last in ranges[SHOWN_RANGES:])
    return f"{'rows' if len(rows) > 1 else 'row'} {shown}" + (f" and {more:,} more" if more else "")
