"""`juece.label` and `juece.evaluate`: what the commands do, on a DataFrame."""

import hashlib
import os
import sys
from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

from juece.api import Api
from juece.errors import InvalidArgumentError
from juece.labelling.columns import columns_read
from juece.labelling.labeller import Labeller
from juece.labelling.options import Options
from juece.labelling.routes import Routes
from juece.labelling.state import State
from juece.progress import progress
from juece.tables import Layout
from juece.tables.frames import Frame
from juece.task_file import Task, as_task, load_task
from juece.values import mapping

F = TypeVar("F")
# A task file, what it would hold, or just its questions by name.
TaskLike: TypeAlias = str | os.PathLike[str] | Task | Mapping[str, Any]


def label(
    frame: F,
    task: TaskLike,
    client: Api,
    *,
    text: str | Sequence[str] = (),
    prefix: str = "",
    agreement: float | None = None,
    level: float = 0.95,
    checked: Any = None,
    thresholds: str | Path | None = None,
    bands: Mapping[str, tuple[float, float]] | None = None,
    min_confidence: float | None = None,
    state: str | Path | None = None,
) -> F:
    """A copy of a pandas or Polars frame, with the columns that `juece label` adds. The options are its own.

    `checked` is a file or a frame, or a list of them. `bands` gives a noul's review and reject probabilities.
    `state` names a file in which to keep the answers, so that an interrupted call goes on where it stopped.
    """
    table, task = Frame(frame, _layout(text)), _task(task, client)
    if not isinstance(checked, list | tuple):
        checked = [] if checked is None else [checked]
    try:
        limits = tuple((name, low, high) for name, (low, high) in mapping(bands or {}, "`bands`").items())
    except (TypeError, ValueError):
        raise InvalidArgumentError("each of `bands` must be a pair: where review and reject begin") from None
    routes = Routes(Path(thresholds) if thresholds else None, limits, min_confidence)
    table.read_only(columns_read(table, task))
    contents = hashlib.sha256()
    for row in table if state else ():
        contents.update(repr(row.cells).encode())
    options = Options(routes, prefix, checked=tuple(checked), agreement=agreement, level=level)
    labeller = Labeller(client, task, table, options, contents.hexdigest())
    with closing(State(Path(state) if state else None)) as answers:
        if answers.get("options"):
            advice = "name another `state`, or delete that one"
            labeller.identity.check(answers, f"the run in {state}", advice)
        added = labeller.answer(answers)
        labelled: F = table.widened(added, (labeller.stored(answers, row) for row in table))
    print(*labeller.summary.lines(), sep="\n", file=sys.stderr)
    return labelled


def evaluate(
    frame: Any,
    task: TaskLike,
    client: Api,
    *,
    text: str | Sequence[str] = (),
    gold: str | Mapping[str, str] | None = None,
) -> dict[str, Any]:
    """Score the model on the labelled rows of a frame or a file. The report is that of `juece eval` as JSON.

    `gold` names the column with each question's labels, or with those of the only question.
    """
    from juece.evaluation.predict import predict, steps  # SciPy is slow to import
    from juece.evaluation.records import gold_columns, only_labelled, read_records
    from juece.evaluation.report import report

    task = _task(task, client)
    columns = gold_columns([gold], task) if isinstance(gold, str) else gold
    records = list(only_labelled(read_records(frame, task, _layout(text), columns)))
    with progress("Asking", "rows", total=steps(records)) as bar:
        return report(predict(client, records, task, advance=bar.update))


def _layout(text: str | Sequence[str]) -> Layout:
    return Layout(tuple(map(str, text if isinstance(text, list | tuple) else [text])))


def _task(task: TaskLike, client: Api) -> Task:
    if not isinstance(client, Api):
        raise InvalidArgumentError(f"`client` must be a Client or a Pipeline, not {type(client).__name__}")
    if isinstance(task, str | os.PathLike):
        return load_task(Path(task))
    if isinstance(task, Task):
        return task
    whole = not isinstance(task, Mapping) or "questions" in task or "types" in task
    return as_task(task if whole else {"questions": task})
