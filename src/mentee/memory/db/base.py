"""What a memory needs of its database: opening it, transactions, and failures in plain words."""

import hashlib
import json
import secrets
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Self, TypeVar

from sqlalchemy import Connection, Engine

from mentee.errors import InputError, NotFound, StoreError
from mentee.memory import migrations
from mentee.memory.db import properties
from mentee.memory.migrations import read_only
from mentee.messages import Fix, Term

Result = TypeVar("Result")

_LOCATION = Term("its location", "--memory")


class Unavailable(StoreError):
    """The database's server cannot be reached just now."""


class Database(ABC):
    """It is opened on first use, and created on the first write that asks for that.

    Writers take turns, in every process, so a write sees nothing change but what it changes itself.
    """

    name: str
    """This says where it is, without any password."""

    def __init__(self, id: str = "") -> None:
        self._engine: Engine | None = None
        self._id = id
        self._is_old = False
        self._copy: Database | None = None
        self._copied_state: object = None
        self._opening = threading.RLock()
        # Threads queue here, in order, rather than at the database's lock.
        self._writing = threading.RLock()

    @property
    def folder(self) -> Path:
        """The folder from which the paths that it stores are given."""
        return Path.cwd().resolve()

    @property
    def exists(self) -> bool:
        return self._open(create=False) is not None

    @property
    def id(self) -> str:
        """This identifies the memory, and stays the same when it is moved or copied."""
        self._require()
        return self._id

    @property
    @abstractmethod
    def is_writable(self) -> bool: ...

    def read(self) -> AbstractContextManager[Connection]:
        """Open one consistent view of the memory."""
        database = self.in_current_format()
        return self._transaction(self._require(), writes=False) if database is self else database.read()

    def in_current_format(self) -> "Database":
        """Return the memory itself, or an upgraded copy while it is read-only and of an earlier format."""
        engine = self._require()
        if not self._is_old:
            return self
        with self._opening, self._transaction(engine, writes=False) as connection:
            self._is_old = self._format(connection) != migrations.current_format()
            if not self._is_old:  # A writer has upgraded it meanwhile.
                self._copy = None
            elif (state := read_only.state_of(connection)) != self._copied_state:
                self._copy, self._copied_state = self._upgraded_copy(connection), state
            return self._copy or self

    def ping(self) -> None:
        """Raises a `StoreError` unless the memory, if there is one, can be read."""
        self._check_in_place()
        if self.exists:
            self.ask(properties.format_of)

    def ask(self, query: Callable[[Connection], Result]) -> Result:
        """Run a query, and run it again if the server restarts under it."""
        has_begun = False
        try:
            with self.read() as connection:
                has_begun = True
                return query(connection)
        except Unavailable:
            if not has_begun:
                raise
        with self.read() as connection:
            return query(connection)

    @contextmanager
    def write(self, create: bool = False) -> Iterator[Connection]:
        """Open a transaction. It is all or nothing, and on disk when the block ends."""
        engine = self._require(create)
        if self._is_old or not self.is_writable:
            raise self._read_only()
        with self._writing:
            self._prepare_to_write()
            with self._transaction(engine, writes=True) as connection:
                yield connection
                self._check_in_place()
            self._check_in_place()

    @abstractmethod
    def filling(self) -> AbstractContextManager[Connection]:
        """Open empty tables for a copy, which becomes a memory only if the block ends well."""

    @abstractmethod
    def last_keys(self, connection: Connection) -> dict[str, int]:
        """Return, for each table, the highest key that was ever given out."""

    @abstractmethod
    def set_last_keys(self, connection: Connection, keys: Mapping[str, int]) -> None: ...

    @abstractmethod
    def scrub(self, waits: bool = True) -> None:
        """Get rid of what deleted rows have left behind. Unless it `waits`, a reader makes it give up."""

    @abstractmethod
    def beside(self, suffix: str) -> Self:
        """Return a place for another memory, next to this one."""

    @abstractmethod
    def replace_with(self, other: Self, suffix: str) -> str | None:
        """Move another memory here. Returns where the one that was here has gone, under this suffix."""

    @abstractmethod
    def drop(self) -> None:
        """Delete the whole memory, if there is one."""

    @abstractmethod
    def refuse_if_in_use(self) -> None:
        """Raise if any other connection has the memory open."""

    def is_same_as(self, other: "Database") -> bool:
        return self.name == other.name

    @abstractmethod
    def damage(self) -> list[str]:
        """Return what the database's own checks find."""

    def close(self) -> None:
        with self._opening:
            if self._engine:
                self._engine.dispose()
                self._engine = None
            if self._copy:
                self._copy.drop()
            self._copy = self._copied_state = None

    @abstractmethod
    def _new_engine(self, create: bool) -> Engine | None:
        """Return None if there plainly is no memory, and none is to be made."""

    @abstractmethod
    def _begin(self, engine: Engine, writes: bool) -> Connection: ...

    @abstractmethod
    def _has_memory(self, connection: Connection) -> bool:
        """Return False if the place is still empty. Raise if it holds something else."""

    @abstractmethod
    def _create(self, connection: Connection) -> None: ...

    @abstractmethod
    def _translated_errors(self) -> AbstractContextManager[None]:
        """Turns the driver's errors into ours."""

    @abstractmethod
    def _upgraded_copy(self, connection: Connection) -> "Database": ...

    @abstractmethod
    def _read_only(self) -> StoreError: ...

    def _prepare_to_write(self) -> None:  # noqa: B027
        """This runs before each write, outside any transaction."""

    def _check_in_place(self) -> None:  # noqa: B027
        """Raise if what is written would no longer reach the memory's location."""

    def _require(self, create: bool = False) -> Engine:
        if engine := self._open(create):
            return engine
        learn = Term("Learner.learn()", "'mentee learn FILE'")
        fix = Fix("Make one with {}, or check {}.", learn, _LOCATION, client="Start a task to make one.")
        raise NotFound(f"There is no memory at {self.name}.", fix)

    def _open(self, create: bool) -> Engine | None:
        with self._opening:
            if self._engine is not None:
                return self._engine
            engine = self._new_engine(create)
            if engine is None:
                return None
            try:
                if self._make_ready(engine, create):
                    self._engine = engine
            finally:
                if self._engine is None:
                    engine.dispose()
                    self.close()
            return self._engine

    def _make_ready(self, engine: Engine, create: bool) -> bool:
        with self._transaction(engine, writes=False) as connection:
            found = self._format(connection)
        if found is None and not create:
            return False
        if found is None and not self.is_writable:
            raise self._read_only()
        self._is_old = found not in (None, migrations.current_format())
        if (found is None or self._is_old) and self.is_writable:
            self._prepare_to_write()
            with self._transaction(engine, writes=True) as connection:
                if self._format(connection) is None:  # Another process may have got here first.
                    self._create(connection)
                    properties.put(connection, "format", str(migrations.current_format()))
                    properties.put(connection, "id", secrets.token_hex(16))
                migrations.upgrade_memory(connection)
            self._is_old = False
        with self._transaction(engine, writes=False) as connection:
            # Hashed, because it names a folder and the memory may be anyone's.
            stored = str(properties.get(connection, "id"))
            self._id = self._id or hashlib.sha256(stored.encode()).hexdigest()[:32]
        return True

    def _format(self, connection: Connection) -> int | None:
        if not self._has_memory(connection):
            return None
        try:
            found = properties.format_of(connection)
        except ValueError:
            raise self._damaged("it states no format") from None
        if found > migrations.current_format():
            raise InputError(
                f"{self.name} was written by a newer mentee (format {found}; this one reads up to "
                f"{migrations.current_format()}).",
                "Upgrade mentee to open it.",
            )
        return found

    @contextmanager
    def _transaction(self, engine: Engine, writes: bool) -> Iterator[Connection]:
        try:
            with self._translated_errors(), self._begin(engine, writes) as connection:
                yield connection
                connection.commit()
        except (json.JSONDecodeError, UnicodeDecodeError) as error:
            raise self._damaged("a stored value cannot be read") from error

    def _not_a_memory(self) -> InputError:
        return InputError(
            f"{self.name} is not a mentee memory, and was left as it is.", Fix("Check {}.", _LOCATION)
        )

    def _already_exists(self) -> InputError:
        return InputError(f"{self.name} exists already, and a copy never overwrites.", "Choose another name.")

    def _damaged(self, cause: str) -> StoreError:
        restore = Term("Memory.restore()", "'mentee memory restore BACKUP'")
        # Without the migration, this version cannot read past the damage.
        rescue = ", or export what is left with the version of mentee that wrote it" if self._is_old else ""
        return StoreError(
            f"{self.name} is damaged ({cause}), and was left as it is.",
            Fix("Restore a backup with {}{}.", restore, rescue),
        )

    def _in_use(self) -> StoreError:
        return StoreError(
            f"{self.name} is in use, so nothing was changed.", "Stop the programs that have it open."
        )


def begun(connection: Connection, statement: str) -> Connection:
    """Drivers are in autocommit mode, so that we say how each transaction begins."""
    try:
        connection.exec_driver_sql(statement)
    except BaseException:
        connection.close()
        raise
    return connection
