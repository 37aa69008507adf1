"""Notice a file that changes, and put one in place without replacing another."""

import hashlib
import os
from pathlib import Path

from juece.errors import FailedPreconditionError
from juece.files import sync


def digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


class Watched:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._seen, self.digest = self._stamp(), digest(path)

    def check(self) -> None:
        if (stamp := self._stamp()) != self._seen:
            if digest(self.path) != self.digest:
                raise FailedPreconditionError(f"{self.path} changed during the run")
            self._seen = stamp

    def _stamp(self) -> tuple[int, ...]:
        status = self.path.stat()
        return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def publish(draft: Path, output: Path) -> None:
    sync(draft)
    try:
        os.link(draft, output)  # unlike a rename, this fails if the name is taken
    except OSError:
        if os.path.lexists(output):
            raise in_the_way(output) from None
        draft.rename(output)  # the file system has no hard links


def in_the_way(output: Path) -> FailedPreconditionError:
    return FailedPreconditionError(
        f"{output} exists, and is not as juece label wrote it. Move it away, or choose another `output`"
    )
