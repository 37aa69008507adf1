"""Tables as people save them, read and written a row at a time. docs/files.md has the rules."""

import glob
import os
import pkgutil
import re
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any, cast

from juece.errors import InvalidArgumentError
from juece.tables.frames import Frame
from juece.tables.table import Batch, Layout, Row, Source, Table, Writer, suffix_of

__all__ = [
    "STANDARD",
    "Batch",
    "Layout",
    "Row",
    "Source",
    "Table",
    "Writer",
    "locate",
    "read_table",
    "writer_for",
]

STANDARD = Path("-")  # input or output
# A format's module is imported only when it is used: pyarrow alone takes 50 MB.
_BOTH = {
    **dict.fromkeys((".csv", ".tsv", ".txt"), "delimited"),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), "json_rows"),
    ".parquet": "parquet",
}
_READ = _BOTH | dict.fromkeys((".xlsx", ".xlsm", ".xls", ".ods"), "workbook")
_WRITTEN = _BOTH | {".xlsx": "excel"}


def read_table(source: Any, layout: Layout | None = None) -> Table:
    """Open a file by its extension, or a DataFrame. An InvalidArgumentError names the file and the cause."""
    if isinstance(source, Table):
        return source
    if not isinstance(source, str | os.PathLike | Source):
        return Frame(source, layout or Layout())
    source = source if isinstance(source, Source) else locate(Path(source))
    return cast(Table, _format(source.path, source.suffix, _READ).Input(source, layout or Layout()))


def writer_for(path: Path) -> type[Writer]:
    return cast(type[Writer], _format(path, suffix_of(path), _WRITTEN).Output)


def locate(path: Path, *others: Path) -> Source:
    """A file, standard input, or the parts of a Parquet table as a folder, a pattern or a list."""
    if path == STANDARD and not others:
        spool = tempfile.NamedTemporaryFile(prefix="juece-")  # noqa: SIM115 (it lasts as long as the Source)
        shutil.copyfileobj(sys.stdin.buffer, spool)
        spool.flush()
        return Source(Path("stdin"), ".jsonl", [Path(spool.name)], spool)
    if path.is_file() and not others:
        return Source(path, suffix_of(path), [path])
    parts = {part for one in (path, *others) for part in _parts(one)}
    numerically = sorted(parts, key=lambda part: re.sub(r"\d+", lambda n: n[0].zfill(20), str(part)))
    return Source(path, ".parquet", numerically)


def _parts(path: Path) -> list[Path]:
    if (path / "_delta_log").exists():
        raise InvalidArgumentError(f"{path} is a Delta table, whose parts may hold deleted rows; export it")
    pattern = glob.escape(str(path)) if path.exists() else str(path)
    found = glob.glob(f"{pattern}/**" if path.is_dir() else pattern, recursive=True)
    # Spark and Hive keep files of their own under names such as _SUCCESS and _temporary.
    found = [name for name in found if "/_" not in name[len(str(path.parent)) :]]
    if not (parts := [part for part in map(Path, found) if part.is_file()]):
        raise InvalidArgumentError(f"{path} {'holds no files' if path.exists() else 'does not exist'}")
    return parts


def _format(path: Path, suffix: str, modules: dict[str, str]) -> Any:
    if suffix not in modules:
        raise InvalidArgumentError(f"{path}: the name must end in one of {', '.join(modules)}")
    return pkgutil.resolve_name(f"{__name__}.{modules[suffix]}")
