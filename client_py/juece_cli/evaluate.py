"""`juece eval`: score a model on labelled rows."""

import json
import sys
from pathlib import Path

import click
from rich.console import Console
from rich.table import Column, Table

from juece.evaluation import render
from juece.evaluation.report import report
from juece.evaluation.runs import Run
from juece.files import write
from juece_cli.labelled import Source, with_source
from juece_cli.paths import FILE, Output
from juece_cli.terminal import FAILED_ROWS, printable


@click.command()
@click.option("--json", "as_json", is_flag=True, help="Print the whole report as JSON.")
@click.option("--html", type=Output('"juece-report"'), help="Write the report as one page, with charts.")
@click.option("--save", type=Output('"juece-run"'), help="Keep the answers, for --baseline or --run.")
@click.option("--baseline", type=FILE, help="Compare with this saved run, pair by pair.")
@click.option("--sample", type=click.IntRange(1), help="Score this many rows, by source and label.")
@click.option(
    "--flips",
    type=click.IntRange(0, 100),
    default=0,
    help="Ask each choice again with its options shuffled, this many times.",
)
@click.option("--seed", type=click.IntRange(0), default=0, help="Of the sample, shuffles and bootstrap.")
@with_source
def evaluate(
    source: Source,
    as_json: bool,
    html: Path | None,
    save: Path | None,
    baseline: Path | None,
    sample: int | None,
    flips: int,
    seed: int,
) -> None:
    """Score the server's answers against the labels in DATA.

    DATA is one or more tables, in any form that juece label reads.

    \b
    juece eval checked.xlsx --task triage.yaml --html report.html
    """
    if html and html == save:
        raise click.UsageError("--html and --save name the same file")
    earlier = Run.load(baseline) if baseline else None
    if baseline and save == baseline.resolve():
        raise click.UsageError("--save would overwrite the baseline")
    run = source.run(sample, flips, seed)
    if save:
        write(save, run.dumps(), source.files)
    scored = report(run, earlier, seed)
    if as_json:
        click.echo(json.dumps(scored, ensure_ascii=False))
    else:
        click.echo(f"{printable(run.model)} ({printable(run.fingerprint)}). Brackets hold 95% intervals.")
        for table in render.tables(scored):
            _draw(table)
    if html:
        data = [path.name for path in (*source.data, source.saved) if path]
        write(html, render.html(scored, data), source.files)
    if failed := scored["overall"]["failed"]:
        click.echo(f"{failed:,} of {len(run.cases):,} cases failed, and are in no metric.", err=True)
        sys.exit(FAILED_ROWS)


def _draw(table: render.Table) -> None:
    first, *others = table.headings
    columns = (Column(heading, justify="right") for heading in others)
    drawn = Table(Column(first, max_width=60, overflow="fold"), *columns, box=None, pad_edge=False)
    for row in table.rows:
        drawn.add_row(*map(printable, row))
    console = Console(markup=False, emoji=False, highlight=False, width=1000)  # never cut a figure short
    with console.capture() as shown:
        console.print(drawn)
    click.echo(f"\n{shown.get()}{printable(table.note)}".rstrip())
