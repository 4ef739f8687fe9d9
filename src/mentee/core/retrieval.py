"""What the memory has to offer for some inputs, as of this moment."""

import asyncio
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from sqlalchemy import Connection

from mentee.core.embedding import LessonEmbedder
from mentee.core.indexing import Indexing
from mentee.core.session import Workbench
from mentee.example import Example
from mentee.masking import masked
from mentee.memory import lessons, tasks, versions
from mentee.memory.records import Lesson, Task
from mentee.memory.search.index import LessonIndex
from mentee.models.base import Vectors
from mentee.models.calls.run import Run


@dataclass(frozen=True, eq=False)
class TaskView:
    """One revision of a task."""

    task: Task
    rules: tuple[str, ...]
    pinned_rules: tuple[str, ...]


@dataclass(frozen=True)
class Retrieved:
    view: TaskView
    examples: list[Example]
    """As the task masks them."""
    nearest: list[list[Lesson]]
    read_at: float
    vectors: Vectors


class Retriever:
    def __init__(self, bench: Workbench, embedding: LessonEmbedder) -> None:
        self._bench, self._embedding = bench, embedding
        self._view: TaskView | None = None
        self._index = LessonIndex(bench.database)
        self.indexing = Indexing(bench)
        self._indexed: TaskView | None = None
        self._index_lock = threading.Lock()
        self._filling = asyncio.Lock()

    async def view(self) -> TaskView:
        return await self._bench.read(self._current)

    async def recall(self, run: Run, examples: Sequence[Example], k: int) -> Retrieved:
        read_at = time.time()
        view = await self.view()
        examples = [masked(example, view.task.settings.mask) for example in examples]
        if k == 0:
            return Retrieved(
                view, examples, [[] for _ in examples], read_at, np.empty((len(examples), 0), np.float32)
            )
        task = view.task
        embedder = await self._embedding.embedder(run, task)
        vectors = await run.embed(embedder, [task.text_to_embed(one.input, one.options) for one in examples])
        while True:
            view, nearest = await asyncio.to_thread(self._search, vectors, k)
            if view.task.settings.embedder not in (task.settings.embedder, embedder.spec):
                return await self.recall(run, examples, k)  # Another process has just switched embedder.
            if nearest is not None:
                if self._index.is_behind:
                    self.indexing.soon(self._index.damaged)
                return Retrieved(view, examples, nearest, read_at, vectors)
            await self._fill_in_vectors(run, view.task)

    def _current(self, connection: Connection) -> TaskView:
        view = self._view
        if view is None or tasks.state(connection, view.task.name) != (view.task.key, view.task.revision):
            task = tasks.require(connection, self._bench.task_name)
            rules = versions.latest(connection, task).rules
            self._view = view = TaskView(
                task, tuple(rule.text for rule in rules), tuple(rule.text for rule in rules if rule.pinned)
            )
        return view

    def _search(self, vectors: Vectors, k: int) -> tuple[TaskView, list[list[Lesson]] | None]:
        """No lessons are given while some have no vector, or if the search must be made again."""

        def search(connection: Connection) -> tuple[TaskView, list[list[Lesson]] | None]:
            view = self._current(connection)
            self._index.follow(connection, view.task)
            self._indexed = view
            if self._index.unembedded:
                return view, None
            return view, self._index.nearest(connection, vectors, k)

        with self._index_lock:
            return self._bench.database.ask(search)

    async def _fill_in_vectors(self, run: Run, task: Task) -> None:
        """Imported lessons have none, and nor does one whose embedder was down when it was stored."""
        async with self._filling:
            missing = await asyncio.to_thread(self._unembedded)
            with self._bench.progress.track(
                "Embedding", len(missing) if len(missing) > 256 else 0
            ) as advance:
                for keys in tasks.in_batches(missing, 256):
                    found = await self._bench.read(lambda connection: lessons.by_keys(connection, keys))  # noqa: B023
                    if found:
                        vectors = await self._embedding.embed(run, task, list(found.values()))
                        await asyncio.to_thread(self._add, task, list(found), vectors)
                    advance(len(keys))

    def _unembedded(self) -> list[int]:
        with self._index_lock:
            return sorted(self._index.unembedded)

    def _add(self, task: Task, keys: list[int], vectors: Vectors) -> None:
        with self._index_lock:
            is_same_index = self._indexed and self._indexed.task.index_epoch == task.index_epoch
            if is_same_index and (
                rows := [row for row, key in enumerate(keys) if key in self._index.unembedded]
            ):
                self._index.add([keys[row] for row in rows], vectors[rows])
