"""The SQLite file: opening it safely, transactions, and its failures in plain words."""

import hashlib
import json
import os
import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from pathlib import Path

import sqlalchemy
from sqlalchemy import Connection, Engine

from mentee.errors import InputError, NotFound, StoreError
from mentee.memory import migrations

_APPLICATION_ID = int.from_bytes(b"MNTE")
_BUSY_SECONDS = 60


class Database:
    """The file is opened on first use, and created on the first write that asks for that."""

    def __init__(self, location: str | os.PathLike[str], id: str = "") -> None:
        if "://" in os.fspath(location):
            raise InputError("A memory is a file; database URLs are not supported. Give a path instead.")
        self.path = Path(location).expanduser().absolute()
        self._engine: Engine | None = None
        self._id = id
        self._opening = threading.RLock()
        # Threads queue here, in order, rather than polling SQLite's lock.
        self._writing = threading.RLock()

    @property
    def exists(self) -> bool:
        return self._open(create=False) is not None

    @property
    def id(self) -> str:
        """Stays the same when the file is moved or copied."""
        self._require()
        return self._id

    @property
    def is_writable(self) -> bool:
        path = self.path.resolve()
        return os.access(path.parent, os.W_OK) and (not path.exists() or os.access(path, os.W_OK))

    def read(self) -> AbstractContextManager[Connection]:
        """One consistent view of the memory."""
        return self._transaction(self._require(), "BEGIN")

    @contextmanager
    def write(self, create: bool = False) -> Iterator[Connection]:
        """All or nothing, and on disk when the block ends."""
        engine = self._require(create)
        if not self.is_writable:
            raise self._read_only()
        with self._writing, self._transaction(engine, "BEGIN IMMEDIATE") as connection:
            yield connection

    @contextmanager
    def raw(self) -> Iterator[sqlite3.Connection]:
        """For what SQLite does outside any transaction."""
        self._require()
        with self._explained(), closing(self._connect()) as connection:
            yield connection

    def scrub(self) -> None:
        """Rewrite the file and empty its log, so that no deleted bytes remain in either."""
        with self._writing, self.raw() as connection:
            connection.execute("VACUUM")
            deadline = time.monotonic() + _BUSY_SECONDS
            while connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
                if time.monotonic() > deadline:
                    raise StoreError(f"Another program keeps reading {self.path}. Close it.")
                time.sleep(0.02)

    def close(self) -> None:
        with self._opening:
            if self._engine:
                self._engine.dispose()
                self._engine = None

    def _require(self, create: bool = False) -> Engine:
        if engine := self._open(create):
            return engine
        raise NotFound(
            f"There is no memory at {self.path}. Make one with 'mentee learn FILE', or check --memory."
        )

    def _open(self, create: bool) -> Engine | None:
        with self._opening:
            if self._engine is None and self._check_path(create):
                engine = sqlalchemy.create_engine(
                    "sqlite://",
                    creator=self._connect,
                    poolclass=sqlalchemy.QueuePool,
                    max_overflow=-1,
                    hide_parameters=True,
                )
                try:
                    self._engine = engine if self._make_ready(engine, create) else None
                finally:
                    if self._engine is None:
                        engine.dispose()
            return self._engine

    def _check_path(self, create: bool) -> bool:
        with self._explained():
            if self.path.is_dir():
                raise InputError(
                    f"{self.path} is a folder. Name a file, such as {self.path / 'memory.mentee'}."
                )
            if self.path.exists():
                if self.path.stat().st_size == 1:  # SQLite would take it for an empty file.
                    raise self._not_a_memory()
                return True
            if create:
                self.path.parent.mkdir(parents=True, exist_ok=True)
            return create

    def _make_ready(self, engine: Engine, create: bool) -> bool:
        with self._transaction(engine, "BEGIN") as connection:
            found = self._format(connection)
        if found is None and not create:
            return False
        if found != migrations.current_format():
            if not self.is_writable:
                raise self._read_only()
            with self._explained(), closing(self._connect()) as raw:
                use_write_ahead_log(raw)
            with self._transaction(engine, "BEGIN IMMEDIATE") as connection:
                if self._format(connection) is None:  # Another process may have got here first.
                    connection.exec_driver_sql(f"PRAGMA application_id = {_APPLICATION_ID}")
                    migrations.create(connection)
                migrations.upgrade(connection)
        with self._transaction(engine, "BEGIN") as connection:
            # Hashed, because it names a folder and the file may be anyone's.
            stored = str(migrations.fact(connection, "id"))
            self._id = self._id or hashlib.sha256(stored.encode()).hexdigest()[:32]
        return True

    def _format(self, connection: Connection) -> int | None:
        """None for a file that is still empty."""
        kinds = set(connection.exec_driver_sql("SELECT type FROM sqlite_master").scalars())
        if not kinds:
            return None
        if connection.exec_driver_sql("PRAGMA application_id").scalar() != _APPLICATION_ID:
            raise self._not_a_memory()
        if kinds & {"trigger", "view"}:  # They would run a stranger's SQL, and could keep forgotten text.
            raise StoreError(
                f"{self.path} holds SQL triggers or views, which no memory has. Drop them first."
            )
        try:
            found = migrations.format_of(connection)
        except ValueError:
            raise self._damaged("it states no format") from None
        if found > migrations.current_format():
            raise InputError(
                f"{self.path} was written by a newer mentee (format {found}; this one reads up to "
                f"{migrations.current_format()}). Upgrade mentee to open it."
            )
        return found

    def _connect(self) -> sqlite3.Connection:
        mode = ""
        if self.path.exists() and not self.is_writable:
            # Without a log there is no writer, and SQLite could not create the files that sharing needs.
            mode = "?mode=ro" if Path(f"{self.path.resolve()}-wal").exists() else "?immutable=1"
        connection = sqlite3.connect(
            self.path.as_uri() + mode, _BUSY_SECONDS, isolation_level=None, check_same_thread=False, uri=True
        )
        try:
            for setting in ("foreign_keys=ON", "secure_delete=ON", "trusted_schema=OFF", "synchronous=FULL"):
                connection.execute(f"PRAGMA {setting}")
        except sqlite3.Error:
            connection.close()
            raise
        return connection

    @contextmanager
    def _transaction(self, engine: Engine, begin: str) -> Iterator[Connection]:
        with self._explained(), engine.connect() as connection:
            connection.exec_driver_sql(begin)
            yield connection
            connection.commit()

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (sqlalchemy.exc.DBAPIError, sqlite3.Error) as wrapped:
            raise self._explain(getattr(wrapped, "orig", wrapped)) from wrapped
        except (json.JSONDecodeError, UnicodeDecodeError) as error:
            raise self._damaged("a stored value cannot be read") from error
        except OSError as error:
            raise StoreError(f"Cannot use {self.path}: {error.strerror}. Choose another --memory.") from error

    def _explain(self, error: BaseException) -> Exception:
        match getattr(error, "sqlite_errorcode", 0) & 0xFF:
            case sqlite3.SQLITE_NOTADB:
                return self._not_a_memory()
            case sqlite3.SQLITE_READONLY:
                return self._read_only()
            case sqlite3.SQLITE_FULL | sqlite3.SQLITE_IOERR:
                return StoreError(
                    f"Cannot write {self.path} ({error}): the disk is probably full. "
                    "What was saved before is safe. Free some space and run again."
                )
            case sqlite3.SQLITE_BUSY | sqlite3.SQLITE_LOCKED:
                return StoreError(
                    f"Another program has kept {self.path} locked for a minute. Close it and run again."
                )
            case sqlite3.SQLITE_CANTOPEN | sqlite3.SQLITE_PERM:
                return StoreError(
                    f"Cannot open {self.path}. Check the permissions of the file and its folder."
                )
        return self._damaged(str(error)[:100])

    def _not_a_memory(self) -> InputError:
        return InputError(f"{self.path} is not a mentee memory, and was left as it is. Check --memory.")

    def _read_only(self) -> StoreError:
        return StoreError(
            f"{self.path} or its folder is read-only. It can predict; to change it, copy it "
            "somewhere writable."
        )

    def _damaged(self, cause: str) -> StoreError:
        return StoreError(
            f"{self.path} is damaged ({cause}), and was left as it is. Restore a backup, "
            "or try SQLite's .recover command on a copy."
        )


def use_write_ahead_log(connection: sqlite3.Connection) -> None:
    """SQLite does not wait for this lock itself when several processes create a file at once."""
    deadline = time.monotonic() + _BUSY_SECONDS
    while True:
        try:
            connection.execute("PRAGMA journal_mode=WAL")
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.02)
