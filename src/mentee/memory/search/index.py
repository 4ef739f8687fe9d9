"""Finds a task's nearest lessons: exactly in this process, and through a large task's stored index."""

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
from mentee.memory.search.exact import EXTRA_CANDIDATES, VectorIndex, best, check_size, decode_vectors
from mentee.memory.search.ivf import IvfIndex
from mentee.task import Task, TaskVersion

Scored = list[tuple[float, int]]
"""The similarity and the key of some lessons, in no order."""

_MAX_CACHED_LESSONS = 4096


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
        """These are the keys of stored indexes that could not be read."""
        self._reset(None, None)

    def _reset(self, basis: TaskVersion | None, index: AnnIndex | None) -> None:
        self._basis, self._ann = basis, index
        self._revision = -1
        self._known: set[int] = set()
        self._lessons: dict[int, Lesson] = {}
        self._exact = VectorIndex()
        self.unembedded: set[int] = set()
        """These lessons have no stored vector. The caller embeds them and calls `add`."""

    @property
    def is_behind(self) -> bool:
        """Whether so many lessons are searched exactly that the stored index should take them."""
        threshold = ann.MAX_UNINDEXED_SIZE if self._ann else ann.MIN_INDEXED_SIZE
        return len(self._exact) * self._dimensions >= threshold

    def follow(self, connection: Connection, task: Task) -> None:
        """Take in what has changed since the last call."""
        is_new = self._basis != task.version.start or task.revision < self._revision
        if is_new or self._ann or self.is_behind:
            index = self._newest_ann(connection, task, is_new)
            if is_new or index is not self._ann:
                self._reset(task.version.start, index)
        if task.revision > self._revision:
            self._take_changes(connection, task)
            self._revision = task.revision

    def add(self, keys: Sequence[int], vectors: NDArray[np.float32]) -> None:
        self._exact.add(keys, vectors)
        self._dimensions = vectors.shape[1]
        self._known.update(keys)
        self.unembedded.difference_update(keys)

    def scored(self, connection: Connection, vectors: NDArray[np.float32], k: int) -> list[Scored] | None:
        """Return each vector's `k` nearest and a few more, or None if the stored index is damaged.

        After `follow`, the search goes without that index.
        """
        scored = self._exact.scored(vectors, k)
        if not self._ann:
            return scored
        check_size(vectors, self._ann.entry.about["dimensions"])
        try:
            candidates = self._ann.candidates(connection, vectors, k + EXTRA_CANDIDATES)
        except IndexDamaged:
            self.damaged.add(self._ann.entry.key)
            return None
        # An index holds rounded vectors, so its candidates are scored again with the stored ones.
        stored = lessons.vectors(connection, list({key for keys in candidates for key in keys}))
        for vector, keys, scores in zip(vectors, candidates, scored, strict=True):
            scores += [(float(stored[key] @ vector), key) for key in keys if key in stored]
        return scored

    def nearest(self, connection: Connection, scored: Sequence[Scored], k: int) -> list[list[Lesson]]:
        found = [best(scores, k) for scores in scored]
        if len(self._lessons) > _MAX_CACHED_LESSONS:
            self._lessons.clear()
        self._lessons |= lessons.by_keys(
            connection, list({key for keys in found for key in keys} - self._lessons.keys())
        )
        return [[self._lessons[key] for key in keys] for keys in found]

    def _newest_ann(self, connection: Connection, task: Task, afresh: bool) -> AnnIndex | None:
        found = ann.entries(connection, task)
        ready = [entry for entry in found if entry.is_ready and entry.key not in self.damaged]
        if not ready:
            return None
        if self._ann and self._ann.entry == ready[-1] and not afresh:
            return self._ann
        index = self._kind(ready[-1])
        return index if index.exists(connection) else None

    def _take_changes(self, connection: Connection, task: Task) -> None:
        table = schema.lessons
        covered = self._ann.entry.covers if self._ann else 0
        is_due = table.c.key > covered if self._revision < 0 else table.c.revision > self._revision
        changed = select(table.c.key, table.c.vector).where(table.c.task == task.key, is_due)
        for rows in connection.execute(changed).partitions(4096):
            for row in rows:
                self._lessons.pop(row.key, None)
            new = [row for row in rows if row.key > covered and row.key not in self._known]
            self.unembedded.update(row.key for row in new if row.vector is None)
            stored = [row for row in new if row.vector is not None]
            if stored:
                self.add([row.key for row in stored], decode_vectors([row.vector for row in stored]))
