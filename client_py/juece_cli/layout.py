"""The options of every command that reads a table."""

from collections.abc import Callable
from dataclasses import fields
from functools import wraps
from typing import Any

import click

from juece.tables import Layout


def with_layout(command: Callable[..., None]) -> Callable[..., None]:
    """Add a table's options to a command, which gets a `layout` in their place."""

    @click.option(
        "--text",
        multiple=True,
        metavar="COLUMN",
        help="The column or nested field to read; repeat it to form a JSON state.  [default: state or text]",
    )
    @click.option("--sheet", help="The sheet of a workbook.")
    @click.option("--header-row", type=click.IntRange(1), help="The row with the columns' names, from 1.")
    @click.option("--no-header", is_flag=True, help="Every row is data, as with one message a line.")
    @click.option(
        "--separator", metavar="CHARACTER|tab|none", help="Between cells, if the file leaves a doubt."
    )
    @click.option("--encoding", help="The input's encoding, if not UTF-8, UTF-16 or GBK.")
    @wraps(command)
    def laid_out(**options: Any) -> None:
        layout = Layout(*(options.pop(field.name) for field in fields(Layout)))
        command(layout=layout, **options)

    return laid_out
