"""Replace a file so that a reader, or a crash, finds the old one or the new one and never a part."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from juece.errors import FailedPreconditionError


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Give the path of a draft, which takes the file's place if the block succeeds."""
    try:
        # In a folder of its own the draft keeps its extension, and gets the usual permissions.
        with tempfile.TemporaryDirectory(prefix=".juece-", dir=path.parent) as folder:
            yield (draft := Path(folder, path.name))
            sync(draft)
            draft.replace(path)
    except OSError as error:
        raise FailedPreconditionError(f"{path} was not written: {error.strerror}") from None


def write(path: Path, content: str) -> None:
    with replacing(path) as draft:
        draft.write_text(content, encoding="utf-8")


def sync(path: Path) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())
