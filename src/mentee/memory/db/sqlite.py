"""A memory in one SQLite file."""

import os
import secrets
import shutil
import sqlite3
import tempfile
import time
import weakref
from collections.abc import Collection, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Self

import sqlalchemy
from sqlalchemy import Connection, Engine

from mentee.errors import InputError, StoreError
from mentee.memory.db.base import Database, begun
from mentee.memory.db.schema import tables
from mentee.memory.migrations import read_only
from mentee.messages import Fix, Term, notify
from mentee.util.disk import whole_file

_APPLICATION_ID = int.from_bytes(b"MNTE")
_BUSY_SECONDS = 60
_SECONDS_IN_SILENCE = 2
# The `user_version` of a copy that was never written to. Such a file has no log of its own.
_UNTOUCHED_COPY = 1
_SIDE_FILES = ("-wal", "-shm", "-journal")
_NO_ROOM = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR)


class SqliteDatabase(Database):
    def __init__(self, location: str | os.PathLike[str], id: str = "") -> None:
        super().__init__(id)
        self.path = Path(location).expanduser().absolute()
        self.name = str(self.path)
        self._is_disk_full = False
        self._watched: dict[Path, tuple[int, int] | None] = {}
        """The file and its log, each with the device and inode that it had when it was opened."""
        self._keeper: sqlite3.Connection | None = None
        """It stays open from the first write on, so that nothing but an accident removes the log."""

    @property
    def folder(self) -> Path:
        return self.path.parent.resolve()

    @property
    def is_writable(self) -> bool:
        path = self.path.resolve()
        may_write = os.access(path.parent, os.W_OK) and (not path.exists() or os.access(path, os.W_OK))
        return may_write and not self._is_disk_full

    def is_same_as(self, other: Database) -> bool:
        return isinstance(other, SqliteDatabase) and self.path.resolve() == other.path.resolve()

    def beside(self, suffix: str) -> Self:
        path = self.path.resolve()
        return type(self)(path.with_stem(f"{path.stem}.{suffix}"))

    def replace_with(self, other: Self, suffix: str) -> str | None:
        """The side files go with their file. That one is linked, so that a kill leaves a memory here."""
        path, kept = self.path.resolve(), self.beside(suffix).path
        found = [ending for ending in ("", *_SIDE_FILES) if Path(f"{path}{ending}").exists()]
        with self._translated_errors():
            if path.exists():
                other.path.chmod(path.stat().st_mode)
            for ending in filter(None, found):
                Path(f"{path}{ending}").replace(f"{kept}{ending}")
            if path.exists():
                try:
                    kept.hardlink_to(path)
                except OSError:  # Not every file system has links.
                    shutil.copy(path, kept)
            other.path.replace(path)
        return f"{kept}{found[0]}" if found else None

    def drop(self) -> None:
        self.close()
        with self._translated_errors():
            for ending in ("", *_SIDE_FILES):
                Path(f"{self.path}{ending}").unlink(missing_ok=True)

    def refuse_if_in_use(self) -> None:
        """Each connection that has read the file holds a shared lock for as long as it is open."""
        self._refuse_folder()
        if not self.path.exists():
            return
        self._set_aside_a_stale_log()
        try:
            with closing(sqlite3.connect(self.path, timeout=0.5, isolation_level=None)) as connection:
                connection.executescript("PRAGMA locking_mode=EXCLUSIVE; BEGIN EXCLUSIVE; ROLLBACK")
        except sqlite3.Error as error:  # Any other is damage, and that is what a restore is for.
            if _code_of(error) == sqlite3.SQLITE_BUSY:
                raise self._in_use() from None

    def close(self) -> None:
        with self._opening:
            with suppress(StoreError):
                self._check_in_place()
            super().close()
            if self._keeper:
                self._keeper.close()
            self._keeper, self._watched = None, {}

    @contextmanager
    def filling(self) -> Iterator[Connection]:
        if self.path.exists() or Path(f"{self.path}-wal").exists():
            raise self._already_exists()
        with self._translated_errors(), whole_file(self.path) as path:
            create_private(path)
            part = SqliteDatabase(path)
            part.name = self.name
            with part.filling_in_place() as connection:
                yield connection

    @contextmanager
    def filling_in_place(self) -> Iterator[Connection]:
        """Open empty tables in a file that nothing else knows of yet."""
        self._engine = engine = self._engine_of_file()
        with closing(self), self._transaction(engine, writes=True) as connection:
            self._create(connection)
            connection.exec_driver_sql(f"PRAGMA user_version = {_UNTOUCHED_COPY}")
            yield connection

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

    def scrub(self, waits: bool = True) -> None:
        """Rewrite the file and empty its log, so that no deleted bytes remain in either."""
        with self._raw() as connection:
            if not waits:  # The rewriting would be in vain, and would make the log larger each time.
                self._empty_the_log(connection, waits)
            with self._writing:
                connection.execute("VACUUM")
            self._empty_the_log(connection, waits)

    def _empty_the_log(self, connection: sqlite3.Connection, waits: bool) -> None:
        # Other writers wait for as long as a checkpoint does.
        connection.execute("PRAGMA busy_timeout = 100")
        began, has_said = time.monotonic(), False
        while connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
            waited = time.monotonic() - began
            if waited > (_BUSY_SECONDS if waits else 0.5):
                raise StoreError(
                    f"Another program, such as a paused export, keeps reading {self.name}.", "Close it."
                )
            if waited > _SECONDS_IN_SILENCE and not has_said:
                has_said = True
                notify(
                    f"Waiting up to a minute for another program to finish reading {self.name}, to "
                    "wipe the bytes.",
                    "If you stop now, a later command wipes them.",
                )
            time.sleep(0.05)
        connection.execute(f"PRAGMA busy_timeout = {1000 * _BUSY_SECONDS}")

    def _new_engine(self, create: bool) -> Engine | None:
        return self._engine_of_file() if self._check_path(create) else None

    def _make_ready(self, engine: Engine, create: bool) -> bool:
        is_ready = super()._make_ready(engine, create)
        if self.path.is_file():
            self._watched[self.path] = _identity(self.path)
        return is_ready

    def _engine_of_file(self) -> Engine:
        return sqlalchemy.create_engine(
            "sqlite://",
            creator=self._connect,
            poolclass=sqlalchemy.QueuePool,
            max_overflow=-1,
            hide_parameters=True,
        )

    def _check_path(self, create: bool) -> bool:
        self._refuse_folder()
        with self._translated_errors():
            # Before the file is looked for, since another process makes that first.
            has_log = self._has_log()
            if has_log and not (self.path.exists() and self.path.stat().st_size):
                raise StoreError(
                    f"{self.name} is missing, but its write-ahead log {self._log_path} is there, and may "
                    "hold its last changes.",
                    "Put the memory back, move the log to the memory's new name, or delete it.",
                )
            if self.path.exists():
                if self.path.stat().st_size == 1:  # SQLite would take it for an empty file.
                    raise self._not_a_memory()
                self._set_aside_a_stale_log()
                return True
            if create:
                self.path.parent.mkdir(parents=True, exist_ok=True)
                create_private(self.path)
            return create

    def _refuse_folder(self) -> None:
        with self._translated_errors():
            if self.path.is_dir():
                raise InputError(
                    f"{self.name} is a folder.", f"Name a file, such as {self.path / 'memory.mentee'}."
                )

    @property
    def _log_path(self) -> Path:
        return Path(f"{self.path.resolve()}-wal")

    def _has_log(self) -> bool:
        try:
            return self._log_path.stat().st_size > 0
        except FileNotFoundError:
            return False

    def _set_aside_a_stale_log(self) -> None:
        """If a backup was copied over a memory by hand, SQLite would apply the old log to it, and ruin it."""
        if not self._has_log():
            return
        with (
            suppress(sqlite3.Error),
            closing(sqlite3.connect(f"{self.path.as_uri()}?immutable=1", uri=True)) as file,
        ):
            if file.execute("PRAGMA user_version").fetchone()[0] == _UNTOUCHED_COPY:
                kept = f"{self.beside(f'stale_{secrets.token_hex(4)}').path}-wal"
                Path(f"{self.path.resolve()}-shm").unlink(missing_ok=True)
                self._log_path.replace(kept)
                notify(
                    f"{self.name} is a backup, and the write-ahead log beside it was that of the memory "
                    f"which it replaced. That log is now {kept}.",
                    "Delete it unless you need that memory.",
                )

    def _has_memory(self, connection: Connection) -> bool:
        kinds = set(connection.exec_driver_sql("SELECT type FROM sqlite_master").scalars())
        if kinds and connection.exec_driver_sql("PRAGMA application_id").scalar() != _APPLICATION_ID:
            raise self._not_a_memory()
        if kinds & {"trigger", "view"}:  # They would run a stranger's SQL, and could keep forgotten text.
            raise StoreError(
                f"{self.name} holds SQL triggers or views, which no memory has.", "Drop them first."
            )
        return bool(kinds)

    def _prepare_to_write(self) -> None:
        self._check_in_place()
        if self._keeper:
            return
        with self._translated_errors():
            keeper = self._connect()
            try:
                if keeper.execute("PRAGMA user_version").fetchone()[0] == _UNTOUCHED_COPY:
                    keeper.execute("PRAGMA user_version = 0")  # This must reach the file before it has a log.
                use_write_ahead_log(keeper)
                keeper.execute("PRAGMA user_version").fetchall()  # Reading opens the log.
            except sqlite3.Error:
                keeper.close()
                raise
        self._keeper = keeper
        self._watched[self._log_path] = _identity(self._log_path)

    def _check_in_place(self) -> None:
        moved = [path for path, identity in list(self._watched.items()) if _identity(path) != identity]
        if not moved:
            return
        if self._keeper:  # What was acknowledged follows the file, wherever that now is.
            with suppress(sqlite3.Error):
                self._keeper.executescript("PRAGMA busy_timeout = 100; PRAGMA wal_checkpoint(TRUNCATE)")
        raise StoreError(
            f"{moved[0]} was moved, replaced or deleted while it was in use, so nothing more can be saved.",
            "Stop this program, put the memory in its place, and start again.",
        )

    def _create(self, connection: Connection) -> None:
        connection.exec_driver_sql(f"PRAGMA application_id = {_APPLICATION_ID}")
        tables.create_all(connection, checkfirst=False)

    def _connect(self) -> sqlite3.Connection:
        self._check_in_place()
        try:
            return self._new_connection()
        except sqlite3.Error as error:
            # On a full disk SQLite cannot make the files that sharing needs, but the memory can be read.
            if (
                _code_of(error) not in _NO_ROOM
                or self._engine
                or self._has_log()
                or not self.path.stat().st_size
            ):
                raise
        self._is_disk_full = True
        return self._new_connection()

    def _new_connection(self) -> sqlite3.Connection:
        mode = ""
        if self.path.exists() and not self.is_writable:
            # Without a log there is no writer, and SQLite could not create the files that sharing needs.
            mode = "?mode=ro" if self._log_path.exists() and not self._is_disk_full else "?immutable=1"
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
            fix = Fix("Choose another {}.", Term("location", "--memory"))
            raise StoreError(f"Cannot use {self.name}: {error.strerror}.", fix) from error

    def _translate(self, error: BaseException) -> Exception:
        match _code_of(error):
            case sqlite3.SQLITE_NOTADB:
                return self._not_a_memory()
            case sqlite3.SQLITE_READONLY:
                return self._read_only()
            case sqlite3.SQLITE_FULL | sqlite3.SQLITE_IOERR:
                return self._disk_full(str(error))
            case sqlite3.SQLITE_BUSY | sqlite3.SQLITE_LOCKED:
                return StoreError(
                    f"Another program has kept {self.name} locked for a minute.", "Close it and run again."
                )
            case sqlite3.SQLITE_CANTOPEN | sqlite3.SQLITE_PERM:
                return StoreError(
                    f"Cannot open {self.name}.", "Check the permissions of the file and its folder."
                )
        return self._damaged(str(error)[:100])

    def _disk_full(self, cause: str) -> StoreError:
        return StoreError(
            f"Cannot write {self.name} ({cause}): the disk is probably full. What was saved before is safe.",
            "Free some space and run again.",
        )

    def _upgraded_copy(self, connection: Connection) -> Database:
        return UpgradedCopy(self, connection)

    def _read_only(self) -> StoreError:
        if self._is_disk_full:
            return self._disk_full("no room for its log")
        return StoreError(
            f"{self.name} or its folder is read-only.",
            "It can predict; to change it, copy it somewhere writable.",
        )


