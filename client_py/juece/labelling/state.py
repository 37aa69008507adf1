"""The state of a run: one SQLite file beside the output. docs/formats.md describes the format."""

import hashlib
import json
import sqlite3
import threading
from collections.abc import Iterable, Iterator, Sequence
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

    def __init__(self, path: Path | None) -> None:
        """Without a path, it is held in memory."""
        self.path = path
        self.keeps_texts = False  # once they are answered, for a student to learn from
        self._lock = threading.RLock()  # a stream reads `pending` on its own thread
        if path:
            with suppress(FileExistsError):  # It holds the texts. SQLite gives its journal the same mode.
                path.touch(0o600, exist_ok=False)
        self._db = sqlite3.connect(path or ":memory:", timeout=0, check_same_thread=False)
        try:
            self._claim()
        except BaseException:
            self._db.close()
            raise

    def _claim(self) -> None:
        foreign = FailedPreconditionError(f"{self.path} is in the way, and juece label did not write it")
        try:
            self._db.execute("PRAGMA locking_mode = EXCLUSIVE")
            # Or dropping the texts would need room for a copy.
            self._db.execute("PRAGMA secure_delete = FAST")
            self._db.execute("BEGIN EXCLUSIVE")
        except sqlite3.DatabaseError as error:
            if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
                raise FailedPreconditionError(f"another run is using {self.path}") from None
            raise foreign if error.sqlite_errorcode == sqlite3.SQLITE_NOTADB else error from None
        if not (self.path and self.path.stat().st_size):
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
        if empty and self.path:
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
        if not (self.keeps_texts or self.count()[1]):
            return self._db.executemany(insert, pairs).rowcount
        self._db.execute("DELETE FROM texts WHERE answer IS NULL")
        self._db.execute("CREATE TEMP TABLE present (key BLOB PRIMARY KEY, rows INTEGER) WITHOUT ROWID")
        count = "INSERT INTO present VALUES (?, 1) ON CONFLICT (key) DO UPDATE SET rows = rows + 1"
        while page := list(islice(pairs, 64)):
            self._db.executemany(insert, page)
            self._db.executemany(count, [pair[:1] for pair in page])
        return int(self._one("SELECT count(*) FROM present"))

    def shuffled(self) -> Iterator[tuple[int, int]]:
        """After `add`, each kept text's number and count of rows, in an order unrelated to the file's."""
        return self._db.execute("SELECT id, rows FROM present JOIN texts USING (key) ORDER BY present.key")

    def count(self) -> tuple[int, int]:
        """How many texts have an answer, and how many there are."""
        answered, total = self._db.execute("SELECT count(answer), count(*) FROM texts").fetchone()
        return answered, total

    def pending(self, only: Sequence[int] | None = None) -> Iterator[tuple[int, str]]:
        if only is not None:
            for number, (text, cells) in zip(only, self.read(only), strict=True):
                if not cells:
                    yield number, text
            return
        query, last = "SELECT id, text FROM texts WHERE id > ? AND answer IS NULL ORDER BY id LIMIT 64", 0
        while True:
            with self._lock:
                page = self._db.execute(query, (last,)).fetchall()
            if not page:
                return
            yield from ((n, _as_text(text)) for n, text in page)
            last = page[-1][0]

    def read(self, numbers: Iterable[int]) -> Iterator[tuple[str, list[Any]]]:
        """Kept texts, each with its answer if it has one."""
        for number in numbers:
            with self._lock:
                query = "SELECT text, answer FROM texts WHERE id = ?"
                text, answer = self._db.execute(query, (int(number),)).fetchone()
            yield _as_text(text), json.loads(answer or "[]")

    def store(self, answers: Iterable[tuple[int, list[Any]]]) -> None:
        """All of them or none, together with what was `put` before."""
        kept = "text" if self.keeps_texts else "NULL"
        update = f"UPDATE texts SET text = {kept}, answer = ? WHERE id = ? AND answer IS NULL"
        with self._lock, self._db:
            for number, cells in answers:
                self._db.execute(update, (dump(cells), int(number)))

    def has_longer(self, cells: int) -> bool:
        """Whether any answer has more than so many cells."""
        return bool(self._one("SELECT 1 FROM texts WHERE json_array_length(answer) > ?", cells))

    def answer(self, text: str) -> list[Any]:
        """Empty if it has none."""
        stored = self._one("SELECT answer FROM texts WHERE key = ?", _key(text))
        return list(json.loads(stored or "[]"))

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


def _as_text(stored: str | bytes) -> str:
    return JsonText(stored.decode()) if isinstance(stored, bytes) else stored
