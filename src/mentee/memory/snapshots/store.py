"""Queries on snapshots. Each is a frozen copy of its task, in the same tables under a hidden name."""

import re
import secrets
from dataclasses import dataclass, replace
from typing import Any

from sqlalchemy import Connection, Row, delete, func, insert, select, update

from mentee.errors import InputError, NotFound
from mentee.memory import lessons, tasks
from mentee.memory.db import schema
from mentee.memory.db.schema import snapshots
from mentee.memory.guidance import versions
from mentee.memory.records import now
from mentee.memory.transfer.copying import copy_task
from mentee.messages import Fix, Term
from mentee.task import Task
from mentee.util.text import excerpt

LATEST = "latest"

_COPY = schema.tasks.alias("frozen")
_WITH_TASKS = (
    select(snapshots, schema.tasks.c.settings, _COPY.c.revision.label("copy_revision"))
    .join(schema.tasks, schema.tasks.c.key == snapshots.c.task)
    .join(_COPY, _COPY.c.key == snapshots.c.copy)
    .order_by(snapshots.c.rank.desc())
    .limit(1)
)


@dataclass(frozen=True)
class Snapshot:
    """A task frozen under a name.

    Attributes:
        name: Its name within the task.
        at: When it was made, as an ISO 8601 time in UTC.
        revision: The task's revision at that time.
        lessons: The number of its lessons.
        rules: The number of its rules.
        is_latest: Whether `latest` stands for it.
    """

    name: str
    at: str
    revision: int
    lessons: int
    rules: int
    is_latest: bool


def all_of(connection: Connection, task: Task) -> list[Snapshot]:
    """Return them oldest first."""
    rows = rows_of(connection, task)
    latest = max(rows, key=lambda row: row.rank, default=None)
    return [_snapshot(connection, row, row is latest) for row in rows]


def named(connection: Connection, task: Task, name: str) -> Snapshot:
    row = require(connection, task.name, name)
    return _snapshot(connection, row, row.key == require(connection, task.name, LATEST).key)


def rows_of(connection: Connection, task: Task) -> list[Row[Any]]:
    return list(
        connection.execute(select(snapshots).where(snapshots.c.task == task.key).order_by(snapshots.c.key))
    )


def copies(connection: Connection, task: Task) -> dict[str, Task]:
    """Return the frozen copy of each of the task's snapshots, by the snapshot's name."""
    return {row.name: _copy_of(connection, row) for row in rows_of(connection, task)}


def with_copies(connection: Connection, task: Task) -> list[Task]:
    """Return the task and the frozen copies of all its snapshots."""
    return [task, *copies(connection, task).values()]


def frozen(connection: Connection, task_name: str, name: str) -> Task:
    """Return one snapshot's frozen copy. Whatever reads a task can read it."""
    return _copy_of(connection, require(connection, task_name, name))


def answering(connection: Connection, task_name: str, name: str, known: Task | None) -> Task:
    """Return a snapshot's copy under its task's name and masks. That is `known` for as long as it stands."""
    row = require(connection, task_name, name)
    masks = row.settings.get("mask", ())
    is_same = known and (known.key, known.revision) == (row.copy, row.copy_revision)
    if known and is_same and set(masks) <= set(known.settings.mask):
        return known
    copy = _copy_of(connection, row)
    settings = replace(copy.settings, mask=tuple(dict.fromkeys([*copy.settings.mask, *masks])))
    return replace(copy, name=task_name, settings=settings)


def require(connection: Connection, task_name: str, name: str) -> Row[Any]:
    """Return a snapshot's row, with its task's `settings` and its `copy_revision`."""
    query = _WITH_TASKS.where(schema.tasks.c.name == task_name)
    if name != LATEST:
        query = query.where(snapshots.c.name == name)
    if name.isprintable() and (row := connection.execute(query).first()):
        return row
    others = [row.name for row in rows_of(connection, tasks.require(connection, task_name))]
    if others:
        names = excerpt(", ".join(others), 200)
        raise NotFound(f"Task '{task_name}' has no snapshot '{excerpt(name)}'.", f"It has: {names}.")
    create = Term("task.snapshots.create(name)", "'mentee memory snapshot NAME'")
    raise NotFound(
        f"Task '{task_name}' has no snapshot yet.", Fix("Make one with {}.", create, client="Make one first.")
    )


def check_new_name(connection: Connection, task: Task, name: str) -> None:
    check_name(name)
    if task.holds_advice:
        raise InputError(
            f"Task '{task.name}' holds the agent's advice, which has no snapshots.", "Make a backup."
        )
    if name in (row.name for row in rows_of(connection, task)):
        raise InputError(
            f"Task '{task.name}' has a snapshot '{name}' already.", "Choose another name, or delete it."
        )


def check_name(name: str) -> None:
    if (
        not (isinstance(name, str) and re.fullmatch(r"\w[\w .:+@-]{0,99}(?<! )", name))
        or name.casefold() == LATEST
    ):
        raise InputError(
            f"A snapshot cannot be called {excerpt(repr(name))}.",
            "Use up to 100 letters, digits, dots and dashes, such as v2. "
            f"The name '{LATEST}' stands for the newest.",
        )


def create(connection: Connection, task: Task, name: str, source: Connection | None = None) -> Snapshot:
    """Freeze the task, or the task of its name in another `source`, and make that the latest snapshot."""
    check_new_name(connection, task, name)
    source = source or connection
    original = tasks.require(source, task.name)
    copy = copy_task(source, original, connection, name=hidden_name(name))
    add(connection, task, copy, name, now(), original.revision)
    return make_latest(connection, task, name)


def hidden_name(name: str) -> str:
    """Return a name for a snapshot's copy. No task can have it, and no caller can guess it."""
    return f"snapshot {name}/{secrets.token_hex(8)}"


def add(connection: Connection, task: Task, copy: Task, name: str, at: str, revision: int) -> None:
    """Make a copy into a snapshot. It ranks below all the others, so it is not yet the latest."""
    lowest = connection.scalar(select(func.min(snapshots.c.rank)).where(snapshots.c.task == task.key)) or 0
    connection.execute(update(schema.tasks).where(schema.tasks.c.key == copy.key).values(origin=task.key))
    values = {"name": name, "at": at, "rank": lowest - 1, "revision": revision}
    connection.execute(insert(snapshots).values(task=task.key, copy=copy.key, **values))


def make_latest(connection: Connection, task: Task, name: str) -> Snapshot:
    key = require(connection, task.name, name).key
    highest = connection.scalar(select(func.max(snapshots.c.rank)).where(snapshots.c.task == task.key)) or 0
    connection.execute(update(snapshots).where(snapshots.c.key == key).values(rank=highest + 1))
    return named(connection, task, name)


def remove(connection: Connection, task: Task, name: str) -> None:
    key = require(connection, task.name, name).copy
    connection.execute(delete(schema.tasks).where(schema.tasks.c.key == key))


def _copy_of(connection: Connection, row: Row[Any]) -> Task:
    copy = tasks.by_key(connection, row.copy)
    assert copy
    return copy


def _snapshot(connection: Connection, row: Row[Any], is_latest: bool) -> Snapshot:
    copy = _copy_of(connection, row)
    rules = versions.latest(connection, copy).rules
    return Snapshot(row.name, row.at, row.revision, lessons.count(connection, copy), len(rules), is_latest)
