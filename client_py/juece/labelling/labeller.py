"""Gives each row of a table its added cells, whether the table is a file, a pipe or a DataFrame."""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, field
from typing import Any

from juece.api import Api
from juece.errors import FailedPreconditionError, InvalidArgumentError
from juece.labelling.asking import Asker
from juece.labelling.checked import Checked
from juece.labelling.columns import Columns, columns_read
from juece.labelling.files import digest
from juece.labelling.routes import Routes
from juece.labelling.state import State
from juece.labelling.summary import Summary
from juece.progress import progress
from juece.tables import Row, Table
from juece.tables.cells import as_json, dump
from juece.task_file import Task
from juece.values import quote

_CHANGES = {
    "input": "the input",
    "task": "the task",
    "options": "an option of the command",
    "thresholds": "the threshold file",
    "fingerprint": "the model's fingerprint",
}
# Answers are kept by their text, so these may be corrected halfway. Rows that then differ are asked anew.
_FREE = ("encoding", "header_row", "no_header", "separator", "labels")


@dataclass(frozen=True)
class Options:
    routes: Routes = field(default_factory=Routes)
    prefix: str = ""
    verbatim: bool = False
    checked: tuple[Any, ...] = ()  # files or frames with people's labels
    agreement: float | None = None  # the share of rows that must get the model's own answer
    level: float = 0.95  # how sure that must be


class Labeller:
    def __init__(self, client: Api, task: Task, table: Table, options: Options, contents: str = "") -> None:
        """Check all that can be checked before asking. `contents` is a digest of the table."""
        self._client, self._task, self._table = client, task, table
        self._options, self._contents = options, contents
        if options.agreement is not None:
            for name in "agreement", "level":
                if not (isinstance(share := getattr(options, name), float) and 0 < share < 1):
                    raise InvalidArgumentError(f"`{name}` must be above 0 and below 1, not {quote(share)}")
            if task.types:
                raise InvalidArgumentError("`agreement` is for questions; a student cannot extract types")
        self.summary = Summary(columns_read(table, task), None, bool(options.checked))
        self._checked = Checked(options.checked, task, table.layout)
        self.info = client.info()
        policies = options.routes.policies(task, self.info.fingerprint)
        self.columns = Columns(task, policies, options.prefix, bool(options.checked or options.agreement))
        self.columns.check(table)
        self._windowed = False

    def check_same(self, state: State, run: str, advice: str, finished: bool = False) -> None:
        """Refuse a state that was begun for anything else."""
        now = self._identity()
        then = {name: state.get(name) for name in now}
        free = () if finished or self._options.agreement else _FREE  # a certificate is for one set of rows
        for identity in now, then:  # an option that is not set equals one that a release did not have
            given = identity["options"].items()
            identity["options"] = {
                k: v for k, v in given if k not in free and v is not None and v is not False
            }
        for name, value in now.items():
            if then[name] != value:
                raise FailedPreconditionError(
                    f"{_CHANGES[name]} has changed since {run} began. Change it back, {advice} to start again"
                )

    def _identity(self) -> dict[str, Any]:
        task, given, routes = self._task, self._options, self._options.routes
        asked = [[ask.stored for ask in task.asks], task.types, task.threshold, task.orders, task.tournament]
        asked += [task.subject] * bool(task.subject)
        options = asdict(self._table.layout) | {"prefix": given.prefix, "verbatim": given.verbatim}
        options |= {"band": routes.bands, "min_confidence": routes.min_confidence}
        options |= {"agreement": given.agreement and [given.agreement, given.level]}
        options |= {"checked": bool(given.checked), "labels": self._checked.digest()}
        return {
            "input": self._contents,
            "task": hashlib.sha256(dump(asked).encode()).hexdigest(),
            "options": as_json(options),
            "thresholds": routes.thresholds and digest(routes.thresholds),
            "fingerprint": self.info.fingerprint,
        }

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

        agreement, state.keeps_texts = self._options.agreement, bool(self._options.agreement)
        self.summary.texts = distinct = state.add(texts())
        check_input()
        state.put(**self._identity(), model=self.info.model, columns=list(self.columns.types))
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
        notes += [
            f"The student answered {taken:,} texts. The model answered {taught:,} to teach it, {sampled:,} "
            f"to check it, and {unsure:,} that it was unsure of.",
            f"With {100 * self._options.level:g}% confidence, at least {100 * agreement:g}% of the rows "
            "have the model's own answer" + ", but for people's labels" * bool(self._options.checked) + ".",
        ]
        if self._options.routes.thresholds:
            notes.append(
                "The student's rows are routed to review. The model's are the harder ones, so the certified "
                "error rate, which is for all rows together, does not hold for them alone."
            )

    def text(self, row: Row) -> str | InvalidArgumentError:
        return self._task.text(row, self.summary.sources)

    def stored(self, state: State, row: Row) -> list[Any]:
        """A row's cells, after `answer`."""
        if not isinstance(text := self.text(row), str):
            cells = self.columns.failed(text.message)
        elif not (cells := state.answer(text) or []) and not self._checked.settles(text):
            raise FailedPreconditionError(f"{self._table.path} changed during the run")
        cells = self.finish(row, text, cells)
        return cells + [None] * (self._windowed and len(cells) == len(self.columns.types))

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
