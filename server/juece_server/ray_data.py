"""Callables for Ray Data's `map_batches`, which label a data set where it lies, with no server."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import pyarrow as pa
import ray

from juece.api import Api
from juece.errors import InvalidArgumentError
from juece.labelling.columns import Columns, columns_read, windows
from juece.labelling.routes import Routes
from juece.results import StreamItem
from juece.tables import Batch, Layout
from juece.tables.parquet import rows_of
from juece.task_file import Task
from juece_server.model.checkpoint import DEFAULT_MODEL
from juece_server.pipeline import Pipeline

CALLERS = 64  # rows that Apply has in progress, and whose calls are batched

_SPAN = pa.struct(
    {"text": pa.string(), "label": pa.string(), "start": pa.int64(), "end": pa.int64(), "score": pa.float64()}
)
_TYPES = {str: pa.string(), bool: pa.bool_(), int: pa.int64(), float: pa.float64(), list: pa.list_(_SPAN)}


class Label:
    """Adds the columns of `juece label` to each row, and the model's `fingerprint`."""

    def __init__(
        self,
        task: Task,
        model: str | Path = DEFAULT_MODEL,
        *,
        text: str | Sequence[str] = (),
        prefix: str = "",
        routes: Routes | None = None,
        **options: Any,
    ) -> None:
        """`text` names the columns to read. `options` are those of `Pipeline.from_pretrained`."""
        if not isinstance(task, Task):
            raise InvalidArgumentError("task must be a Task: read a file with juece.task_file.load_task")
        self._task, self._layout = task, Layout((text,) if isinstance(text, str) else tuple(text))
        if task.types and len(self._layout.text) > 1:
            raise InvalidArgumentError("types are extracted from one text, so name one column")
        self._pipeline = _load(model, options)
        (probe,) = task.stream(
            self._pipeline, [task.probe]
        )  # so that no row is blamed for a fault of the task
        self._fingerprint = probe.unwrap().fingerprint
        self._columns = Columns(task, (routes or Routes()).policies(task, self._fingerprint), prefix)
        self._columns.types |= {self._columns.windows: int, f"{prefix}fingerprint": str}

    def __call__(self, batch: Any) -> Any:
        data = pa.table(batch)
        table = Batch(Path("the data set"), self._layout, rows_of(data.column_names, data.columns))
        table.columns = data.column_names
        self._columns.check(table)
        sources = columns_read(table, self._task)
        states = [self._task.text(row, sources) for row in table]
        items = self._task.stream(self._pipeline, [state for state in states if isinstance(state, str)])
        rows = []
        for state in states:
            item = StreamItem("", error=state) if isinstance(state, InvalidArgumentError) else next(items)
            cells = (
                self._columns.failed(item.error.message)
                if item.error
                else self._columns.answered(item.result)
            )
            rows.append([*cells, windows(item.result) or None, self._fingerprint])
        added = enumerate(self._columns.types.items())
        return _widen(
            data,
            {name: pa.array([row[at] for row in rows], _TYPES[kind]) for at, (name, kind) in added},
        )


class Apply:
    """Adds the columns that `function(pipeline, row)` returns, for work that no single task describes."""

    def __init__(
        self,
        function: Callable[[Api, dict[str, Any]], Mapping[str, Any]],
        model: str | Path = DEFAULT_MODEL,
        *,
        schema: Any = None,
        **options: Any,
    ) -> None:
        """`schema` is the added columns', in Arrow. Without it, each batch's values decide their types."""
        self._function, self._schema, self._pipeline = function, schema, _load(model, options)
        self._callers = ThreadPoolExecutor(CALLERS)

    def __call__(self, batch: Any) -> Any:
        table = pa.table(batch)
        added = list(self._callers.map(lambda row: self._function(self._pipeline, row), table.to_pylist()))
        names = dict.fromkeys(name for row in added for name in row)
        types = dict(zip(self._schema.names, self._schema.types, strict=True)) if self._schema else {}
        columns = {
            name: pa.array([row.get(name) for row in added], types.get(name)) for name in types | names
        }
        return _widen(table, columns)


def _load(model: str | Path, options: dict[str, Any]) -> Pipeline:
    """On the cores and the GPU that Ray gave this actor."""
    given = ray.get_runtime_context().get_assigned_resources() if ray.is_initialized() else {}
    usual: dict[str, Any] = {
        "threads": max(int(given.get("CPU", 0)), 1),
        "device": "cuda" if given.get("GPU") else "cpu",
    }
    return Pipeline.from_pretrained(model, **usual | options)


def _widen(table: Any, added: Mapping[str, Any]) -> Any:
    for name, column in added.items():
        if name in table.column_names:
            raise InvalidArgumentError(f"the data set already has a column {name!r}")
        table = table.append_column(name, column)
    return table
