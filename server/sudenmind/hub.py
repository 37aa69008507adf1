"""Telling a hub id from a mistyped path, and saying so when the hub cannot serve it."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sudenmind.errors import DialogueError

_ID = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*", re.ASCII)
_FILE_SUFFIXES = {".json", ".jsonl", ".gz", ".parquet", ".model", ".txt"}


@contextmanager
def downloading(name: str) -> Iterator[None]:
    path = Path(name)
    in_a_folder_here = "/" in name and path.parent.is_dir()
    if not _ID.fullmatch(name) or path.suffix.lower() in _FILE_SUFFIXES or in_a_folder_here:
        raise DialogueError(f"{name}: no such file or folder")
    try:
        yield
    except Exception as error:  # the hub's client lets through those of its HTTP library
        raise DialogueError(
            f"{name} is no file or folder here, and the hub did not give it: {error}"
        ) from None
