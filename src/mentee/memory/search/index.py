"""Finds a task's nearest lessons: exactly in this process, and through a large task's kept index."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import Connection, select

from mentee.memory import lessons
from mentee.memory.db import schema
from mentee.memory.db.base import Database
from mentee.memory.db.sqlite import SqliteDatabase
from mentee.memory.records import Lesson
from mentee.memory.search import ann
from mentee.memory.search.ann import AnnIndex, IndexDamaged
from mentee.memory.search.exact import SPARE, VectorIndex, best, check_size, decode_vectors
from mentee.memory.search.ivf import IvfIndex
from mentee.task import Task

_REMEMBERED_LESSONS = 4096


def kind_of_index(database: Database) -> type[AnnIndex]:
    if isinstance(database, SqliteDatabase):
        return IvfIndex
    from mentee.memory.search.pgvector import HnswIndex

    return HnswIndex


class LessonIndex:
    def __init__(self, database: Database) -> None:
        self._kind = kind_of_index(database)
        self._dimensions = 0
        self.damaged: set[int] = set()
        """The keys of kept indexes that could not be read."""
        self._reset(None, None)

    def _reset(self, basis: tuple[int, int] | None, index: AnnIndex | None) -> None:
        self._basis, self._kept = basis, index
        self._revision = -1
        self._known: set[int] = set()
        self._lessons: dict[int, Lesson] = {}
        self._newer = VectorIndex()
        self.unembedded: set[int] = set()
        """Lessons that have no stored vector. The caller embeds them and calls `add`."""

    @property
    def is_behind(self) -> bool:
        """Whether so many lessons are searched exactly that the kept index should take them."""
        return len(self._newer) * self._dimensions >= (ann.LONGEST_TAIL if self._kept else ann.LARGE)

    def follow(self, connection: Connection, task: Task) -> None:
        """Take in what has changed since the last call."""
        is_new = self._basis != (task.key, task.index_epoch) or task.revision < self._revision
        if is_new or self._kept or self.is_behind:
            index = self._newest_kept(connection, task, is_new)
            if is_new or index is not self._kept:
                self._reset((task.key, task.index_epoch), index)
        if task.revision > self._revision:
            self._take_changes(connection, task)
            self._revision = task.revision

    def add(self, keys: Sequence[int], vectors: NDArray[np.float32]) -> None:
        self._newer.add(keys, vectors)
        self._dimensions = vectors.shape[1]
        self._known.update(keys)
        self.unembedded.difference_update(keys)

    def nearest(
        self, connection: Connection, vectors: NDArray[np.float32], k: int
    ) -> list[list[Lesson]] | None:
        """None if the kept index turns out to be damaged. After `follow`, the search goes without it."""
        scored = self._newer.scored(vectors, k + SPARE)
        if self._kept:
            try:
                self._add_candidates(connection, self._kept, vectors, k + SPARE, scored)
            except IndexDamaged:
                self.damaged.add(self._kept.entry.key)
                return None
        found = [best(its_own, k) for its_own in scored]
        if len(self._lessons) > _REMEMBERED_LESSONS:
            self._lessons.clear()
        self._lessons |= lessons.by_keys(
            connection, list({key for keys in found for key in keys} - self._lessons.keys())
        )
        return [[self._lessons[key] for key in keys] for keys in found]

    def _add_candidates(
        self,
        connection: Connection,
        index: AnnIndex,
        vectors: NDArray[np.float32],
        count: int,
        scored: list[list[tuple[float, int]]],
    ) -> None:
        """An index holds rounded vectors, so its candidates are scored again with the stored ones."""
        check_size(vectors, index.entry.about["dimensions"])
        candidates = index.candidates(connection, vectors, count)
        stored = lessons.vectors(connection, list({key for keys in candidates for key in keys}))
        for vector, keys, its_own in zip(vectors, candidates, scored, strict=True):
            its_own += [(float(stored[key] @ vector), key) for key in keys if key in stored]

    def _newest_kept(self, connection: Connection, task: Task, afresh: bool) -> AnnIndex | None:
        ready = [one for one in ann.entries(connection, task) if one.is_ready and one.key not in self.damaged]
        if not ready:
            return None
        if self._kept and self._kept.entry == ready[-1] and not afresh:
            return self._kept
        index = self._kind(ready[-1])
        return index if index.is_there(connection) else None

    def _take_changes(self, connection: Connection, task: Task) -> None:
        table, covered = schema.lessons, self._kept.entry.covers if self._kept else 0
        is_due = table.c.key > covered if self._revision < 0 else table.c.revision > self._revision
        changed = select(table.c.key, table.c.vector).where(table.c.task == task.key, is_due)
        for rows in connection.execute(changed).partitions(4096):
            for row in rows if self._lessons else ():
                self._lessons.pop(row.key, None)
            new = [row for row in rows if row.key > covered and row.key not in self._known]
            self.unembedded.update(row.key for row in new if row.vector is None)
            if stored := [row for row in new if row.vector is not None]:
                self.add([row.key for row in stored], decode_vectors([row.vector for row in stored]))
