"""The types of options that name files, and shares."""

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


class Share(click.ParamType):  # type: ignore[type-arg]
    name = "share"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        text = str(value).strip()
        try:
            share = float(text.removesuffix("%") + "e-2" if text.endswith("%") else text)
        except ValueError:
            share = 0
        if not 1e-9 <= share <= 1 - 1e-9:
            self.fail(f"{text} is not between 0 and 1; write 2% or 0.02", param, ctx)
        return share
