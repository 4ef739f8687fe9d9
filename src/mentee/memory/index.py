"""Finds a task's nearest lessons. The index is derived from the stored vectors and lives in memory."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import Connection, select

from mentee.memory.lessons import by_keys
from mentee.memory.records import Lesson, Task
from mentee.memory.schema import lessons
from mentee.memory.vectors import VectorIndex, decode_vectors

_REMEMBERED_LESSONS = 4096


class LessonIndex:
    def __init__(self) -> None:
        self._reset(None)

    def _reset(self, basis: tuple[int, int] | None) -> None:
        self._basis = basis
        self._revision = -1
        self._known: set[int] = set()
        self._lessons: dict[int, Lesson] = {}
        self._vectors = VectorIndex()
        self.unembedded: set[int] = set()
        """Lessons that have no stored vector. The caller embeds them and calls `add`."""

    def follow(self, connection: Connection, task: Task) -> None:
        """Take in what has changed since the last call."""
        if self._basis != (task.key, task.index_epoch) or task.revision < self._revision:
            self._reset((task.key, task.index_epoch))
        changed = select(lessons.c.key, lessons.c.vector).where(
            lessons.c.task == task.key, lessons.c.revision > self._revision
        )
        for rows in connection.execute(changed).partitions(4096):
            for row in rows if self._lessons else ():
                self._lessons.pop(row.key, None)
            new = [row for row in rows if row.key not in self._known]
            self.unembedded.update(row.key for row in new if row.vector is None)
            if stored := [row for row in new if row.vector is not None]:
                self.add([row.key for row in stored], decode_vectors([row.vector for row in stored]))
        self._revision = task.revision

    def add(self, keys: Sequence[int], vectors: NDArray[np.float32]) -> None:
        self._vectors.add(keys, vectors)
        self._known.update(keys)
        self.unembedded.difference_update(keys)

    def nearest(self, connection: Connection, vectors: NDArray[np.float32], k: int) -> list[list[Lesson]]:
        found = self._vectors.nearest(vectors, k)
        if len(self._lessons) > _REMEMBERED_LESSONS:
            self._lessons.clear()
        self._lessons |= by_keys(
            connection, list({key for keys in found for key in keys} - self._lessons.keys())
        )
        return [[self._lessons[key] for key in keys] for keys in found]
