"""The options of every command that reads a table."""

from collections.abc import Callable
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
        help="The column to read; repeat it to form a JSON state.  [default: state, text or the only one]",
    )
    @click.option("--sheet", help="The sheet of a workbook.")
    @click.option("--header-row", type=click.IntRange(1), help="The row with the columns' names, from 1.")
    @click.option("--encoding", help="The input's encoding, if not UTF-8, UTF-16 or GBK.")
    @wraps(command)
    def laid_out(**options: Any) -> None:
        layout = Layout(*map(options.pop, ("text", "encoding", "sheet", "header_row")))
        command(layout=layout, **options)

    return laid_out
