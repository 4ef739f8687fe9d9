"""A memory in one SQLite file."""

import os
import secrets
import sqlite3
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path

import sqlalchemy
from sqlalchemy import Connection, Engine

from mentee.errors import InputError, StoreError
from mentee.memory.db.base import Database, begun
from mentee.memory.db.schema import tables
from mentee.util.wording import worded

_APPLICATION_ID = int.from_bytes(b"MNTE")
_BUSY_SECONDS = 60


class SqliteDatabase(Database):
    def __init__(self, location: str | os.PathLike[str], id: str = "") -> None:
        super().__init__(id)
        self.path = Path(location).expanduser().absolute()
        self.name = str(self.path)

    @property
    def is_writable(self) -> bool:
        path = self.path.resolve()
        return os.access(path.parent, os.W_OK) and (not path.exists() or os.access(path, os.W_OK))

    @contextmanager
    def filling(self) -> Iterator[Connection]:
        if self.path.exists() or Path(f"{self.path}-wal").exists():
            raise self._already_exists()
        part = SqliteDatabase(self.path.with_name(f".{self.path.name}.{secrets.token_hex(4)}.part"))
        part.name = self.name
        try:
            with self._translated_errors():
                part.path.touch(0o600)  # Whoever could not read the original must not read its copy.
            with part.filling_in_place() as connection:
                yield connection
            with self._translated_errors():
                part.path.replace(self.path)
        finally:
            part.path.unlink(missing_ok=True)

    @contextmanager
    def filling_in_place(self) -> Iterator[Connection]:
        """Open empty tables in a file that nothing else knows of yet."""
        self._engine = engine = self._engine_of_file()
        with closing(self), self._transaction(engine, writes=True) as connection:
            self._create(connection)
            yield connection
        self._prepare_to_change()

    def last_keys(self, connection: Connection) -> dict[str, int]:
        found = connection.exec_driver_sql("SELECT name, seq FROM sqlite_sequence")
        return {row.name: row.seq for row in found}

    def set_last_keys(self, connection: Connection, keys: Mapping[str, int]) -> None:
        connection.exec_driver_sql("DELETE FROM sqlite_sequence")
        for pair in keys.items():
            connection.exec_driver_sql("INSERT INTO sqlite_sequence VALUES (?, ?)", pair)

    def damage(self) -> list[str]:
        with self._raw() as raw:
            lines = [line for (line,) in raw.execute("PRAGMA integrity_check(20)") if line != "ok"]
            orphans = {table for table, *_ in raw.execute("PRAGMA foreign_key_check")} if not lines else ()
        return [
            *(f"SQLite reports: {line}" for line in lines),
            *(f"Rows of the table {table} refer to rows that are missing." for table in orphans),
        ]

    @contextmanager
    def _raw(self) -> Iterator[sqlite3.Connection]:
        """Open a connection for what SQLite does outside any transaction."""
        self._require()
        with self._translated_errors(), closing(self._connect()) as connection:
            yield connection

    def scrub(self) -> None:
        """Rewrite the file and empty its log, so that no deleted bytes remain in either."""
        with self._writing, self._raw() as connection:
            connection.execute("VACUUM")
            deadline = time.monotonic() + _BUSY_SECONDS
            while connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
                if time.monotonic() > deadline:
                    raise StoreError(f"Another program keeps reading {self.name}. Close it.")
                time.sleep(0.02)

    def _new_engine(self, create: bool) -> Engine | None:
        return self._engine_of_file() if self._check_path(create) else None

    def _engine_of_file(self) -> Engine:
        return sqlalchemy.create_engine(
            "sqlite://",
            creator=self._connect,
            poolclass=sqlalchemy.QueuePool,
            max_overflow=-1,
            hide_parameters=True,
        )

    def _check_path(self, create: bool) -> bool:
        with self._translated_errors():
            if self.path.is_dir():
                raise InputError(
                    f"{self.name} is a folder. Name a file, such as {self.path / 'memory.mentee'}."
                )
            if self.path.exists():
                if self.path.stat().st_size == 1:  # SQLite would take it for an empty file.
                    raise self._not_a_memory()
                return True
            if create:
                self.path.parent.mkdir(parents=True, exist_ok=True)
            return create

    def _has_memory(self, connection: Connection) -> bool:
        kinds = set(connection.exec_driver_sql("SELECT type FROM sqlite_master").scalars())
        if kinds and connection.exec_driver_sql("PRAGMA application_id").scalar() != _APPLICATION_ID:
            raise self._not_a_memory()
        if kinds & {"trigger", "view"}:  # They would run a stranger's SQL, and could keep forgotten text.
            raise StoreError(
                f"{self.name} holds SQL triggers or views, which no memory has. Drop them first."
            )
        return bool(kinds)

    def _prepare_to_change(self) -> None:
        with self._translated_errors(), closing(self._connect()) as raw:
            use_write_ahead_log(raw)

    def _create(self, connection: Connection) -> None:
        connection.exec_driver_sql(f"PRAGMA application_id = {_APPLICATION_ID}")
        tables.create_all(connection, checkfirst=False)

    def _connect(self) -> sqlite3.Connection:
        mode = ""
        if self.path.exists() and not self.is_writable:
            # Without a log there is no writer, and SQLite could not create the files that sharing needs.
            mode = "?mode=ro" if Path(f"{self.path.resolve()}-wal").exists() else "?immutable=1"
        connection = sqlite3.connect(
            self.path.as_uri() + mode,
            timeout=_BUSY_SECONDS,
            isolation_level=None,
            check_same_thread=False,
            uri=True,
        )
        try:
            for setting in ("foreign_keys=ON", "secure_delete=ON", "trusted_schema=OFF", "synchronous=FULL"):
                connection.execute(f"PRAGMA {setting}")
        except sqlite3.Error:
            connection.close()
            raise
        return connection

    def _begin(self, engine: Engine, writes: bool) -> Connection:
        return begun(engine.connect(), "BEGIN IMMEDIATE" if writes else "BEGIN")

    @contextmanager
    def _translated_errors(self) -> Iterator[None]:
        try:
            yield
        except (sqlalchemy.exc.DBAPIError, sqlite3.Error) as wrapped:
            raise self._translate(getattr(wrapped, "orig", wrapped)) from wrapped
        except OSError as error:
            location = worded("location", "--memory")
            raise StoreError(
                f"Cannot use {self.name}: {error.strerror}. Choose another {location}."
            ) from error

    def _translate(self, error: BaseException) -> Exception:
        match getattr(error, "sqlite_errorcode", 0) & 0xFF:
            case sqlite3.SQLITE_NOTADB:
                return self._not_a_memory()
            case sqlite3.SQLITE_READONLY:
                return self._read_only()
            case sqlite3.SQLITE_FULL | sqlite3.SQLITE_IOERR:
                return StoreError(
                    f"Cannot write {self.name} ({error}): the disk is probably full. "
                    "What was saved before is safe. Free some space and run again."
                )
            case sqlite3.SQLITE_BUSY | sqlite3.SQLITE_LOCKED:
                return StoreError(
                    f"Another program has kept {self.name} locked for a minute. Close it and run again."
                )
            case sqlite3.SQLITE_CANTOPEN | sqlite3.SQLITE_PERM:
                return StoreError(
                    f"Cannot open {self.name}. Check the permissions of the file and its folder."
                )
        return self._damaged(str(error)[:100])

    def _read_only(self) -> StoreError:
        return StoreError(
            f"{self.name} or its folder is read-only. It can predict; to change it, copy it "
            "somewhere writable."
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
