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

# In numbers, which are lessons times dimensions. Exact search reads this many in 2 or 3 ms.
LARGE = 6_000_000
LONGEST_TAIL = LARGE // 4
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
    """Each kind of database has its own."""

    most_dimensions: ClassVar[int] = 1 << 16

    def __init__(self, entry: Entry) -> None:
        self.entry = entry

    @classmethod
    @abstractmethod
    def start(cls, database: Database, task: Task, size: int, dimensions: int) -> None:
        """Store an empty one, through `register`."""

    @property
    @abstractmethod
    def batch_size(self) -> int:
        """The lessons to add in one transaction, which holds up other writers."""

    @abstractmethod
    def add(self, connection: Connection, keys: Sequence[int], vectors: NDArray[np.float32]) -> None: ...

    @abstractmethod
    def finish(self, database: Database, task: Task) -> dict[str, Any] | None:
        """Make it searchable, and return its `about`. None if another process is doing so."""

    @abstractmethod
    def is_there(self, connection: Connection) -> bool: ...

    @abstractmethod
    def candidates(self, connection: Connection, vectors: NDArray[np.float32], count: int) -> list[list[int]]:
        """For each vector, the keys of about the nearest lessons."""


def entries(connection: Connection, task: Task) -> list[Entry]:
    """Oldest first. There are two while one is built to replace the other."""
    query = select(*(indexes.c[name] for name in Entry.__dataclass_fields__)).where(
        indexes.c.task == task.key
    )
    return [Entry(*row) for row in connection.execute(query.order_by(indexes.c.key))]


def register(connection: Connection, task: Task, size: int, about: dict[str, Any]) -> int | None:
    """None if the task has lost lessons since it was read, or another process has begun an index."""
    if not _is_unshrunk(connection, task) or any(
        one.built_for * _GROWTH > size for one in entries(connection, task)
    ):
        return None
    new = insert(indexes).values(task=task.key, built_for=size, about=about)
    return int(connection.execute(new.returning(indexes.c.key)).scalar_one())


def drop(connection: Connection, key: int) -> None:
    connection.execute(delete(indexes).where(indexes.c.key == key))


def keep_up(database: Database, kind: type[AnnIndex], name: str) -> Iterator[int]:
    """Build or extend the task's index if that is due. Yields the lessons left, and may be stopped there."""
    with database.read() as connection:
        task = tasks.find(connection, name)
        if not (task and (sample := lessons.first_embedded(connection, task))):
            return
        size, dimensions = lessons.count(connection, task), len(sample[1])
        found = entries(connection, task)
        lost = [one for one in found if one.is_ready and not kind(one).is_there(connection)]
        is_embedded = not lessons.count(connection, task, lessons.LACKS_VECTOR)
    for entry in lost:
        with database.write() as connection:
            drop(connection, entry.key)
    is_outgrown = all(one in lost or one.built_for * _GROWTH <= size for one in found)
    if is_outgrown and is_embedded and size * dimensions >= LARGE and dimensions <= kind.most_dimensions:
        yield size
        kind.start(database, task, size, dimensions)
    with database.read() as connection:
        if not (found := entries(connection, task)):
            return
        left = lessons.count(connection, task, schema.lessons.c.key > found[-1].covers)
    if not found[-1].is_ready or left * dimensions >= LONGEST_TAIL:
        yield from _extend(database, task, kind(found[-1]), left)


def _extend(database: Database, task: Task, index: AnnIndex, left: int) -> Iterator[int]:
    its_row = update(indexes).where(indexes.c.key == index.entry.key)
    while left > 0:
        yield left
        with database.write() as connection:
            now = next((one for one in entries(connection, task) if one.key == index.entry.key), None)
            if now != index.entry:  # It was dropped, or another process is at it.
                return
            keys, vectors = lessons.embedded_after(connection, task, index.entry.covers, index.batch_size)
            if not keys:
                break
            index.add(connection, keys, vectors)
            connection.execute(its_row.values(covers=keys[-1]))
        index.entry, left = replace(index.entry, covers=keys[-1]), left - len(keys)
    if not index.entry.is_ready and (about := index.finish(database, task)):
        with database.write() as connection:
            if connection.execute(its_row.values(is_ready=True, about=about)).rowcount:
                connection.execute(
                    delete(indexes).where(indexes.c.task == task.key, indexes.c.key < index.entry.key)
                )


def _is_unshrunk(connection: Connection, task: Task) -> bool:
    now = tasks.find(connection, task.name)
    return now is not None and (now.key, now.index_epoch) == (task.key, task.index_epoch)
