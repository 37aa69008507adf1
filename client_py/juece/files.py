"""Replace a file or folder so that a reader, or a crash, finds the old or the new and never a part."""

import glob
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from juece.errors import FailedPreconditionError, InvalidArgumentError


@contextmanager
def replacing(
    path: Path, *, sources: Iterable[Path] = (), folder: bool = False, overwrite: bool = True
) -> Iterator[Path]:
    """Give an empty draft of the same name, which takes the place of `path` if the block succeeds.

    The result is no more open than what it replaces, or than any of the `sources`, whose text it holds.
    """
    try:
        if folder:
            path.parent.mkdir(parents=True, exist_ok=True)
            recover(path)
        with tempfile.TemporaryDirectory(prefix=_beside(path).name, dir=path.parent) as scratch:
            draft = Path(scratch, path.name)
            draft.mkdir() if folder else draft.touch()
            mode = _least_open(draft, [*sources, path] if path.exists() else sources)
            yield draft
            if folder:
                mode &= draft.stat().st_mode  # the block may have closed it
            for file in filter(Path.is_file, draft.rglob("*")) if folder else [draft]:
                file.chmod(mode & 0o666)  # safetensors would let only the owner read its files
                _sync(file, os.O_RDWR)
            if folder:
                _sync(draft, os.O_RDONLY)
                _swap(draft, path)
            elif overwrite:
                draft.replace(path)
            else:
                _add(draft, path)
    except Exception as error:
        if not (isinstance(error, OSError) or "(os error " in str(error)):  # as safetensors reports one
            raise
        cause = getattr(error, "strerror", None) or error
        raise FailedPreconditionError(f"{path} was not written: {cause}") from None


def write(path: Path, content: str, sources: Iterable[Path] = ()) -> None:
    with replacing(path, sources=sources) as draft:
        draft.write_text(content, encoding="utf-8")


def recover(path: Path) -> None:
    """Tidy up after a writer that was killed, even between a folder's renames. No other may be at work."""
    if _beside(path, "old").exists() and not path.exists():
        _beside(path, "old").rename(path)
    for leftover in path.parent.glob(f"{glob.escape(_beside(path).name)}*"):
        shutil.rmtree(leftover, ignore_errors=True)


def require_new(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InvalidArgumentError(f"{folder} exists already; name a new folder")


def _least_open(draft: Path, sources: Iterable[Path]) -> int:
    made = draft.stat()
    mode = made.st_mode
    for source in map(os.stat, sources):
        others = source.st_mode & 0o007
        group = source.st_mode & 0o070 if source.st_gid == made.st_gid else others << 3
        mode &= 0o700 | group | others
    return mode


def _swap(draft: Path, folder: Path) -> None:
    try:
        if folder.exists():
            folder.rename(_beside(folder, "old"))
        draft.rename(folder)
    finally:
        recover(folder)


def _add(draft: Path, path: Path) -> None:
    try:
        os.link(draft, path)  # unlike a rename, this fails if the name is taken
    except OSError:
        if os.path.lexists(path):
            raise
        draft.rename(path)  # the file system has no hard links


def _sync(path: Path, access: int) -> None:
    descriptor = os.open(path, access)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _beside(path: Path, suffix: str = "") -> Path:
    return path.with_name(f".{path.name}.juece-{suffix}")
