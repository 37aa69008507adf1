"""Where a file's labels came from, as far as the columns that `juece label` left beside them tell."""

from collections.abc import Sequence
from contextlib import suppress

from juece.states import pick
from juece.tables import Table
from juece.tables.cells import as_text, is_blank

CHANCE = 0.001  # that a random sample is taken for a picked one


def holds_answers(columns: Sequence[str], column: str) -> bool:
    """Whether `juece label` wrote this column, perhaps under another name."""
    stems = {column, column.removesuffix("_level")}
    for following in columns[columns.index(column) + 1 :][:1] if column in columns else ():
        stem = following.removesuffix("_confidence").removesuffix("_level")
        if stem not in columns:
            stems.add(stem)
    return any(_is_answered(columns, stem) for stem in stems)


def is_picked(table: Table, question: str, column: str) -> bool:
    """Whether the rows with a label are far surer or less sure than the rest, as those sent to review are."""
    for name in table.columns:
        stem = name.removesuffix("_confidence")
        if stem != name and stem.endswith(question) and _is_answered(table.columns, stem):
            break
    else:
        return False
    confidences: dict[bool, list[float]] = {True: [], False: []}
    for row in table:
        with suppress(ValueError):  # a row that failed has none
            confidence = float(as_text(row.cells.get(name)).replace(",", "."))
            confidences[is_blank(pick(row.cells, column))].append(confidence)
    if not all(confidences.values()):
        return False
    from scipy.stats import mannwhitneyu  # slow to import

    return bool(mannwhitneyu(*confidences.values(), method="asymptotic", nan_policy="omit").pvalue < CHANCE)


def _is_answered(columns: Sequence[str], stem: str) -> bool:
    """A confidence alone does not show it, as labels by people may have one too."""
    if f"{stem}_confidence" in columns and any(name.endswith("error") for name in columns):
        return True
    return any(name == f"{stem}_route" or name.startswith(f"{stem}_p_") for name in columns)
