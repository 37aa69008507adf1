"""Gives each row of a table its added cells, whether the table is a file, a pipe or a DataFrame."""

from collections.abc import Callable, Iterator
from typing import Any

from juece.api import Api
from juece.errors import FailedPreconditionError, InvalidArgumentError
from juece.labelling.asking import Asker
from juece.labelling.checked import Checked
from juece.labelling.columns import Columns, columns_read
from juece.labelling.options import Identity, Options
from juece.labelling.state import State
from juece.labelling.summary import Summary
from juece.progress import progress
from juece.tables import Row, Table
from juece.task_file import Task


class Labeller:
    def __init__(self, client: Api, task: Task, table: Table, options: Options, contents: str = "") -> None:
        """Check all that can be checked before asking. `contents` is a digest of the table."""
        self._client, self._task, self._table, self._options = client, task, table, options
        if options.agreement and task.types:
            raise InvalidArgumentError("`agreement` is for questions; a student cannot extract types")
        self.summary = Summary(columns_read(table, task), None, bool(options.checked))
        self._checked = Checked(options.checked, task, table.layout)
        self.info = client.info()
        fingerprint = self.info.fingerprint
        policies = options.routes.policies(task, fingerprint)
        self.columns = Columns(task, policies, options.prefix, bool(options.checked or options.agreement))
        self.columns.check(table)
        self.identity = Identity(contents, table.layout, task, options, self._checked.digest(), fingerprint)
        self._windowed = False

    def answer(
        self,
        state: State,
        check_row: Callable[[int, Row], None] = lambda count, row: None,
        check_input: Callable[[], None] = lambda: None,
    ) -> dict[str, type]:
        """Get an answer to every text into the state, and return the columns that `stored` will fill."""

        def texts() -> Iterator[str]:
            for count, row in enumerate(progress("Reading", "rows", iterable=self._table), 1):
                check_row(count, row)
                if isinstance(text := self.text(row), str) and not self._checked.settles(text):
                    yield text

        def saved(count: int) -> None:
            bar.update(count)
            check_input()

        agreement = self._options.agreement
        state.keeps_texts = bool(agreement)
        self.summary.texts = distinct = state.add(texts())
        check_input()
        state.put(**self.identity.stored, model=self.info.model, columns=list(self.columns.types))
        state.commit()
        answered, total = state.count()
        done, asker = distinct - (total - answered), Asker(self._client, self._task, self.columns, state)
        with progress("Labelling", "texts", total=distinct, initial=done, delay=0, leave=True) as bar:
            if agreement and not state.get("student"):
                from juece.labelling.sparing import Sparing  # SciPy is slow to import

                sparing = Sparing(state, self._task.asks, self.columns, lambda some: asker.run(saved, some))
                bar.update(sparing.run(agreement, self._options.level))
            asker.run(saved)
        if agreement:
            self._explain(agreement, **state.get("student"))
        self._windowed = state.has_longer(len(self.columns.types))
        return self.columns.types | ({self.columns.windows: int} if self._windowed else {})

    def _explain(self, agreement: float, taught: int, sampled: int, taken: int) -> None:
        notes, unsure = self.summary.notes, (self.summary.texts or 0) - taught - sampled - taken
        if not taken:
            notes.append("No student could be certified, so the model answered every text.")
            return
        but = ", but for people's labels" if self._options.checked else ""
        notes += [
            f"The student answered {taken:,} texts. The model answered {taught:,} to teach it, {sampled:,} "
            f"to check it, and {unsure:,} that it was unsure of.",
            f"With {100 * self._options.level:g}% confidence, at least {100 * agreement:g}% of the rows "
            f"have the model's own answer{but}.",
        ]
        if self._options.routes.thresholds:
            notes.append(
                "The student's rows go to review. No row is accepted that would not be without a student. "
                "But the model got the hard rows, so more than the certified share of these may be wrong."
            )

    def text(self, row: Row) -> str | InvalidArgumentError:
        return self._task.text(row, self.summary.sources)

    def stored(self, state: State, row: Row) -> list[Any]:
        """A row's cells, after `answer`."""
        if not isinstance(text := self.text(row), str):
            cells = self.columns.failed(text.message)
        elif not (cells := state.answer(text)) and not self._checked.settles(text):
            raise FailedPreconditionError(f"{self._table.path} changed during the run")
        cells = self.finish(row, text, cells)
        if self._windowed and len(cells) == len(self.columns.types):
            cells.append(None)  # it was read whole
        return cells

    def finish(self, row: Row, text: str | InvalidArgumentError, cells: list[Any]) -> list[Any]:
        """Put people's labels in place of the model's, and count the row."""
        if isinstance(text, str) and (labels := self._checked.use(text)):
            under = self.columns.failed(None) if self._checked.settles(text) else cells
            cells = self.columns.overruled(under, labels, "person")
        self.summary.unmatched = self._checked.unused
        cells, windows = cells[: len(self.columns.types)], cells[len(self.columns.types) :]
        self.summary.add(row, cells, self.columns)
        self.summary.windowed += bool(windows)
        return cells + windows
