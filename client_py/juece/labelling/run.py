"""One run from a file to a file, which may be killed at any point and started again."""

import os
from contextlib import closing
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from juece.api import Api
from juece.errors import InvalidArgumentError
from juece.files import recover, replacing
from juece.labelling.files import Watched, digest, in_the_way
from juece.labelling.labeller import Labeller
from juece.labelling.options import Options
from juece.labelling.state import State
from juece.labelling.summary import Summary
from juece.progress import progress
from juece.tables import Layout, Row, locate, read_table, writer_for
from juece.task_file import load_task


@dataclass(frozen=True)
class Job:
    inputs: tuple[Path, ...]  # one table, which may be in parts
    task: Path
    output: Path
    layout: Layout = field(default_factory=Layout)
    options: Options = field(default_factory=Options)

    @property
    def state(self) -> Path:
        return self.output.with_name(f"{self.output.name}.juece")


class Run:
    def __init__(self, client: Api, job: Job) -> None:
        """Check all that can be checked without writing anything."""
        self._job = job
        writer = writer_for(job.output)
        if not job.output.parent.is_dir():
            raise InvalidArgumentError(f"the folder {job.output.parent} does not exist")
        if os.path.lexists(job.output) and not job.state.exists():
            raise in_the_way(job.output)
        source = locate(*job.inputs)
        self._watched = [Watched(path) for path in (job.task, *source.files)]
        task, self._table = load_task(job.task), read_table(source, job.layout)
        contents = " ".join(file.digest for file in self._watched[1:])
        self._labeller = Labeller(client, task, self._table, job.options, contents)
        self._writer = writer(self._table, self._labeller.columns.types, verbatim=job.options.verbatim)

    def finish(self) -> Summary:
        job, labeller = self._job, self._labeller
        with closing(State(job.state)) as state:
            recover(job.output)
            exists = os.path.lexists(job.output)
            if exists and not (job.output.is_file() and digest(job.output) == state.get("output")):
                raise in_the_way(job.output)
            if exists or state.count()[1]:
                advice = f"choose another `output`, or delete {job.output if exists else job.state}"
                labeller.identity.check(state, f"the run for {job.output}", advice, finished=exists)
            else:  # new, or finished and its output taken away
                state.clear()
            if not exists:
                self._writer.added = labeller.answer(state, self._writer.check, self._check_files)
                self._write(state)
            state.drop_texts()
            return Summary(**state.get("summary"))

    def _write(self, state: State) -> None:
        summary, bar = self._labeller.summary, progress("Writing", "rows")

        def answer(row: Row) -> list[Any]:
            bar.update()
            return self._labeller.stored(state, row)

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
