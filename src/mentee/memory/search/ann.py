"""The approximate index of a large task, which the memory keeps.

It holds every lesson up to some key. Newer ones are searched exactly, until enough have come to add them.
A lesson's entry is deleted with the lesson, so forgetting needs no new index.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import Connection, delete, insert, select, update

from mentee.memory import lessons, tasks
from mentee.memory.db import schema
from mentee.memory.db.base import Database
from mentee.memory.db.schema import indexes
from mentee.task import Task

# A size is lessons times dimensions. Exact search reads this much in 2 or 3 ms.
MIN_INDEXED_SIZE = 6_000_000
MAX_UNINDEXED_SIZE = MIN_INDEXED_SIZE // 4
# An index that was shaped for a third of today's lessons is built anew.
_GROWTH = 3


class IndexDamaged(Exception):
    pass


@dataclass(frozen=True)
class Entry:
    key: int
    built_for: int
    covers: int
    is_ready: bool
    about: dict[str, Any]


class AnnIndex(ABC):
    """An approximate nearest-neighbour index. Each kind of database has its own."""

    max_dimensions: ClassVar[int] = 1 << 16

    def __init__(self, entry: Entry) -> None:
        self.entry = entry

    @classmethod
    @abstractmethod
    def start(cls, database: Database, task: Task, size: int, dimensions: int) -> None:
        """Store an empty index, through `register`."""

    @property
    @abstractmethod
    def batch_size(self) -> int:
        """This many lessons are added in one transaction, which holds up other writers."""

    @abstractmethod
    def add(self, connection: Connection, keys: Sequence[int], vectors: NDArray[np.float32]) -> None: ...

    @abstractmethod
    def finish(self, database: Database, task: Task) -> dict[str, Any] | None:
        """Make it searchable, and return its `about`, or None if another process is doing so."""

    @abstractmethod
    def exists(self, connection: Connection) -> bool: ...

    @abstractmethod
    def candidates(self, connection: Connection, vectors: NDArray[np.float32], count: int) -> list[list[int]]:
        """Return, for each vector, the keys of approximately the nearest lessons."""


def entries(connection: Connection, task: Task) -> list[Entry]:
    """Return the task's indexes, oldest first. There are two while one is built to replace the other."""
    query = select(*(indexes.c[name] for name in Entry.__dataclass_fields__)).where(
        indexes.c.task == task.key
    )
    return [Entry(*row) for row in connection.execute(query.order_by(indexes.c.key))]


def register(connection: Connection, task: Task, size: int, about: dict[str, Any]) -> int | None:
    """Add an index. Returns None if the task has just lost lessons, or another process has begun one."""
    if not tasks.has_same_epoch(connection, task):
        return None
    if any(entry.built_for * _GROWTH > size for entry in entries(connection, task)):
        return None
    new = insert(indexes).values(task=task.key, built_for=size, about=about)
    return int(connection.execute(new.returning(indexes.c.key)).scalar_one())


def drop(connection: Connection, key: int) -> None:
    connection.execute(delete(indexes).where(indexes.c.key == key))


def keep_up(database: Database, kind: type[AnnIndex], name: str) -> Iterator[int]:
    """Build or extend the task's index if that is due. Yields the lessons left, and may be stopped there."""
    with database.read() as connection:
        task = tasks.find(connection, name)
        sample = lessons.first_embedded(connection, task) if task else None
        if task is None or sample is None:
            return
        size, dimensions = lessons.count(connection, task), len(sample[1])
        found = entries(connection, task)
        lost = [entry for entry in found if entry.is_ready and not kind(entry).exists(connection)]
        is_embedded = not lessons.count(connection, task, lessons.LACKS_VECTOR)
    for entry in lost:
        with database.write() as connection:
            drop(connection, entry.key)
    is_outgrown = all(entry in lost or entry.built_for * _GROWTH <= size for entry in found)
    is_large = size * dimensions >= MIN_INDEXED_SIZE
    if is_outgrown and is_embedded and is_large and dimensions <= kind.max_dimensions:
        yield size
        kind.start(database, task, size, dimensions)
    with database.read() as connection:
        found = entries(connection, task)
        if not found:
            return
        remaining = lessons.count(connection, task, schema.lessons.c.key > found[-1].covers)
    if not found[-1].is_ready or remaining * dimensions >= MAX_UNINDEXED_SIZE:
        yield from _extend(database, task, kind(found[-1]), remaining)


def _extend(database: Database, task: Task, index: AnnIndex, remaining: int) -> Iterator[int]:
    update_index = update(indexes).where(indexes.c.key == index.entry.key)
    while remaining > 0:
        yield remaining
        with database.write() as connection:
            if index.entry not in entries(connection, task):  # It was dropped, or another process is at it.
                return
            keys, vectors = lessons.embedded_after(connection, task, index.entry.covers, index.batch_size)
            if not keys:
                break
            index.add(connection, keys, vectors)
            connection.execute(update_index.values(covers=keys[-1]))
        index.entry, remaining = replace(index.entry, covers=keys[-1]), remaining - len(keys)
    if index.entry.is_ready:
        return
    about = index.finish(database, task)
    if about:
        with database.write() as connection:
            if connection.execute(update_index.values(is_ready=True, about=about)).rowcount:
                connection.execute(
                    delete(indexes).where(indexes.c.task == task.key, indexes.c.key < index.entry.key)
                )
