"""The format version, and the steps that bring an older memory up to it."""

import secrets
from collections.abc import Callable

from sqlalchemy import Connection, Table, delete, insert, select

from mentee.memory.db import schema
from mentee.memory.db.schema import facts, fits, lessons, trials

_NEW_IN_FORMAT_2 = (
    schema.states,
    schema.unlabelled,
    schema.changes,
    schema.change_lessons,
    schema.snapshots,
    schema.snapshot_lessons,
)
_SINCE_FORMAT = dict.fromkeys(_NEW_IN_FORMAT_2, 2)


def _to_format_2(connection: Connection) -> None:
    for table in _NEW_IN_FORMAT_2:
        table.create(connection, checkfirst=True)  # A copy of a read-only memory has them already.
    # Format 1 stored a call that failed as a trial with no answer and no lessons in its prompt. An unusable
    # reply to zero_shot looks the same, so it goes only from tasks whose calls are known to have failed.
    is_empty = (trials.c.shares == []) & (trials.c.sources == [])
    affected = select(lessons.c.task).join(trials).where(is_empty, trials.c.strategy != "zero_shot")
    for task in connection.scalars(affected.distinct()).all():
        task_lessons = select(lessons.c.key).where(lessons.c.task == task)
        connection.execute(delete(trials).where(is_empty, trials.c.lesson.in_(task_lessons)))
        connection.execute(delete(fits).where(fits.c.task == task))


# Append only. The first step turns format 1 into 2, and so on. All that are due run in one transaction.
STEPS: list[Callable[[Connection], None]] = [_to_format_2]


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


def has_table(connection: Connection, table: Table) -> bool:
    """A read-only memory cannot be upgraded, so it is used without the tables of later formats."""
    return format_of(connection) >= _SINCE_FORMAT.get(table, 1)


def fact(connection: Connection, name: str) -> str | None:
    value: str | None = connection.scalar(select(facts.c.value).where(facts.c.name == name))
    return value


def set_fact(connection: Connection, name: str, value: str | None) -> None:
    connection.execute(delete(facts).where(facts.c.name == name))
    if value is not None:
        connection.execute(insert(facts).values(name=name, value=value))
