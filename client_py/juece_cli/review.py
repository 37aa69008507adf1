"""`juece review`: write a sheet of rows for people to label."""

import os
from pathlib import Path

import click

from juece.files import replacing
from juece.labelling.review import Rows
from juece.labelling.sheet import write_sheet
from juece.tables import Layout, locate, read_table, writer_for
from juece.task_file import load_task
from juece_cli.layout import with_layout
from juece_cli.paths import FILE, TABLE

_NEXT = {
    "audit": "Label them from the top and skip none. Then give the sheet to juece eval or juece thresholds.",
    "training": "Once they are labelled, give the sheet to juece fit or juece train.",
}


@click.command()
@click.argument("inputs", metavar="LABELLED", nargs=-1, required=True, type=TABLE)
@click.option("--task", required=True, type=FILE, help='JSON or YAML with the "questions".')
@click.option(
    "--for",
    "purpose",
    required=True,
    type=click.Choice(["audit", "training"]),
    help="A random sample with the answers hidden, or unsure and varied rows.",
)
@click.option("--count", type=click.IntRange(1), default=200, help="How many rows.")
@click.option(
    "--output",
    required=True,
    type=click.Path(dir_okay=False, path_type=Path),
    help="The sheet to write. As .xlsx it has drop-down lists.",
)
@click.option(
    "--checked", multiple=True, type=FILE, help="Leave out the rows labelled here. May be repeated."
)
@click.option("--seed", type=click.IntRange(0), default=0, help="Of the sample.")
@with_layout
def review(
    layout: Layout,
    inputs: tuple[Path, ...],
    task: Path,
    purpose: str,
    count: int,
    output: Path,
    checked: tuple[Path, ...],
    seed: int,
) -> None:
    """Write a sheet of rows for people to label, from the output of juece label.

    \b
    juece review labelled.xlsx --task triage.yaml --for audit --count 300 --output audit.xlsx
    """
    writer_for(output)
    if os.path.lexists(output):
        raise click.ClickException(f"{output} exists, and may hold labels. Choose another --output")
    if not (asked := load_task(task)).questions:
        raise click.ClickException(f"{task} has no questions; a sheet cannot hold spans")
    table = read_table(locate(*inputs), layout)
    rows = Rows(table, asked, checked, seed)
    if not (chosen := rows.sample(count) if purpose == "audit" else rows.instructive(count)):
        raise click.ClickException(f"{table.path} has no row that is left to check")
    with replacing(output, sources=table.source.files, overwrite=False) as draft:
        write_sheet(draft, table, asked, purpose, chosen)
    every = ", which is all that are left" * (len(chosen) < count)
    click.echo(f"{output} has {len(chosen):,} rows{every}. {_NEXT[purpose]}")
