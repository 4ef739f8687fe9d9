"""Finds a task's nearest lessons. The index is derived from the stored vectors and lives in memory."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import Connection, select

from mentee.errors import InputError, StoreError
from mentee.memory.records import Task
from mentee.memory.schema import lessons


class LessonIndex:
    def __init__(self) -> None:
        self._reset(None)

    def _reset(self, basis: tuple[int, int] | None) -> None:
        self._basis = basis
        self._revision = -1
        self._keys: list[int] = []
        self._known: set[int] = set()
        self._index: Any = None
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
            new = [row for row in rows if row.key not in self._known]
            self.unembedded.update(row.key for row in new if row.vector is None)
            if stored := [row for row in new if row.vector is not None]:
                self.add([row.key for row in stored], _decoded([row.vector for row in stored]))
        self._revision = task.revision

    def add(self, keys: Sequence[int], vectors: NDArray[np.float32]) -> None:
        import faiss

        if self._index is None:
            self._index = faiss.IndexFlatIP(vectors.shape[1])
        self._check_size(vectors)
        self._index.add(vectors)
        self._keys += keys
        self._known.update(keys)
        self.unembedded.difference_update(keys)

    def nearest(self, vectors: NDArray[np.float32], k: int) -> list[list[int]]:
        """For each vector, the keys of the nearest lessons, nearest first."""
        if self._index is None or k == 0:
            return [[] for _ in vectors]
        import faiss

        self._check_size(vectors)
        faiss.omp_set_num_threads(1)  # For this thread only. Idle OpenMP threads would spin on busy cores.
        scores, rows = self._index.search(vectors, min(k + 8, len(self._keys)))
        # Near ties go to the older lesson, so that a prompt does not depend on rounding or on load order.
        return [
            [
                key
                for _, key in sorted(zip(its_scores, (self._keys[row] for row in its_rows), strict=True))[:k]
            ]
            for its_scores, its_rows in zip((-scores).round(5).tolist(), rows.tolist(), strict=True)
        ]

    def _check_size(self, vectors: NDArray[np.float32]) -> None:
        if self._index is not None and vectors.shape[1] != self._index.d:
            raise InputError(
                f"The embedder gives {vectors.shape[1]} numbers for a text, but the lessons have "
                f"{self._index.d}. If it has changed, run: mentee memory reembed --embedder SPEC"
            )


def _decoded(blobs: Sequence[bytes]) -> NDArray[np.float32]:
    sizes = {len(blob) for blob in blobs}
    if len(sizes) == 1 and (size := sizes.pop()) and size % 4 == 0:
        vectors = np.frombuffer(b"".join(blobs), "<f4").reshape(len(blobs), -1)
        if np.isfinite(vectors).all():
            return vectors
    raise StoreError(
        "The stored vectors are damaged or of mixed sizes. Rebuild them with: mentee memory reembed"
    )
