"""Which column holds a question's labels, and what `juece label` or `juece review` left of their origin."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from juece.errors import InvalidArgumentError
from juece.states import candidates, pick
from juece.tables import Table
from juece.tables.cells import as_text, is_blank
from juece.tables.table import matching
from juece.values import quote

CHANCE = 0.001  # that a random sample is taken for a picked one
# In a sheet of `juece review`. The marks are in every row, so that they outlast sorting, pasting and CSV.
CHOSEN_FOR, SUGGESTED, AS_JSON = "chosen_for", "_model_suggests", " (JSON)"


class Marks:
    """What `juece review` wrote beside the labels, if the table is its sheet."""

    def __init__(self, columns: Sequence[str], questions: Sequence[str]) -> None:
        self.columns = matching(columns, [CHOSEN_FOR, *(name + SUGGESTED for name in questions)])
        self._purpose = matching(columns, [CHOSEN_FOR])

    def _mark(self, cells: Mapping[str, Any]) -> str:
        return "".join(as_text(cells.get(name)) for name in self._purpose).strip().casefold()

    def is_audit(self, cells: Mapping[str, Any]) -> bool:
        return self._mark(cells).startswith("audit")

    def is_picked(self, cells: Mapping[str, Any]) -> bool:
        """In such a sheet, only a row that says so is from a random sample."""
        return bool(self.columns) and not self.is_audit(cells)

    def holds_json(self, cells: Mapping[str, Any]) -> bool:
        return self._mark(cells).endswith(AS_JSON.casefold())


class GoldColumns:
    """Each is found when a row first needs it, since a row may bring questions of its own."""

    def __init__(self, table: Table, named: Mapping[str, str]) -> None:
        self._table, self.named = table, named
        self.found: dict[tuple[str, bool], str] = {}
        self.unchecked: set[str] = set()  # the questions whose column holds a model's answers
        self.picked: list[str] = []  # and those whose labelled rows are no random sample

    def of(self, question: str, only: bool) -> str:
        """The column of a row's `only` question may also be called gold or label."""
        if (question, only) not in self.found:
            self.found[question, only] = self._find(question, only)
        return self.found[question, only]

    def _find(self, question: str, only: bool) -> str:
        columns, named = self._table.columns, self.named.get(question)
        usual = [question, f"gold_{question}", f"{question}_gold", *(("gold", "label") if only else ())]
        found = matching(columns, usual) if named is None else candidates(self._table, named)
        found = [one for one in found if not _holds_answers(columns, one)] or found
        if len(found) != 1:
            raise InvalidArgumentError(
                f"name the column with the labels of question {quote(question)}, as "
                f"`gold=QUESTION=COLUMN`; it could be {', '.join(map(quote, (found or columns)[:50]))}"
            )
        column, answers = found[0], _holds_answers(columns, found[0])
        if named is None and (answers or f"{column}_confidence" in columns):
            raise InvalidArgumentError(
                f"{quote(column)} looks like the answers of juece label, which the model would agree "
                "with. Name the column with the checked labels, as `gold=QUESTION=COLUMN`"
            )
        if answers:
            self.unchecked.add(question)
        elif _is_picked(self._table, question, column):
            self.picked.append(question)
        return column


def _holds_answers(columns: Sequence[str], column: str) -> bool:
    """Whether `juece label` wrote this column, perhaps under another name."""
    stems = {column, column.removesuffix("_level")}
    if column in columns[:-1]:  # the next column tells its old name, which no other then has
        stem = columns[columns.index(column) + 1].removesuffix("_confidence").removesuffix("_level")
        if stem not in columns:
            stems.add(stem)
    return any(_is_answered(columns, stem) for stem in stems)


def _is_picked(table: Table, question: str, column: str) -> bool:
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
