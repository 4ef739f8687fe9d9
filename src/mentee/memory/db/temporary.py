"""A memory that only this process can see, and that leaves nothing behind, even after a kill."""

import sqlite3
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager

import sqlalchemy
from sqlalchemy import Connection, Engine

from mentee.memory.db.sqlite import SqliteDatabase

_KILOBYTES_IN_MEMORY = 500_000


class TemporaryDatabase(SqliteDatabase):
    """SQLite holds it in memory, and beyond that in a file with no name. It has just one connection."""

    def __init__(self, name: str, id: str) -> None:
        """`id` is that of the memory whose journals it shares."""
        super().__init__("", id)
        self.name = name
        self._turn = self._opening = self._writing = threading.RLock()

    @property
    def is_writable(self) -> bool:
        return True

    def _open(self, create: bool) -> Engine | None:
        return super()._open(create=True)

    def _new_engine(self, create: bool) -> Engine:
        connection = sqlite3.connect("", isolation_level=None, check_same_thread=False)
        weakref.finalize(self, connection.close)
        for setting in ("foreign_keys=ON", "secure_delete=ON", f"cache_size=-{_KILOBYTES_IN_MEMORY}"):
            connection.execute(f"PRAGMA {setting}")
        return sqlalchemy.create_engine(
            "sqlite://", creator=lambda: connection, poolclass=sqlalchemy.StaticPool, hide_parameters=True
        )

    @contextmanager
    def _transaction(self, engine: Engine, writes: bool) -> Iterator[Connection]:
        with self._turn, super()._transaction(engine, writes) as connection:
            yield connection

    def _prepare_to_write(self) -> None:
        """There is no file to prepare or to watch."""
