"""What `juece eval` and `juece thresholds` share: labelled files in, and a run out."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import wraps
from pathlib import Path
from typing import Any

import click

from juece.client import Client
from juece.evaluation.predict import predict, steps
from juece.evaluation.records import (
    Record,
    gold_columns,
    one_parent_each,
    only_labelled,
    read_records,
    stratified_sample,
)
from juece.evaluation.runs import Run
from juece.progress import progress
from juece.tables import STANDARD, Layout, locate
from juece.task_file import Task, load_task
from juece_cli.connect import with_client
from juece_cli.layout import with_layout
from juece_cli.paths import FILE, TABLE


@dataclass(frozen=True)
class Source:
    """Labelled files and a server to ask, or a saved run."""

    client: Client
    layout: Layout
    data: Sequence[Path]
    task: Path | None
    gold: Sequence[str]
    orders: int | None
    saved: Path | None

    @property
    def files(self) -> Sequence[Path]:
        rows = [file for path in self.data if path != STANDARD for file in locate(path).files]
        return [*rows, *filter(None, (self.task, self.saved))]

    def run(self, sample: int | None = None, shuffles: int = 0, seed: int = 0) -> Run:
        if bool(self.data) == bool(self.saved):
            raise click.UsageError("give either DATA or --run")
        if self.saved:
            asks = self.client.model or self.orders or sample or shuffles
            if asks or self.task or self.gold or self.layout != Layout():
                raise click.UsageError("a saved run is scored as it is; options that read or ask need DATA")
            return Run.load(self.saved)
        task = load_task(self.task) if self.task else Task()
        if self.orders and task.tournament is not None:
            raise click.UsageError("a tournament takes no --orders")
        task = replace(task, orders=self.orders or task.orders)
        rows = read_rows(self.data, task, self.layout, self.gold)
        records = list(only_labelled(progress("Reading", "rows", iterable=rows), say_unlabelled))
        records = stratified_sample(records, sample or len(records), seed)
        with progress("Asking", "rows", total=steps(records)) as bar:
            return predict(self.client, records, task, shuffles=shuffles, seed=seed, advance=bar.update)


def read_rows(data: Sequence[Path], task: Task, layout: Layout, gold: Sequence[str]) -> Iterator[Record]:
    columns = gold_columns(gold, task)
    if len({path.resolve() for path in data}) < len(data):
        raise click.UsageError("a file is given twice")
    return one_parent_each(row for path in data for row in read_records(path, task, layout, columns))


def to_learn_from(rows: Iterable[Record]) -> Iterator[Record]:
    audited = 0
    for record in only_labelled(rows, say_unlabelled):
        audited += record.audited
        yield record
    if audited:
        click.echo(
            f"Rows from an audit: {audited:,}. A model that has learnt them gets them right, so they can no "
            "longer score or certify it. Draw a new audit, with juece review --checked on these files.",
            err=True,
        )


def say_unlabelled(count: int) -> None:
    click.echo(f"Rows left out for having no label: {count:,}", err=True)


def with_data(command: Callable[..., None]) -> Callable[..., None]:
    """Add DATA, --task and --gold to a command."""
    data = click.argument("data", nargs=-1, type=TABLE)
    task = click.option(
        "--task", type=FILE, help='JSON or YAML with the "questions" or "types" that rows share.'
    )
    gold = click.option(
        "--gold",
        multiple=True,
        metavar="[QUESTION=]COLUMN",
        help="The column with a question's labels.  [default: the question's name, gold or label]",
    )
    return data(task(gold(command)))


def with_source(command: Callable[..., None]) -> Callable[..., None]:
    """Add the options of a Source to a command, which gets a `source` in their place."""

    @with_data
    @click.option("--orders", type=click.IntRange(1), help="Average a choice over this many option orders.")
    @click.option("--run", "saved", type=FILE, help="Use a run from `juece eval --save` in place of DATA.")
    @with_layout
    @with_client
    @wraps(command)
    def sourced(**options: Any) -> None:
        source = Source(*map(options.pop, ("client", "layout", "data", "task", "gold", "orders", "saved")))
        command(source=source, **options)

    return sourced
