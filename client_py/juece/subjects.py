"""Relation records, whose `subject` goes into the name of each type."""

from itertools import islice

from juece.tables import Table
from juece.tables.cells import as_text, is_blank

SUBJECT = "subject"
_SAMPLE_ROWS = 100


def holds_relations(table: Table) -> bool:
    """Whether most subjects occur in their row's text, as a relation's does and a letter's seldom does."""
    found = []
    for row in islice(table, _SAMPLE_ROWS if SUBJECT in table.columns else 0):
        others = dict(row.cells)
        if not is_blank(subject := others.pop(SUBJECT, None)):
            found.append(any(as_text(subject) in as_text(cell) for cell in others.values()))
    return 2 * sum(found) > len(found)
