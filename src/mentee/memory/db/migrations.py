"""The format version, and the steps that bring an older memory up to it."""

import secrets
from collections.abc import Callable

from sqlalchemy import Connection, delete, insert, select

from mentee.memory.db.schema import facts

# Append only. The first step turns format 1 into 2, and so on. All that are due run in one transaction.
STEPS: list[Callable[[Connection], None]] = []


def current_format() -> int:
    return 1 + len(STEPS)


def start(connection: Connection) -> None:
    set_fact(connection, "format", str(current_format()))
    set_fact(connection, "id", secrets.token_hex(16))


def upgrade(connection: Connection) -> None:
    for step in STEPS[format_of(connection) - 1 :]:
        step(connection)
    set_fact(connection, "format", str(current_format()))


def format_of(connection: Connection) -> int:
    return int(fact(connection, "format") or "")


def fact(connection: Connection, name: str) -> str | None:
    value: str | None = connection.scalar(select(facts.c.value).where(facts.c.name == name))
    return value


def set_fact(connection: Connection, name: str, value: str | None) -> None:
    connection.execute(delete(facts).where(facts.c.name == name))
    if value is not None:
        connection.execute(insert(facts).values(name=name, value=value))
