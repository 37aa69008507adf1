"""One run, which may be killed at any point and started again."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import closing
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from juece.client import Client
from juece.errors import FailedPreconditionError, InvalidArgumentError
from juece.files import recover, replacing
from juece.labelling.asking import Asker
from juece.labelling.columns import Columns, columns_read
from juece.labelling.files import Watched, digest, in_the_way
from juece.labelling.routes import Routes
from juece.labelling.state import State
from juece.labelling.summary import Summary
from juece.progress import progress
from juece.tables import Layout, Row, locate, read_table, writer_for
from juece.tables.cells import as_json, dump
from juece.task_file import load_task

_CHANGES = {
    "input": "the input",
    "task": "the task",
    "options": "an option of the command",
    "thresholds": "the threshold file",
    "fingerprint": "the model's fingerprint",
}
# Answers are kept by their text, so these may be corrected halfway. Rows that then differ are asked anew.
_READING = ("encoding", "header_row", "no_header", "separator")


@dataclass(frozen=True)
class Job:
    inputs: tuple[Path, ...]  # one table, which may be in parts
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
        source = locate(*job.inputs)
        self._watched = [Watched(path) for path in (job.task, *source.files)]
        self._task = load_task(job.task)
        self._table = read_table(source, job.layout)
        self._sources = columns_read(self._table, self._task)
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
            if exists or state.count()[1]:
                self._check_same(state, _READING * (not exists))
            else:  # new, or finished and its output taken away
                state.clear()
            if not exists:
                texts = self._note_texts(state)
                self._ask(state, texts)
                self._write(state, texts)
            state.drop_texts()
            return Summary(**state.get("summary"))

    def _identity(self) -> dict[str, Any]:
        job, task, routes = self._job, self._task, self._job.routes
        asked = [[ask.stored for ask in task.asks], task.types, task.threshold, task.orders, task.tournament]
        asked += [task.subject] * bool(task.subject)
        options = asdict(job.layout) | {"prefix": job.prefix, "verbatim": job.verbatim}
        return {
            "input": " ".join(file.digest for file in self._watched[1:]),
            "task": hashlib.sha256(dump(asked).encode()).hexdigest(),
            "options": as_json(options | {"band": routes.bands, "min_confidence": routes.min_confidence}),
            "thresholds": routes.thresholds and digest(routes.thresholds),
            "fingerprint": self._info.fingerprint,
        }

    def _check_same(self, state: State, free: tuple[str, ...]) -> None:
        job, now = self._job, self._identity()
        then = {name: state.get(name) for name in now}
        for identity in now, then:  # an option that is not set equals one that a release did not have
            given = identity["options"].items()
            identity["options"] = {
                k: v for k, v in given if k not in free and v is not None and v is not False
            }
        for name, value in now.items():
            if then[name] != value:
                remove = job.output if job.output.exists() else job.state
                raise FailedPreconditionError(
                    f"{_CHANGES[name]} has changed since the run for {job.output} began. "
                    f"Change it back, choose another `output`, or delete {remove} to start again"
                )

    def _note_texts(self, state: State) -> int:
        def texts() -> Iterator[str]:
            for count, row in enumerate(progress("Reading", "rows", iterable=self._table), 1):
                self._writer.check(count, row)
                if isinstance(text := self._task.text(row, self._sources), str):
                    yield text

        distinct = state.add(texts())
        self._check_files()
        state.put(**self._identity(), model=self._info.model, columns=list(self._columns.types))
        state.commit()
        return distinct

    def _ask(self, state: State, texts: int) -> None:
        answered, total = state.count()
        done = texts - (total - answered)
        with progress("Labelling", "texts", total=texts, initial=done, delay=0, leave=True) as bar:

            def saved(count: int) -> None:
                bar.update(count)
                self._check_files()

            Asker(self._client, self._task, self._columns, state).run(saved)

    def _write(self, state: State, texts: int) -> None:
        summary, bar = Summary(self._sources, texts), progress("Writing", "rows")

        def answer(row: Row) -> list[Any]:
            if isinstance(text := self._task.text(row, self._sources), str):
                cells = state.answer(text)
                if cells is None:
                    raise FailedPreconditionError(f"{self._table.path} changed during the run")
            else:
                cells = self._columns.failed(text.message)
            summary.add(row, cells, self._columns.counted)
            bar.update()
            return cells

        with replacing(self._job.output, sources=self._table.source.files, overwrite=False) as draft:
            with bar:
                self._writer.write(draft, answer)
            self._check_files()
            summary.guarded = self._writer.guarded
            state.put(output=digest(draft), summary=asdict(summary))  # first, so that a rerun knows the file
            state.commit()

    def _check_files(self) -> None:
        for file in self._watched:
            file.check()
