"""The types of options that name files."""

import os
from pathlib import Path
from typing import Any

import click

FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
TABLE = click.Path(allow_dash=True, path_type=Path)  # a file, a folder, a pattern, or - for standard input


class Output(click.Path):
    """A file to write, checked before the work starts. It may replace only a file that begins with `mark`."""

    def __init__(self, mark: str) -> None:
        super().__init__(dir_okay=False, writable=True, path_type=Path)
        self._mark = mark.encode()

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        path = Path(str(super().convert(value, param, ctx))).resolve()
        if not (path.parent.is_dir() and os.access(path.parent, os.W_OK)):
            self.fail(f"{path.parent} is not a folder that can be written to", param, ctx)
        if path.exists() and not (path.is_file() and self._is_ours(path)):
            self.fail(f"{value} exists, and this option did not write it", param, ctx)
        return path

    def _is_ours(self, path: Path) -> bool:
        with path.open("rb") as file:
            start = file.read(100)
        return not start or self._mark in start
