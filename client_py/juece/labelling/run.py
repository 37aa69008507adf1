"""One run, which may be killed at any point and started again."""

import hashlib
import os
import sys
from collections.abc import Iterator
from contextlib import closing
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from tqdm import tqdm

from juece.client import Client
from juece.errors import FailedPreconditionError, InvalidArgumentError
from juece.files import recover, replacing
from juece.labelling.asking import Asker
from juece.labelling.columns import Columns
from juece.labelling.files import Watched, digest, in_the_way
from juece.labelling.routes import Routes
from juece.labelling.state import State
from juece.labelling.summary import Summary
from juece.subjects import SUBJECT, holds_relations
from juece.tables import Layout, Row, read_table, text_columns, writer_for
from juece.tables.cells import as_json, dump
from juece.task_file import load_task

_CHANGES = {
    "input": "the input",
    "task": "the task",
    "options": "an option of the command",
    "thresholds": "the threshold file",
    "fingerprint": "the model's fingerprint",
}


@dataclass(frozen=True)
class Job:
    input: Path
    task: Path
    output: Path
    layout: Layout = field(default_factory=Layout)
    routes: Routes = field(default_factory=Routes)
    prefix: str = ""
    verbatim: bool = False

    @property
    def state(self) -> Path:
        return self.output.with_name(f"{self.output.name}.juece")


class Run:
    def __init__(self, client: Client, job: Job) -> None:
        """Check all that can be checked without writing anything."""
        self._client, self._job = client, job
        writer = writer_for(job.output)
        if not job.output.parent.is_dir():
            raise InvalidArgumentError(f"the folder {job.output.parent} does not exist")
        if os.path.lexists(job.output) and not job.state.exists():
            raise in_the_way(job.output)
        self._watched = Watched(job.input), Watched(job.task)
        self._task = load_task(job.task)
        self._table = read_table(job.input, job.layout)
        self._sources = text_columns(self._table)
        if self._task.types and len(self._sources) > 1:
            raise InvalidArgumentError("types are extracted from one text, so give `text` once")
        if self._task.types and SUBJECT not in self._sources and holds_relations(self._table):
            raise self._table.refuse(
                f"the column {SUBJECT!r} marks relation records, but juece label asks all rows for the same "
                "types. Give each row's types to the SDK's extract_stream or, to copy the column, rename it"
            )
        self._info = client.info()
        self._columns = Columns(
            self._task, job.routes.policies(self._task, self._info.fingerprint), job.prefix
        )
        self._columns.check(self._table)
        self._writer = writer(self._table, self._columns.types, verbatim=job.verbatim)

    def finish(self) -> Summary:
        job = self._job
        with closing(State(job.state)) as state:
            recover(job.output)
            exists = os.path.lexists(job.output)
            if exists and not (job.output.is_file() and digest(job.output) == state.get("output")):
                raise in_the_way(job.output)
            if not exists and not state.count()[1]:  # new, or finished and its output taken away
                state.clear()
                self._begin(state)
            self._check_same(state)
            if not exists:
                self._ask(state)
                self._write(state)
            state.drop_texts()
            return Summary(**state.get("summary"))

    def _identity(self) -> dict[str, Any]:
        job, task, routes = self._job, self._task, self._job.routes
        asked = [task.asks, task.types, task.threshold, task.orders, task.tournament]
        options = asdict(job.layout) | {"prefix": job.prefix, "verbatim": job.verbatim}
        return {
            "input": self._watched[0].digest,
            "task": hashlib.sha256(dump(asked).encode()).hexdigest(),
            "options": as_json(options | {"band": routes.bands, "min_confidence": routes.min_confidence}),
            "thresholds": routes.thresholds and digest(routes.thresholds),
            "fingerprint": self._info.fingerprint,
        }

    def _check_same(self, state: State) -> None:
        job = self._job
        for name, value in self._identity().items():
            if state.get(name) != value:
                remove = job.output if job.output.exists() else job.state
                raise FailedPreconditionError(
                    f"{_CHANGES[name]} has changed since the run for {job.output} began. "
                    f"Change it back, choose another `output`, or delete {remove} to start again"
                )

    def _begin(self, state: State) -> None:
        def texts() -> Iterator[str]:
            for count, row in enumerate(_progress("Reading", "rows", iterable=self._table), 1):
                self._writer.check(count, row)
                if isinstance(text := self._text(row), str):
                    yield text

        state.add(texts())
        self._check_files()
        state.put(**self._identity(), model=self._info.model, columns=list(self._columns.types))
        state.commit()

    def _ask(self, state: State) -> None:
        answered, total = state.count()
        with _progress("Labelling", "texts", total=total, initial=answered, delay=0, leave=True) as bar:

            def saved(count: int) -> None:
                bar.update(count)
                self._check_files()

            Asker(self._client, self._task, self._columns, state).run(saved)

    def _write(self, state: State) -> None:
        summary, bar = Summary(self._sources, state.count()[1]), _progress("Writing", "rows")

        def answer(row: Row) -> list[Any]:
            if isinstance(text := self._text(row), str):
                cells = state.answer(text)
                if cells is None:
                    raise FailedPreconditionError(f"{self._job.input} changed during the run")
            else:
                cells = self._columns.failed(text.message)
            summary.add_row(cells, self._columns.counted)
            if cells[-1] is not None:
                summary.add_error(row.number, cells[-1])
                if row.error and row.raw:
                    cells[-1] += f": {row.raw}"  # so that nothing of the row is lost
            bar.update()
            return cells

        with replacing(self._job.output, sources=[self._job.input], overwrite=False) as draft:
            with bar:
                self._writer.write(draft, answer)
            self._check_files()
            summary.guarded = self._writer.guarded
            state.put(output=digest(draft), summary=asdict(summary))  # first, so that a rerun knows the file
            state.commit()

    def _text(self, row: Row) -> str | InvalidArgumentError:
        return InvalidArgumentError(row.error) if row.error else self._task.text(row.cells, self._sources)

    def _check_files(self) -> None:
        for file in self._watched:
            file.check()


def _progress(title: str, unit: str, **options: Any) -> "tqdm[Any]":
    """A bar on a terminal, and an occasional update in a log."""
    seconds = 0.5 if sys.stderr.isatty() else 10
    usual: dict[str, Any] = {"mininterval": seconds, "delay": seconds, "leave": False, "smoothing": 0.05}
    return tqdm(desc=title, unit=f" {unit}", **usual | options)
