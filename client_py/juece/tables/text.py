"""Text files, which may be compressed."""

import gzip
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import islice
from pathlib import Path
from typing import IO, Any

import chardet

from juece.errors import InvalidArgumentError
from juece.tables.table import log

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

MAX_LINE = 16 << 20  # characters
_RECOGNISED = ["utf-8", "utf-8-sig", "utf-16", "gb18030"]
# Nearly any bytes are valid in these, so a wrong guess would go unnoticed. They must be named.
_RIVALS = ["cp1252", "cp1251", "big5", "cp932", "cp949"]
_OPENERS: dict[str, Any] = {".gz": partial(gzip.open, compresslevel=6), ".zst": zstd.open}


def open_file(path: Path, mode: str, encoding: str | None = None) -> Any:
    return _OPENERS.get(path.suffix.lower(), open)(path, mode, encoding=encoding, newline=encoding and "")


def find_encoding(path: Path, name: Path) -> str:
    with naming_faults(name, "UTF-8"), open_file(path, "rb") as file:
        lines = iter(partial(file.readline, 1 << 15), b"")
        sample = b"".join(islice((line for line in lines if not line.isascii()), 100))
    found = chardet.detect(sample, include_encodings=_RECOGNISED + _RIVALS, compat_names=False)["encoding"]
    if found in ("utf-16", "gb18030"):
        log.warning("%s: read as %s. If that is wrong, give `encoding`", name, found)
    return found if found in _RECOGNISED else "utf-8"


@contextmanager
def naming_faults(name: Path, encoding: str) -> Iterator[None]:
    try:
        yield
    except UnicodeError:
        advice = "Save it as UTF-8, or name a table's encoding with `encoding`, such as gbk, big5 or cp1252"
        raise InvalidArgumentError(f"{name} is not valid {encoding} text. {advice}") from None
    except (EOFError, gzip.BadGzipFile, zlib.error, zstd.ZstdError):
        raise InvalidArgumentError(f"{name} is cut short, damaged or not compressed as named") from None


def read_lines(file: IO[str], name: Path, encoding: str) -> Iterator[str]:
    with naming_faults(name, encoding), file:
        for number, line in enumerate(iter(partial(file.readline, MAX_LINE + 1), ""), 1):
            if len(line) > MAX_LINE:
                raise InvalidArgumentError(f"{name}: line {number:,} is longer than {MAX_LINE:,} characters")
            if number == 1 and "\0" in line:
                raise InvalidArgumentError(f"{name} is not {encoding} text; try `encoding=utf-16-le`")
            yield line.removeprefix("\ufeff") if number == 1 else line
