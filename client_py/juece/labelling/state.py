"""The state of a run: one SQLite file beside the output. docs/labelling.md describes the format."""

import hashlib
import json
import sqlite3
import threading
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

from juece.errors import FailedPreconditionError
from juece.tables.cells import dump
from juece.values import JsonText

APPLICATION_ID, VERSION = 0x4A756563, 1  # "Juec"
_SCHEMA = (
    f"PRAGMA application_id = {APPLICATION_ID}",
    f"PRAGMA user_version = {VERSION}",
    "CREATE TABLE run (name TEXT PRIMARY KEY, value TEXT NOT NULL)",
    "CREATE TABLE texts (id INTEGER PRIMARY KEY, key BLOB NOT NULL UNIQUE, text TEXT, answer TEXT)",
)


class State:
    """Holds the file's lock until it is closed. Changes count from the next `commit`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._lock = threading.Lock()  # a stream reads `pending` on its own thread
        with suppress(FileExistsError):  # It holds the texts. SQLite gives its journal the same mode.
            path.touch(0o600, exist_ok=False)
        self._db = sqlite3.connect(path, timeout=0, check_same_thread=False)
        try:
            self._claim()
        except BaseException:
            self._db.close()
            raise

    def _claim(self) -> None:
        foreign = FailedPreconditionError(f"{self.path} is in the way, and juece label did not write it")
        try:
            self._db.execute("PRAGMA locking_mode = EXCLUSIVE")
            self._db.execute(
                "PRAGMA secure_delete = FAST"
            )  # or dropping the texts would need room for a copy
            self._db.execute("BEGIN EXCLUSIVE")
        except sqlite3.DatabaseError as error:
            if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
                raise FailedPreconditionError(f"another run is using {self.path}") from None
            raise foreign if error.sqlite_errorcode == sqlite3.SQLITE_NOTADB else error from None
        if not self.path.stat().st_size:
            for statement in _SCHEMA:
                self._db.execute(statement)
        elif self._one("PRAGMA application_id") != APPLICATION_ID:
            raise foreign
        elif self._one("PRAGMA user_version") > VERSION:
            raise FailedPreconditionError(f"{self.path} was written by a newer release of Juece")
        self.commit()

    def close(self) -> None:
        """A run that got no answer leaves nothing behind, so that the command can be corrected."""
        with self._lock:
            try:
                self._db.rollback()
                empty = not (self.get("output") or self._one("SELECT 1 FROM texts WHERE answer IS NOT NULL"))
            finally:
                self._db.close()
        if empty:
            self.path.unlink()

    def commit(self) -> None:
        with self._lock:
            self._db.commit()

    def get(self, name: str) -> Any:
        return json.loads(self._one("SELECT value FROM run WHERE name = ?", name) or "null")

    def put(self, **values: Any) -> None:
        pairs = [(name, json.dumps(value)) for name, value in values.items()]
        self._db.executemany("REPLACE INTO run VALUES (?, ?)", pairs)

    def add(self, texts: Iterable[str]) -> int:
        """Make these the texts to answer, and say how many are distinct. No answer is ever dropped."""
        pairs = ((_key(text), text.encode() if isinstance(text, JsonText) else text) for text in texts)
        insert = "INSERT OR IGNORE INTO texts (key, text) VALUES (?, ?)"
        if not self.count()[1]:
            return self._db.executemany(insert, pairs).rowcount
        self._db.execute("DELETE FROM texts WHERE answer IS NULL")
        self._db.execute("CREATE TEMP TABLE present (key BLOB PRIMARY KEY) WITHOUT ROWID")
        distinct = 0
        while page := list(islice(pairs, 64)):
            self._db.executemany(insert, page)
            keys = [pair[:1] for pair in page]
            distinct += self._db.executemany("INSERT OR IGNORE INTO present VALUES (?)", keys).rowcount
        return distinct

    def count(self) -> tuple[int, int]:
        """How many texts have an answer, and how many there are."""
        answered, total = self._db.execute("SELECT count(answer), count(*) FROM texts").fetchone()
        return answered, total

    def pending(self) -> Iterator[tuple[int, str]]:
        query, last = "SELECT id, text FROM texts WHERE id > ? AND answer IS NULL ORDER BY id LIMIT 64", 0
        while True:
            with self._lock:
                page = self._db.execute(query, (last,)).fetchall()
            if not page:
                return
            yield from ((n, JsonText(text.decode()) if isinstance(text, bytes) else text) for n, text in page)
            last = page[-1][0]

    def store(self, answers: Iterable[tuple[int, list[Any]]]) -> None:
        pairs = [(dump(cells), number) for number, cells in answers]
        with self._lock, self._db:
            self._db.executemany("UPDATE texts SET text = NULL, answer = ? WHERE id = ?", pairs)

    def answer(self, text: str) -> list[Any] | None:
        cells: list[Any] | None = json.loads(
            self._one("SELECT answer FROM texts WHERE key = ?", _key(text)) or "null"
        )
        return cells

    def clear(self) -> None:
        self._db.execute("DELETE FROM run")
        self.commit()

    def drop_texts(self) -> None:
        """Leave only the small record by which a later run knows the output."""
        self._db.execute("DELETE FROM texts")
        self.commit()
        self._db.execute("VACUUM")

    def _one(self, query: str, *arguments: Any) -> Any:
        row = self._db.execute(query, arguments).fetchone()
        return row and row[0]


def _key(text: str) -> bytes:
    return hashlib.sha256(text.encode()).digest()[:16]
