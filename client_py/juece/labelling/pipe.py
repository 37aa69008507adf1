"""Label rows as they come, and write each as a line of JSON. Nothing is stored, so nothing resumes."""

import io
import sys
from collections import deque
from collections.abc import Iterator
from contextlib import closing
from itertools import chain
from pathlib import Path

from juece.client import Client
from juece.errors import InvalidArgumentError
from juece.labelling.asking import Judge
from juece.labelling.labeller import Labeller
from juece.labelling.run import Job
from juece.labelling.summary import Summary
from juece.tables import STANDARD, Batch, Layout, Row, Table, locate, read_table
from juece.tables.json_rows import line_of, parse_rows
from juece.tables.table import TEXT_NAMES, matching
from juece.tables.text import read_lines
from juece.task_file import load_task


def label_to_stdout(client: Client, job: Job) -> Summary:
    if job.options.agreement:
        raise InvalidArgumentError(
            "`agreement` needs all rows before it writes one, so give a file as `output`"
        )
    task = load_task(job.task)
    job.options.routes.policies(task, client.info().fingerprint)  # a fault shows before the first row comes
    table, rows = _open(job)
    if not table.columns:
        return Summary([], None)
    labeller = Labeller(client, task, table, job.options)
    columns = labeller.columns
    judge, names = Judge(client, task, columns, labeller.info.fingerprint), [*columns.types, columns.windows]
    waiting: deque[tuple[Row, str | InvalidArgumentError]] = deque()

    def texts() -> Iterator[str]:
        for row in rows:
            if not row.cells.keys().isdisjoint(names):
                columns.check(Batch(table.path, job.layout, [row]))
            waiting.append((row, text := labeller.text(row)))
            yield text if isinstance(text, str) else task.probe  # which holds a bad row's place in the order

    with closing(task.stream(client, texts())) as items:
        for item in items:
            row, text = waiting.popleft()
            cells = judge.settle(item, text) if isinstance(text, str) else columns.failed(text.message)
            added = dict(zip(names, labeller.finish(row, text, cells), strict=False))
            sys.stdout.buffer.write(f"{line_of(row, added)}\n".encode())
            sys.stdout.buffer.flush()
    return labeller.summary


def _open(job: Job) -> tuple[Table, Iterator[Row]]:
    """Of standard input, the first sound row stands for the table."""
    if job.inputs != (STANDARD,):
        return (table := read_table(locate(*job.inputs), job.layout)), iter(table)
    name, encoding = Path("stdin"), job.layout.encoding or "utf-8"
    # The stream's thread may be waiting for input when Python ends, which a buffer's lock would make a crash.
    unbuffered = getattr(sys.stdin.buffer, "raw", sys.stdin.buffer)
    rows = parse_rows(read_lines(io.TextIOWrapper(unbuffered, encoding, newline=""), name, encoding))
    first: list[Row] = []
    for row in rows:
        first.append(row)
        if row.cells or len(first) == 10:
            break
    table = Batch(name, job.layout, first)
    if first and not table.columns:
        raise table.refuse(f"this is not JSON Lines: {first[0].error or 'the rows are empty'}")
    if first and not (job.layout.text or matching(table.columns, TEXT_NAMES)):
        table.layout = Layout(("text",))  # a lone key will not do, since later rows may have more
        table.advice = ". Name the field to read with `text`"
    return table, chain(first, rows)
