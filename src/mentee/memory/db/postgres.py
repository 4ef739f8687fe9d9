"""A memory in one schema of a PostgreSQL database."""

import re
import time
import zlib
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from typing import Any, Self
from urllib.parse import unquote

import psycopg
import sqlalchemy
from psycopg.conninfo import conninfo_to_dict
from sqlalchemy import Connection, Engine, text

from mentee.errors import InputError, StoreError
from mentee.memory.db.base import Database, Unavailable, begun
from mentee.memory.db.schema import tables
from mentee.memory.db.sqlite import UpgradedCopy

_DEFAULT_SCHEMA = "mentee"
_RESTART_WAIT_SECONDS = 30
_SECONDS_TO_DISCONNECT = 1
_MAX_NAME_LENGTH = 63
_OWN_TABLES = {"facts", "lessons", "labellings"}
_CONNECTION = {"connect_timeout": 10, "keepalives_idle": 30}
_LOCK_NAMESPACE = int.from_bytes(b"MNTE")


class PostgresDatabase(Database):
    def __init__(self, url: str) -> None:
        super().__init__()
        self._url = url
        self._parameters, self.schema = _read_url(url)
        user, host, port, name = (self._parameters.get(key, "") for key in ("user", "host", "port", "dbname"))
        user_part = f"{user}@" if user else ""
        port_part = f":{port}" if port else ""
        query = "" if self.schema == _DEFAULT_SCHEMA else f"?schema={self.schema}"
        self.name = f"postgresql://{user_part}{host}{port_part}/{name}{query}"
        self._search_path = f'"{self.schema}"'
        self._is_writable = True

    @property
    def is_writable(self) -> bool:
        return self._is_writable

    @contextmanager
    def filling(self) -> Iterator[Connection]:
        engine = self._new_engine(create=True)
        try:
            with self._transaction(engine, writes=True) as connection:
                if self._has_memory(connection):
                    raise self._already_exists()
                self._create(connection)
                yield connection
        finally:
            engine.dispose()

    def last_keys(self, connection: Connection) -> dict[str, int]:
        used = text("SELECT sequencename, last_value FROM pg_sequences WHERE schemaname = :schema")
        found = connection.execute(used, {"schema": self.schema})
        return {name.removesuffix("_key_seq"): key for name, key in found if key}

    def set_last_keys(self, connection: Connection, keys: Mapping[str, int]) -> None:
        advance = text("SELECT setval(pg_get_serial_sequence(:table, 'key'), :key)")
        for table, key in keys.items():
            connection.execute(advance, {"table": table, "key": max(key, 1)})

    def scrub(self, waits: bool = True) -> None:
        """The space of deleted rows is the server's to reclaim. Only what would slow a search goes now."""
        with self.outside_a_transaction() as connection, suppress(psycopg.errors.LockNotAvailable):
            connection.execute("VACUUM (SKIP_LOCKED, INDEX_CLEANUP ON) points")
            drop_unused_graphs(connection)

    def beside(self, suffix: str) -> Self:
        separator = "&" if "?" in self._url else "?"
        return type(self)(f"{self._url}{separator}schema={self._schema_beside(suffix)}")

    def replace_with(self, other: Self, suffix: str) -> str | None:
        with self._plain_connection() as connection, connection.transaction():
            query = "SELECT tablename FROM pg_tables WHERE schemaname = %s"
            found = {name for (name,) in connection.execute(query, [self.schema])}
            if found and found.isdisjoint(_OWN_TABLES):
                raise self._not_a_memory()
            if found:
                _rename_schema(connection, self.schema, self._schema_beside(suffix))
            connection.execute(f'DROP SCHEMA IF EXISTS "{self.schema}"'.encode())
            _rename_schema(connection, other.schema, self.schema)
        return self.beside(suffix).name if found else None

    def drop(self) -> None:
        self.close()
        with self._plain_connection() as connection:
            connection.execute(f'DROP SCHEMA IF EXISTS "{self.schema}" CASCADE'.encode())

    def refuse_if_in_use(self) -> None:
        """Connections are known by their application name. One that has just closed may linger a moment."""
        others = (
            "SELECT 1 FROM pg_stat_activity"
            " WHERE datname = current_database() AND application_name = %s AND pid <> pg_backend_pid()"
        )
        deadline = time.monotonic() + _SECONDS_TO_DISCONNECT
        with self._plain_connection() as connection:
            while connection.execute(others, [self._application_name]).fetchone():
                if time.monotonic() > deadline:
                    raise self._in_use()
                time.sleep(0.05)

    def damage(self) -> list[str]:
        return []  # The server enforces its constraints, and reports bad pages as it reads them.

    @contextmanager
    def outside_a_transaction(self) -> Iterator[psycopg.Connection[Any]]:
        """Open a connection on which indexes are built and dropped while others go on working."""
        self._require()
        with self._plain_connection() as connection:
            limits = "SET statement_timeout = 0; SET lock_timeout = '60s'"  # It waits for older transactions.
            connection.execute(f"SET search_path = {self._search_path}; {limits}".encode())
            yield connection

    @contextmanager
    def _plain_connection(self) -> Iterator[psycopg.Connection[Any]]:
        with self._translated_errors(), closing(self._connect()) as connection:
            yield connection

    def _schema_beside(self, suffix: str) -> str:
        return f"{self.schema[: _MAX_NAME_LENGTH - len(suffix) - 1]}_{suffix}"

    @property
    def _application_name(self) -> str:
        return self._parameters.get("application_name", f"mentee {self.schema}")[:_MAX_NAME_LENGTH]

    def _new_engine(self, create: bool) -> Engine:
        return sqlalchemy.create_engine(
            "postgresql+psycopg://",
            creator=self._connect,
            max_overflow=-1,
            hide_parameters=True,
            use_native_hstore=False,
        )

    def _connect(self) -> psycopg.Connection[Any]:
        parameters: dict[str, Any] = _CONNECTION | self._parameters
        parameters |= {"client_encoding": "utf8", "application_name": self._application_name}
        return psycopg.connect(autocommit=True, prepare_threshold=None, **parameters)

    def _begin(self, engine: Engine, writes: bool) -> Connection:
        """Once the memory is open, this waits for a server that is restarting."""
        statements = [
            f"BEGIN ISOLATION LEVEL {'READ COMMITTED' if writes else 'REPEATABLE READ READ ONLY'}",
            f"SET LOCAL search_path = {self._search_path}",
            "SET LOCAL jit = off",
        ]
        if writes:
            statements += [
                "SELECT set_config('synchronous_commit', 'on', true)"
                " WHERE current_setting('synchronous_commit') = 'off'",
                "SET LOCAL lock_timeout = '60s'",
                # A writer that has frozen or lost its network must not hold up the others for ever.
                "SET LOCAL idle_in_transaction_session_timeout = '5min'",
                f"SELECT pg_advisory_xact_lock({_LOCK_NAMESPACE}, {zlib.crc32(self.schema.encode()) >> 1})",
            ]
        deadline = time.monotonic() + (_RESTART_WAIT_SECONDS if self._engine else 0)
        while True:
            try:
                return begun(engine.connect(), "; ".join(statements))
            except sqlalchemy.exc.DBAPIError as error:
                if not _is_lost(error.orig) or time.monotonic() > deadline:
                    raise
                time.sleep(0.1)

    def _has_memory(self, connection: Connection) -> bool:
        query = text("SELECT tablename FROM pg_tables WHERE schemaname = :schema")
        found = set(connection.scalars(query, {"schema": self.schema}))
        if found and not found >= _OWN_TABLES:
            raise self._not_a_memory()
        if found:
            self._find_pgvector(connection)
            self._is_writable = bool(
                connection.exec_driver_sql(
                    "SELECT NOT pg_is_in_recovery() AND has_table_privilege('lessons', 'INSERT')"
                    " AND current_setting('default_transaction_read_only') = 'off'"
                ).scalar()
            )
        return bool(found)

    def _create(self, connection: Connection) -> None:
        if connection.exec_driver_sql("SHOW server_encoding").scalar() != "UTF8":
            raise InputError(
                f"{self.name} cannot hold every script.", "Use a database with the encoding UTF8."
            )
        if not connection.scalar(text("SELECT to_regnamespace(:name)"), {"name": f'"{self.schema}"'}):
            connection.exec_driver_sql(f'CREATE SCHEMA "{self.schema}"')
        try:
            # Azure refuses the command to an ordinary role, even where it would do nothing.
            if not connection.scalar(text("SELECT 1 FROM pg_extension WHERE extname = 'vector'")):
                connection.exec_driver_sql("CREATE EXTENSION IF NOT EXISTS vector SCHEMA public")
            self._find_pgvector(connection)
            # This cast came with pgvector 0.8, so it checks the version.
            connection.exec_driver_sql("SELECT NULL::halfvec, NULL::int[]::sparsevec")
        except sqlalchemy.exc.DBAPIError as error:
            raise StoreError(
                f"{self.name} needs pgvector 0.8 or newer ({self._cause(error.orig)}).",
                "Install it, and have an administrator run this in that database: CREATE EXTENSION vector",
            ) from None
        tables.create_all(connection, checkfirst=False)
        _create_points_table(connection)

    def _find_pgvector(self, connection: Connection) -> None:
        """Hosted services keep extensions in a schema of their own."""
        query = "SELECT extnamespace::regnamespace::text FROM pg_extension WHERE extname = 'vector'"
        self._search_path = ", ".join([f'"{self.schema}"', *connection.exec_driver_sql(query).scalars()])
        connection.exec_driver_sql(f"SET LOCAL search_path = {self._search_path}")

    @contextmanager
    def _translated_errors(self) -> Iterator[None]:
        try:
            yield
        except (sqlalchemy.exc.DBAPIError, psycopg.Error) as wrapped:
            raise self._translate(getattr(wrapped, "orig", wrapped)) from None

    def _translate(self, error: BaseException) -> StoreError:
        cause, errors = self._cause(error), psycopg.errors
        if _is_lost(error):
            return Unavailable(
                f"No connection to {self.name} ({cause}).",
                "Check the URL, the password and that the server is up, "
                "then run again. What was saved before is safe.",
            )
        match error:
            case errors.ReadOnlySqlTransaction():
                return self._read_only()
            case errors.InsufficientPrivilege():
                return StoreError(f"{self.name} refuses this ({cause}).", "Have an administrator grant it.")
            case errors.LockNotAvailable():
                return StoreError(f"Another program has kept {self.name} locked for a minute.", "Run again.")
        return StoreError(
            f"{self.name} reports: {cause}. What was saved before is safe.", "See the server's log."
        )

    def _cause(self, error: BaseException | None) -> str:
        """Return only the error's first line: the details may quote a user's text."""
        line = " ".join(str(error).partition("\n")[0].split())
        for secret in filter(None, map(self._parameters.get, ("password", "sslpassword"))):
            line = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", "***", line)
        return line.rpartition("failed: ")[2][:200]

    def _upgraded_copy(self, connection: Connection) -> Database:
        """Copy all but the search index, which only PostgreSQL can use. The copy is searched exactly."""
        return UpgradedCopy(self, connection, without=("indexes", "cells", "codes"))

    def _read_only(self) -> StoreError:
        return StoreError(
            f"{self.name} is read-only here.", "It can predict; to change it, connect as a writer."
        )


