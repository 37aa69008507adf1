"""A workbook to fill in, with drop-down lists."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from juece.tables.excel import Output
from juece.tables.table import Table
from juece.tables.workbook import OPTIONS

_PROMPT = 120  # characters; Excel refuses more than 255 UTF-16 units


class Field(NamedTuple):
    question: str
    options: Mapping[str, str]  # each entry of the list, and what it means
    several: bool = False  # whether a cell may list more than one


class Form(Output):
    def __init__(
        self, table: Table, added: dict[str, type], texts: Sequence[str], fields: Mapping[str, Field]
    ) -> None:
        super().__init__(table, added)
        self._texts, self._fields = texts, fields

    def _lay_out(self, book: Any) -> None:
        """The options have a sheet of their own, since a list within a rule holds only 255 characters."""
        super()._lay_out(book)
        rows, guide, line = sum(1 for _ in self.table), book.add_worksheet(OPTIONS), 0
        bold = book.add_format({"bold": True})
        wrapped = book.add_format({"text_wrap": True, "valign": "top"})
        # As text, or 007 and 1-2 would turn into a number and a date when they are picked.
        blank = book.add_format({"num_format": "@", "valign": "top", "bg_color": "#FFF8DC"})
        guide.set_column(0, 0, 36)
        guide.set_column(1, 1, 90)
        for place, name in enumerate([*self.table.columns, *self.added]):
            if not (field := self._fields.get(name)):
                width, style = (80, wrapped) if name in self._texts else (16, None)
                self._sheet.set_column(place, place, width, style)
                continue
            for at, (entry, meaning) in enumerate([(name, field.question), *field.options.items()]):
                self._write_text(guide, line, 0, entry, None if at else bold)
                self._write_text(guide, line, 1, meaning, None if at else bold)
                line += 1
            self._sheet.set_column(place, place, min(max(16, *map(len, field.options)) + 3, 50), blank)
            rule = {
                "validate": "list",
                "source": f"='{OPTIONS}'!$A${line - len(field.options) + 1}:$A${line}",
                "input_message": field.question[:_PROMPT] + "…" * (len(field.question) > _PROMPT),
                "show_error": not field.several,
            }
            self._sheet.data_validation(1, place, rows, place, rule)
            line += 1
        self._sheet.autofilter(0, 0, rows, len(self.table.columns) + len(self.added) - 1)
