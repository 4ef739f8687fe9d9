"""The journal of `predict` and `eval`: one SQLite file for each task, in the cache folder.

It lies outside the memory so that a read-only memory can predict. It holds hashes and replies, no prompts.
"""

import secrets
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Self

from mentee.memory.db.sqlite import create_private, use_write_ahead_log
from mentee.models.calls.journal import Sources
from mentee.util.disk import cache_error, make_writable, task_file

_RETENTION_SECONDS = 30 * 24 * 3600
_SCHEMA = """
CREATE TABLE IF NOT EXISTS replies (hash TEXT PRIMARY KEY, reply TEXT, run TEXT, at REAL);
CREATE TABLE IF NOT EXISTS forgetting (at REAL);
"""
# A reply to a prompt that was built before the last forgetting may hold what was forgotten.
_KEEP = """
INSERT OR REPLACE INTO replies SELECT :hash, :reply, :run, :at
WHERE NOT EXISTS (SELECT 1 FROM forgetting WHERE at >= :at)
"""


class AnsweringJournal:
    """Writes are not flushed to disk one by one: they survive a kill, and a power cut loses a few at most."""

    def __init__(self, path: Path, outlives_run: bool, reuse: bool = True) -> None:
        self._path, self._run, self._outlives_run = path, secrets.token_hex(8), outlives_run
        with _translated_errors(path):
            self._connection = _connect(path)
            self._reuses = reuse and self._connection.execute("SELECT 1 FROM replies LIMIT 1").fetchone()

    @classmethod
    def of_task(cls, memory_id: str, task: str, outlives_run: bool, reuse: bool = True) -> Self:
        path = _path_of(memory_id, task)
        make_writable(path.parent)
        journal = cls(path, outlives_run, reuse)
        journal.expire()
        return journal

    def expire(self) -> None:
        with _translated_errors(self._path):
            self._connection.execute("DELETE FROM replies WHERE at < ?", (time.time() - _RETENTION_SECONDS,))

    async def find(self, key: str) -> str | None:
        if not self._reuses:
            return None
        with _translated_errors(self._path):
            row = self._connection.execute("SELECT reply, run FROM replies WHERE hash = ?", (key,)).fetchone()
            if row and row[1] is not None:  # This run takes it over from an unfinished one.
                self._connection.execute("UPDATE replies SET run = ? WHERE hash = ?", (self._run, key))
        return row[0] if row else None

    async def keep(self, key: str, reply: str, sources: Sources, is_provisional: bool = False) -> None:
        run = None if self._outlives_run and not is_provisional else self._run
        with _translated_errors(self._path):
            self._connection.execute(_KEEP, {"hash": key, "reply": reply, "run": run, "at": sources.read_at})

    def close(self, finished: bool) -> None:
        with _translated_errors(self._path), closing(self._connection):
            if finished:
                self._connection.execute("DELETE FROM replies WHERE run = ?", (self._run,))
                self._connection.executescript("PRAGMA incremental_vacuum")


def forget_replies(memory_id: str, task: str) -> None:
    """Erase all of a task's replies: any may quote a forgotten text, through guidance or its question."""
    path = _path_of(memory_id, task)
    if not path.exists():
        return
    with _translated_errors(path), closing(_connect(path)) as connection:
        connection.execute("BEGIN IMMEDIATE")
        connection.execute("DELETE FROM forgetting")
        connection.execute("INSERT INTO forgetting VALUES (?)", (time.time(),))
        connection.execute("DELETE FROM replies")
        connection.execute("COMMIT")
        connection.execute("VACUUM")
        while connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
            time.sleep(0.02)


def _path_of(memory_id: str, task: str) -> Path:
    return task_file("journals", memory_id, task).with_suffix(".sqlite")


def _connect(path: Path) -> sqlite3.Connection:
    create_private(path)
    connection = sqlite3.connect(path, timeout=60, isolation_level=None, check_same_thread=False)
    try:
        connection.executescript("PRAGMA auto_vacuum=INCREMENTAL; PRAGMA secure_delete=ON;")
        use_write_ahead_log(connection)
        connection.executescript(f"PRAGMA synchronous=NORMAL; {_SCHEMA}")
    except sqlite3.Error as error:
        connection.close()
        if error.sqlite_errorcode not in (sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_CORRUPT):
            raise
        path.unlink()  # Nothing in it can be read, and it only ever saves calls.
        return _connect(path)
    return connection


@contextmanager
def _translated_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except (sqlite3.Error, OSError) as error:
        raise cache_error(path.parent, error) from error
