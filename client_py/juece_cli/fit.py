"""`juece fit`: make a served model from labelled rows in seconds. It imports torch only once it runs."""

import shlex
from collections.abc import Sequence
from pathlib import Path

import click

from juece.tables import STANDARD, Layout, locate
from juece.task_file import Task, load_task
from juece.values import quote
from juece_cli.labelled import read_rows, to_learn_from, with_data
from juece_cli.layout import with_layout
from juece_cli.terminal import say

BASE = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"


@click.command()
@click.option(
    "--output",
    required=True,
    type=click.Path(file_okay=False, path_type=Path),
    help="A new folder for the model, or that of an earlier fit.",
)
@click.option("--base", default=BASE, help="A sentence-transformers embedding model: a hub id or a folder.")
@click.option("--revision", help="A commit, tag or branch of the base on the hub.")
@click.option("--device", default="auto", help="auto, cpu or cuda.")
@click.option("--threads", type=click.IntRange(1), help="For the base.  [default: all cores]")
@with_data
@with_layout
def fit(
    data: Sequence[Path],
    task: Path | None,
    gold: Sequence[str],
    layout: Layout,
    output: Path,
    base: str,
    revision: str | None,
    device: str,
    threads: int | None,
) -> None:
    """Fit a model to the labels in DATA, and print how accurate it should be.

    The model answers only the questions that it was fitted to.

    \b
    juece fit checked.xlsx --task triage.yaml --output triage
    juece serve triage
    """
    if not data:
        raise click.UsageError("give DATA: one or more tables of labelled rows")
    asked = load_task(task) if task else Task()
    if asked.types:
        raise click.UsageError(
            "a fitted model finds no spans: take `types` out of the task, or use juece train"
        )
    records = list(to_learn_from(read_rows(data, asked, layout, gold)))
    if missing := asked.questions.keys() - {ask.name for record in records for ask in record.gold}:
        raise click.ClickException(f"no row has a label for question {quote(min(missing))}")

    from juece_server.engines.interface import EngineOptions
    from juece_server.workers.resources import core_count
    from juece_train.fitting import fit_model

    options = EngineOptions(device=device, threads=threads or core_count())
    files = [file for path in data if path != STANDARD for file in locate(path).files]
    fit_model(records, base, revision, output, options, say, files)
    say(f"Serve it with: juece serve {shlex.quote(str(output))}")