class UpgradedCopy(SqliteDatabase):
    """A temporary copy of a read-only memory. Being writable, it is upgraded when it is first read."""

    def __init__(self, original: Database, source: Connection, without: Collection[str] = ()) -> None:
        try:
            folder = tempfile.mkdtemp(prefix="mentee-")
        except OSError:
            raise StoreError(
                f"{original.name} is read-only and of an earlier format, so it needs a temporary copy.",
                "Set TMPDIR to a writable folder, or open it once with the right to write.",
            ) from None
        super().__init__(Path(folder, "copy.mentee"))
        self.name = f"the temporary copy of {original.name} in {folder}"
        self._remove = weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        self._engine = engine = self._engine_of_file()
        with closing(self), self._transaction(engine, writes=True) as target:
            target.exec_driver_sql(f"PRAGMA application_id = {_APPLICATION_ID}")
            read_only.copy_as_it_is(source, target, without)
            self.set_last_keys(target, original.last_keys(source))

    def drop(self) -> None:
        self.close()
        self._remove()


def create_private(path: Path) -> None:
    """Make an empty file that only its owner can read. SQLite gives its side files the same permissions."""
    with suppress(OSError):  # It is there already, or SQLite will say why it cannot be.
        path.resolve().touch(0o600, exist_ok=False)


def use_write_ahead_log(connection: sqlite3.Connection) -> None:
    """SQLite does not wait for this lock itself when several processes create a file at once."""
    deadline = time.monotonic() + _BUSY_SECONDS
    while True:
        try:
            connection.execute("PRAGMA journal_mode=WAL")
            return
        except sqlite3.OperationalError as error:
            if _code_of(error) != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.02)


def _code_of(error: BaseException) -> int:
    return int(getattr(error, "sqlite_errorcode", 0)) & 0xFF


def _identity(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino
