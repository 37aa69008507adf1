"""Text files."""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import islice
from pathlib import Path

import chardet

from juece.errors import InvalidArgumentError

MAX_LINE = 16 << 20  # characters
_SAMPLE_LINES, _SAMPLE_BYTES = 100, 1 << 18  # the bytes are for each line
_UNICODE = ["utf-8", "utf-8-sig", "utf-16"]
# Nearly any bytes are valid in the rivals of GBK, so a wrong guess would go unnoticed. They must be named.
_LEGACY = ["gb18030", "cp1252", "cp1251", "big5", "cp932", "cp949"]
_LEAD = 0.01  # by which GBK must beat them; damaged UTF-8 can be valid GBK, but scores less
_WESTERN = re.compile(r"[a-z][À-ÿ]|[À-ÿ][a-z]|\A[\0-¿]*\Z")  # café, or only signs such as © and £


def find_encoding(path: Path) -> str:
    with path.open("rb") as file:
        lines = iter(partial(file.readline, _SAMPLE_BYTES), b"")
        sample = b"".join(islice((line for line in lines if not line.isascii()), _SAMPLE_LINES))
    found = chardet.detect(sample, include_encodings=_UNICODE + _LEGACY, compat_names=False)["encoding"]
    if found not in _UNICODE:
        return "gb18030" if _reads_as_gbk(sample) else "utf-8"
    if found == "utf-8" and _could_be_gbk(sample):
        raise InvalidArgumentError(
            f"{path} could be UTF-8 or GBK, and has too little text to tell by. Name a table's encoding "
            "with `encoding`, or save the file as UTF-8 with a byte-order mark"
        )
    return found


def _could_be_gbk(sample: bytes) -> bool:
    """chardet takes all valid UTF-8 for UTF-8, but 学习 in GBK is also ѧϰ, and 猫 is è."""
    chinese = re.fullmatch(rb"(?:[\x00-\x7f]|[\xc2-\xdf][\xa1-\xbf])++", sample)  # GBK's common characters
    return bool(chinese) and not _WESTERN.search(sample.decode())


def _reads_as_gbk(sample: bytes) -> bool:
    best, *rivals = chardet.detect_all(
        sample, ignore_threshold=True, include_encodings=_LEGACY, compat_names=False
    )
    lead = best["confidence"] - (rivals[0]["confidence"] if rivals else 0)
    return best["encoding"] == "gb18030" and lead > _LEAD


@contextmanager
def open_text(path: Path, encoding: str | None = None) -> Iterator[io.TextIOWrapper]:
    try:
        encoding = encoding or find_encoding(path)
        with path.open(encoding=encoding, newline="") as file:
            yield file
    except UnicodeError:
        raise InvalidArgumentError(
            f"{path} is not valid {encoding} text. Save it as UTF-8, or name a table's encoding with "
            "`encoding`, such as gbk, big5 or cp1252"
        ) from None


def read_lines(path: Path, encoding: str) -> Iterator[str]:
    with open_text(path, encoding) as file:
        for number, line in enumerate(iter(partial(file.readline, MAX_LINE + 1), ""), 1):
            if len(line) > MAX_LINE:
                raise InvalidArgumentError(f"{path}: line {number:,} is longer than {MAX_LINE:,} characters")
            if number == 1 and "\0" in line:
                raise InvalidArgumentError(
                    f"{path} is not {encoding} text. For UTF-16 with no byte-order mark, give "
                    "`encoding=utf-16-le`"
                )
            yield line.removeprefix("\ufeff") if number == 1 else line
