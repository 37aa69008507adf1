"""Notice a file that changes, or that is in the way."""

import hashlib
from pathlib import Path

from juece.errors import FailedPreconditionError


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


def in_the_way(output: Path) -> FailedPreconditionError:
    return FailedPreconditionError(
        f"{output} exists, and is not as juece label wrote it. Move it away, or choose another `output`"
    )
