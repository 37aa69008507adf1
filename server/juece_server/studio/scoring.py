"""`juece eval` and `juece thresholds` on one run, with their results in a form for the page."""

import itertools
import logging
import shutil
import time
from collections.abc import Callable, Mapping
from dataclasses import fields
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
from juece.routing import Thresholds
from juece.tables import Layout
from juece.task_file import Task, load_task
from juece_server.studio.upload import Options, Upload

MAX_ROWS = 10_000
REPORT_SECONDS = 0.2


def score(
    upload: Upload,
    folder: Path,
    connect: Callable[[str], Api],
    say: Callable[..., None],
    worded: Callable[[str], str],
) -> None:
    options = upload.options
    servers = [connect(connect(name).info().model) for name in options.models]  # a wrong name fails at once
    logging.getLogger("juece.tables").addHandler(notes := BufferingHandler(100))
    task = load_task(upload.task.save(folder / "task")) if upload.task else Task()
    layout = Layout(tuple(options.text), *(getattr(options, one.name) for one in fields(Layout)[1:]))
    rows = read_records(upload.data.save(folder / "data"), task, layout, gold_columns(options.gold, task))
    first = list(itertools.islice(rows, MAX_ROWS + 1))
    shutil.rmtree(folder)  # now, in case the whole machine stops
    if len(first) > MAX_ROWS:
        raise InvalidArgumentError(f"the file has more than {MAX_ROWS:,} rows; `juece eval` takes any number")
    records = list(only_labelled(first))
    advance = _progress(say, len(servers) * steps(records))
    run, *rivals = (predict(one, records, task, shuffles=options.flips, advance=advance) for one in servers)
    say(
        result={
            "rows": len(records),
            "unlabelled": len(first) - len(records),
            "notes": [worded(note.getMessage()) for note in notes.buffer],
            "models": [_scored(upload, run), *(_scored(upload, rival, run) for rival in rivals)],
        }
    )


def _scored(upload: Upload, run: Run, baseline: Run | None = None) -> dict[str, Any]:
    try:
        scored = report(run, baseline)
    except InvalidArgumentError:  # no row was answered by both, and their reports say why
        scored = report(run)
    try:
        certified = certify_run(run, upload.options.max_error, upload.options.level)
        thresholds = _thresholds(scored, certified, upload.options)
    except InvalidArgumentError as error:  # the report stands without them
        certified, thresholds = None, {"refusal": error.message}
    return {
        "report": scored,
        "tables": [table._asdict() for table in render.page_tables(scored)],
        "matrices": {name: _matrix(details) for name, details in scored["details"].items()},
        "html": render.html(scored, [upload.data.name], certified),
        "thresholds": thresholds,
    }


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


def _thresholds(scored: Mapping[str, Any], found: Thresholds, options: Options) -> dict[str, Any]:
    listed = list(render.certificates(scored, found))
    return {
        "certificates": listed,
        "rows_needed": rows_needed(options.max_error, options.level),
        "file": found.dumps() if any(one["min_confidence"] is not None for one in listed) else None,
    }
