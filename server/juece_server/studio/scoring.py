"""`juece eval` and `juece thresholds` on one run, with their results in a form for the page."""

import itertools
import logging
import shutil
import time
from collections.abc import Callable, Mapping
from dataclasses import asdict, fields
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Any

from juece.api import Api
from juece.errors import InvalidArgumentError
from juece.evaluation import render
from juece.evaluation.certify import certify_run, rows_needed
from juece.evaluation.predict import predict, steps
from juece.evaluation.records import gold_columns, only_labelled, read_records
from juece.evaluation.report import report
from juece.evaluation.runs import Run
from juece.tables import Layout
from juece.task_file import Task, load_task
from juece_server.studio.upload import Upload

MAX_ROWS = 10_000
REPORT_SECONDS = 0.2


def score(
    upload: Upload, folder: Path, server: Api, say: Callable[..., None], worded: Callable[[str], str]
) -> None:
    options = upload.options
    logging.getLogger("juece.tables").addHandler(notes := BufferingHandler(100))
    task = load_task(upload.task.save(folder / "task")) if upload.task else Task()
    layout = Layout(tuple(options.text), *(getattr(options, one.name) for one in fields(Layout)[1:]))
    rows = read_records(upload.data.save(folder / "data"), task, layout, gold_columns(options.gold, task))
    first = list(itertools.islice(rows, MAX_ROWS + 1))
    shutil.rmtree(folder)  # now, in case the whole machine stops
    if len(first) > MAX_ROWS:
        raise InvalidArgumentError(f"the file has more than {MAX_ROWS:,} rows; `juece eval` takes any number")
    records = list(only_labelled(first))
    run = predict(server, records, task, shuffles=options.flips, advance=_progress(say, steps(records)))
    scored = report(run)
    say(
        result={
            "rows": len(records),
            "unlabelled": len(first) - len(records),
            "notes": [worded(note.getMessage()) for note in notes.buffer],
            "report": scored,
            "tables": [table._asdict() for table in render.tables(scored)],
            "matrices": {name: _matrix(details) for name, details in scored["details"].items()},
            "html": render.html(scored),
            "thresholds": _thresholds(run, options.max_error, options.level),
        }
    )


def _progress(say: Callable[..., None], total: int) -> Callable[[], None]:
    done, due = 0, 0.0
    say(progress={"done": 0, "total": total})

    def advance() -> None:
        nonlocal done, due
        done += 1
        if done == total or time.monotonic() >= due:
            due = time.monotonic() + REPORT_SECONDS
            say(progress={"done": done, "total": total})

    return advance


def _matrix(details: Mapping[str, Any]) -> dict[str, Any]:
    cells = render.matrix(details)
    rows = [
        {"label": gold, "counts": [cells["counts"][gold, key] for key in cells["columns"]]}
        for gold in cells["rows"]
        if cells["totals"][gold]
    ]
    return {"columns": cells["columns"], "rows": rows}


def _thresholds(run: Run, max_error: float, level: float) -> dict[str, Any]:
    try:
        found = certify_run(run, max_error, level)
    except InvalidArgumentError as error:  # the report stands without them
        return {"refusal": error.message}
    certified = any(one.min_confidence is not None for one in found.certificates.values())
    return {
        "questions": [{"name": ask.name, **asdict(one)} for ask, one in found.certificates.items()],
        "rows_needed": rows_needed(max_error, level),
        "file": found.dumps() if certified else None,
    }
