"""Score models on labelled sets, through a server.

    python -m benchmarks.answers DATA MODEL... [--set NAME]... [--sample N] [--precision int8]

Each folder of DATA has a dev.jsonl, and may have a task.json. A set with several sources or types of question
gets a column for each.
"""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import click

from benchmarks.process import serve
from benchmarks.report import table
from juece import Client, Info
from juece.evaluation import metrics
from juece.evaluation.predict import predict
from juece.evaluation.records import Record, read_records, stratified_sample
from juece.questions import QUESTION_TYPES
from juece.task_file import load_task


def read(folder: Path, sample: int) -> list[Record]:
    task = load_task(folder / "task.json") if (folder / "task.json").exists() else None
    return stratified_sample(list(read_records(folder / "dev.jsonl", task)), sample)


def answerable(records: list[Record], info: Info) -> list[Record]:
    """Without what the model says that it cannot do."""
    return [
        replace(
            record,
            gold={ask: label for ask, label in record.gold.items() if ask.type in info.question_types},
            types=record.types if "extract" in info.abilities else (),
        )
        for record in records
    ]


def scores(client: Client, name: str, records: list[Record]) -> Iterator[tuple[str, float]]:
    """Accuracy, or the spans' F1. A failure counts as wrong."""
    run = predict(client, answerable(records, client.info()))
    mixed = len({(record.source, ask.type) for record in records for ask in record.gold}) > 1
    columns = metrics.grouped(run.decisions, lambda one: f"{one.source} {one.ask.type}" if mixed else name)
    for column, some in sorted(
        columns.items(), key=lambda pair: (pair[1][0].source, QUESTION_TYPES.index(pair[1][0].ask.type))
    ):
        yield column, sum(not one.error and one.correct for one in some) / len(some)
    if mixed and (answered := [one for one in run.decisions if not one.error]):
        yield f"{name} ECE", metrics.ece(answered)
    if run.extractions:
        yield f"{name} F1", metrics.span_metrics(run.extractions)["span_f1"] or 0.0


@click.command(help=__doc__)
@click.argument("data", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("models", nargs=-1, required=True)
@click.option("--set", "sets", multiple=True, default=["plain"], show_default=True, help="A folder of DATA.")
@click.option("--sample", default=500, show_default=True, help="The most records of a set.")
@click.option("--precision", default="auto")
def main(data: Path, models: tuple[str, ...], sets: tuple[str, ...], sample: int, precision: str) -> None:
    records, rows = {name: read(data / name, sample) for name in sets}, {}
    for model in models:
        with ExitStack() as stack:
            _, client = serve(stack, model, precision)
            found = (score for name in sets for score in scores(client, name, records[name]))
            rows[f"{model}, {client.info().precision}"] = dict(found)
    columns = list(
        dict.fromkeys(column for row in sorted(rows.values(), key=len, reverse=True) for column in row)
    )
    cells = (
        [name, *(f"{100 * row[c]:.0f}" if c in row else "" for c in columns)] for name, row in rows.items()
    )
    click.echo(table([["Percent", *columns], *cells]))


if __name__ == "__main__":
    main()
