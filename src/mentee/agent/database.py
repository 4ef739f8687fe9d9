"""A tool that runs SQL on a SQLite file, and can only read it."""

import re
import sqlite3
import time
from contextlib import closing, suppress
from pathlib import Path

from mentee.agent.tools import ToolFunction
from mentee.errors import InputError
from mentee.messages import Fix, option
from mentee.util.text import excerpt

MAX_ROWS, MAX_SECONDS = 50, 5

_MAX_VALUE_BYTES = 1_000_000
_MAX_SCHEMA_LENGTH = 12_000
_EQUALS_TEXT = re.compile(r"(?<![!<>])=\s*'(?:[^']|'')*'")
_READS = (sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION, sqlite3.SQLITE_RECURSIVE)
# Opening one, such as a full-text index, asks for these. The file is read-only all the same.
_FOR_VIRTUAL_TABLES = ((sqlite3.SQLITE_UPDATE, "sqlite_master"), (sqlite3.SQLITE_PRAGMA, "data_version"))
_TABLES = (
    "SELECT name FROM sqlite_master WHERE type IN ('table', 'view') AND name NOT LIKE 'sqlite!_%' ESCAPE '!'"
)


def sql_tool(path: Path) -> ToolFunction:
    """Its docstring holds the schema."""

    def sql(query: str) -> str:
        with closing(_connect(path)) as connection:
            connection.set_authorizer(_authorise)
            try:
                if (found := _result(connection, query)) or not _EQUALS_TEXT.search(query):
                    return found
                found = _result(connection, _EQUALS_TEXT.sub(r"\g<0> COLLATE NOCASE", query))
                return found and f"(Only with letter case ignored.)\n{found}"
            except sqlite3.DatabaseError as error:
                if str(error) == "interrupted":
                    raise TimeoutError(f"the query took over {MAX_SECONDS} seconds") from None
                named = [
                    line.partition(" -- ")[0]
                    for name, line in tables.items()
                    if name.casefold() in query.casefold().split()
                ]
                if named and "column" in str(error):
                    raise sqlite3.OperationalError(f"{error}. There are: {'; '.join(named)}") from None
                raise

    try:
        with closing(_connect(path)) as connection:
            tables = _tables(connection)
    except sqlite3.Error as error:
        fix = Fix("{} takes a SQLite file that has tables.", option("database"))
        raise InputError(f"Cannot read the database {path}: {error}.", fix) from None
    schema = "\n".join(["The tables are:", *tables.values()])
    if len(schema) > _MAX_SCHEMA_LENGTH:
        names = excerpt(", ".join(tables), _MAX_SCHEMA_LENGTH)
        schema = f"The column sql of the table sqlite_master defines each of these tables: {names}"
    sql.__doc__ = (
        f"Runs one SQLite SELECT query. Select only what is asked for, and match the case of values. {schema}"
    )
    return sql


def _authorise(action: int, name: str | None, *_: object) -> int:
    return (
        sqlite3.SQLITE_OK
        if action in _READS or (action, name) in _FOR_VIRTUAL_TABLES
        else sqlite3.SQLITE_DENY
    )


def _connect(path: Path) -> sqlite3.Connection:
    connection = sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", uri=True, timeout=MAX_SECONDS)
    deadline = time.monotonic() + MAX_SECONDS
    connection.set_progress_handler(lambda: time.monotonic() > deadline, 1000)
    connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, _MAX_VALUE_BYTES)
    connection.text_factory = lambda data: data.decode(errors="replace")
    return connection


def _tables(connection: sqlite3.Connection) -> dict[str, str]:
    """A line for each table, with its columns and its first row, which shows how values are spelt."""
    lines = {}
    for (table,) in connection.execute(_TABLES).fetchall():
        with suppress(sqlite3.OperationalError):  # Such as a view on a table that is gone.
            query = f"SELECT * FROM {_quoted(table, always=True)} LIMIT "
            columns = ", ".join(_quoted(column[0]) for column in connection.execute(query + "0").description)
            lines[table] = f"{_quoted(table)}({columns})"
            with suppress(sqlite3.DataError):  # A value is too long.
                for row in connection.execute(query + "1").fetchall():
                    lines[table] += " -- e.g. " + ", ".join(excerpt(repr(value), 30) for value in row)
    if not lines:
        raise sqlite3.DatabaseError("it has no tables")
    return lines


def _quoted(name: str, always: bool = False) -> str:
    return name if name.isidentifier() and not always else '"' + name.replace('"', '""') + '"'


def _result(connection: sqlite3.Connection, query: str) -> str:
    cursor = connection.execute(query)
    columns, rows = [column[0] for column in cursor.description or ()], cursor.fetchmany(MAX_ROWS + 1)
    if all(value is None for row in rows for value in row):
        return ""
    lines = [" | ".join(map(_value, row)) for row in rows[:MAX_ROWS]]
    text = ", ".join(lines) if len(columns) == 1 else "\n".join([" | ".join(columns), *lines])
    return text + f"\n(These are only the first {MAX_ROWS} rows.)" * (len(rows) > MAX_ROWS)


def _value(value: object) -> str:
    if isinstance(value, bytes):
        return f"({len(value):,} bytes)"
    return "NULL" if value is None else str(value).removesuffix(".0" if isinstance(value, float) else "")
