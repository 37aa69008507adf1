"""`juece label`: add answers to every row of a file."""

import sqlite3
import sys
from pathlib import Path
from typing import Any

import click

from juece.client import Client
from juece.errors import JueceError
from juece.labelling.routes import Routes
from juece.labelling.run import Job, Run
from juece.tables import Layout
from juece_cli.connect import with_client
from juece_cli.layout import with_layout
from juece_cli.paths import FILE
from juece_cli.terminal import FAILED_ROWS, with_flags


@click.command()
@click.argument("source", metavar="INPUT", type=FILE)
@click.option("--task", required=True, type=FILE, help='JSON or YAML with "questions", "types" or both.')
@click.option("--output", required=True, type=click.Path(path_type=Path), help="The file to write.")
@click.option("--prefix", default="", help="Put this before the name of each added column.")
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
def label(client: Client, layout: Layout, source: Path, task: Path, output: Path, **options: Any) -> None:
    """Copy INPUT to the output, with answers and probabilities added to each row.

    Either may be .csv, .tsv, .xlsx, .parquet or .jsonl. If the run stops, the same command goes on with it.

    \b
    juece label tickets.xlsx --task triage.yaml --output labelled.xlsx
    """
    routes = Routes(*map(options.pop, ("thresholds", "bands", "min_confidence")))
    job = Job(source, task, output, layout, routes, **options)
    try:
        summary = Run(client, job).finish()
    except (JueceError, OSError, sqlite3.Error) as error:
        cause = f"{job.state}: {error}" if isinstance(error, sqlite3.Error) else str(error)
        kept = (
            f"\nThe answers so far are in {job.state}." if job.state.exists() and not output.exists() else ""
        )
        raise JueceError(cause + kept) from None
    click.echo(f"{output} is complete.")
    for line in summary.lines():
        click.echo(with_flags(line))
    if summary.errors:
        sys.exit(FAILED_ROWS)
