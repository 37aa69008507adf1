"""`juece label`: add answers to every row of a file."""

import sqlite3
import sys
from pathlib import Path
from typing import Any

import click

from juece.client import Client
from juece.errors import JueceError
from juece.labelling.options import Options
from juece.labelling.pipe import label_to_stdout
from juece.labelling.routes import Routes
from juece.labelling.run import Job, Run
from juece.labelling.summary import Summary
from juece.tables import STANDARD, Layout
from juece_cli.connect import with_client
from juece_cli.layout import with_layout
from juece_cli.paths import FILE, TABLE, Share
from juece_cli.terminal import FAILED_ROWS, with_flags


@click.command()
@click.argument("inputs", metavar="INPUT", nargs=-1, required=True, type=TABLE)
@click.option("--task", required=True, type=FILE, help='JSON or YAML with "questions", "types" or both.')
@click.option("--output", type=TABLE, help="The file to write, or - for JSON Lines on standard output.")
@click.option("--prefix", default="", help="Put this before the name of each added column.")
@click.option(
    "--agreement",
    type=Share(),
    help="Spare the model: let a student answer, so long as this share of the rows gets the model's answer.",
)
@click.option("--level", type=Share(), default="95%", help="How sure the promise of --agreement must be.")
@click.option(
    "--checked",
    multiple=True,
    type=FILE,
    help="People's labels, which win over the model's. May be repeated.",
)
@click.option("--thresholds", type=FILE, help="Route by this file from `juece thresholds`.")
@click.option(
    "--band",
    "bands",
    multiple=True,
    type=(str, float, float),
    metavar="QUESTION REVIEW REJECT",
    help="Route a yes-or-no question: review, then reject, from these probabilities of yes.",
)
@click.option(
    "--min-confidence",
    type=click.FloatRange(0, 1),
    help="Route the other questions: accept from this confidence, and review below it.",
)
@click.option("--verbatim", is_flag=True, help="In CSV and TSV, put no apostrophe before formulas.")
@with_layout
@with_client
def label(
    client: Client, layout: Layout, inputs: tuple[Path, ...], task: Path, output: Path | None, **options: Any
) -> None:
    """Copy INPUT to the output, with answers and probabilities added to each row.

    INPUT is CSV, TSV, text, JSON, a workbook, Parquet (a folder or pattern too), or - for JSON Lines on
    standard input. If the run stops, the same command goes on with it.

    \b
    juece label tickets.xlsx --task triage.yaml --output labelled.xlsx
    """
    if output is None and inputs != (STANDARD,):
        raise click.UsageError("Missing option '--output'.")
    routes = Routes(*map(options.pop, ("thresholds", "bands", "min_confidence")))
    job = Job(inputs, task, output or STANDARD, layout, Options(routes, **options))
    piped = job.output == STANDARD
    summary = label_to_stdout(client, job) if piped else _label_to_file(client, job)
    for line in summary.lines():
        click.echo(with_flags(line), err=piped)
    if summary.errors:
        sys.exit(FAILED_ROWS)


def _label_to_file(client: Client, job: Job) -> Summary:
    try:
        summary = Run(client, job).finish()
    except (JueceError, OSError, sqlite3.Error) as error:
        cause = f"{job.state}: {error}" if isinstance(error, sqlite3.Error) else str(error)
        kept = job.state.exists() and not job.output.exists()
        raise JueceError(f"{cause}\nThe answers so far are in {job.state}." if kept else cause) from None
    click.echo(f"{job.output} is complete.")
    return summary
