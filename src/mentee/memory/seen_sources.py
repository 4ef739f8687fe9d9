"""Hashes of what a task has learned from, so that it is not gone through again: questions, or shards."""

from collections.abc import Iterable

from sqlalchemy import Connection, delete, insert, select

from mentee.memory.db.schema import studied
from mentee.task import Task


def all_of(connection: Connection, task: Task) -> set[str]:
    return set(connection.scalars(select(studied.c.digest).where(studied.c.task == task.key)))


def has(connection: Connection, task: Task, digest: str) -> bool:
    query = select(studied.c.key).where(studied.c.task == task.key, studied.c.digest == digest)
    return connection.scalar(query) is not None


def mark(connection: Connection, task: Task, digests: Iterable[str]) -> None:
    if new := set(digests) - all_of(connection, task):
        connection.execute(insert(studied), [{"task": task.key, "digest": digest} for digest in new])


def unmark(connection: Connection, task: Task, after: int) -> None:
    """Remove the marks after this key, so that their sources are gone through again."""
    connection.execute(delete(studied).where(studied.c.task == task.key, studied.c.key > after))