def _rename_schema(connection: psycopg.Connection[Any], old: str, new: str) -> None:
    connection.execute(f'ALTER SCHEMA "{old}" RENAME TO "{new}"'.encode())


def _is_lost(error: BaseException | None) -> bool:
    state = getattr(error, "sqlstate", None)
    return isinstance(error, psycopg.OperationalError) and (not state or state.startswith(("08", "57P")))


def _read_url(url: str) -> tuple[dict[str, str], str]:
    """Return libpq's parameters, and our own `schema`."""
    address, _, query = url.partition("?")
    pairs = [pair for pair in query.split("&") if pair]
    named = [unquote(pair.removeprefix("schema=")) for pair in pairs if pair.startswith("schema=")]
    schema = named[-1] if named else _DEFAULT_SCHEMA
    if not re.fullmatch("[a-z_][a-z0-9_]{0,62}", schema):
        raise InputError("A memory's schema is up to 63 lower-case letters, digits and underscores.")
    # With a bare @, / or ? in a password, libpq would take a part of it for the host, and quote that.
    if re.fullmatch(r"postgresql://([^@/?]*@)?[^@]*", url) and url.isprintable():
        with suppress(psycopg.Error, UnicodeError):
            others = "&".join(pair for pair in pairs if not pair.startswith("schema="))
            parameters = conninfo_to_dict(f"{address}?{others}")
            return {key: str(value) for key, value in parameters.items()}, schema
    raise InputError(
        "That is not a URL like postgresql://USER:PASSWORD@HOST:PORT/DATABASE.",
        "Percent-encode any @, /, ? or % in the password, or leave it out and set PGPASSWORD.",
    )


def _create_points_table(connection: Connection) -> None:
    connection.exec_driver_sql(
        "CREATE TABLE points (search bigint REFERENCES indexes ON DELETE CASCADE,"
        " lesson bigint REFERENCES lessons ON DELETE CASCADE, vector halfvec NOT NULL,"
        " PRIMARY KEY (lesson, search))"
    )


def drop_unused_graphs(connection: psycopg.Connection[Any]) -> None:
    unused = connection.execute(
        "SELECT relname FROM pg_class JOIN pg_index ON indexrelid = oid"
        " WHERE indrelid = 'points'::regclass AND relname ~ '^graph_[0-9]+$'"
        " AND pg_has_role(relowner, 'USAGE') AND relname NOT IN (SELECT 'graph_' || key FROM indexes)"
    )
    for (name,) in unused.fetchall():
        connection.execute(f"DROP INDEX CONCURRENTLY IF EXISTS {name}".encode())
