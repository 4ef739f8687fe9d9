"""Finds the lessons nearest to some inputs, and keeps the vectors and the index for that up to date."""

import asyncio
import logging
import threading
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from sqlalchemy import Connection

from mentee.data.documents.inputs import refuse_paths
from mentee.errors import InputError, StoreError
from mentee.example import Example
from mentee.masking import masked
from mentee.memory import lessons, tasks
from mentee.memory.guidance import evidence, rule_tree, versions
from mentee.memory.records import Lesson
from mentee.memory.search import ann
from mentee.memory.search.index import LessonIndex, kind_of_index
from mentee.messages import notify
from mentee.models.base import Embedder, Vectors
from mentee.models.calls.run import Run
from mentee.models.errors import Rejected
from mentee.retrieval import embedding
from mentee.retrieval.embedding import embed_inputs, is_partly_read
from mentee.retrieval.familiarity import Yardstick, basis_of_yardstick, nearest_of
from mentee.session import TaskContext
from mentee.task import Task

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_INDEX_UPDATES = 30
_LESSONS_WORTH_A_NOTICE = 50_000

_Found = tuple[list[list[Lesson]], list[float]]
"""Each input's nearest lessons, and its familiarity."""


@dataclass(frozen=True, eq=False)
class TaskView:
    """One revision of a task, with its guidance."""

    task: Task
    rules: tuple[str, ...]
    """Those that the published strategies read: the pinned ones, and the summary of the critiques."""
    pinned_rules: tuple[str, ...]
    helpful_rules: tuple[str, ...]
    """The distilled ones that fixed more lessons than they broke."""

    @classmethod
    def of(cls, connection: Connection, task: Task) -> "TaskView":
        rules, contrasts = versions.latest(connection, task).rules, rule_tree.contrast_keys(connection, task)
        records = evidence.of_rules(connection, task, [rule.text for rule in rules if not rule.pinned])
        return cls(
            task,
            rules=tuple(rule.text for rule in rules if rule.pinned or rule.chunk not in contrasts),
            pinned_rules=tuple(rule.text for rule in rules if rule.pinned),
            helpful_rules=tuple(text for text, record in records.items() if record.helps()),
        )


@dataclass(frozen=True)
class Retrieved:
    view: TaskView
    examples: list[Example]
    """The inputs, with the task's field names and masks."""
    nearest: list[list[Lesson]]
    read_at: float
    vectors: Vectors
    familiarity: Sequence[float]
    """Below 1 for each input that is unlike every lesson."""
    partly_read: Collection[int] = ()
    """The positions of the inputs that are too long to be read whole."""


class Retriever:
    def __init__(self, context: TaskContext) -> None:
        self._context = context
        self._view: TaskView | None = None
        self._checked: tuple[Embedder, int, str] | None = None
        self._index = LessonIndex(context.store.database)
        self._indexed: TaskView | None = None
        self._yardstick: tuple[TaskView, object, Yardstick] | None = None
        self._index_lock = threading.Lock()
        self._filling = asyncio.Lock()
        self._index_update: asyncio.Task[None] | None = None
        self._next_index_update = 0.0

    async def view(self) -> TaskView:
        return await self._context.store.read(self._current)

    async def embedder(self, run: Run, task: Task) -> Embedder:
        """The embedder to use, once it is known to be the one that made the task's vectors."""
        embedder = await self._context.embedder(task)
        checked = (embedder, task.key, task.settings.embedder)
        if self._checked != checked:
            await embedding.check_embedder(self._context, run, task, embedder)
            self._checked = checked
        return embedder

    async def retrieve(self, run: Run, examples: Sequence[Example], k: int) -> Retrieved:
        """The `k` nearest lessons of each input, as of this moment."""
        read_at = self._context.copied_at or time.time()
        view = await self.view()
        task = view.task
        try:
            matched = [task.match_fields(example) for example in examples]
            refuse_paths(examples if task.settings.names_files else ())
        except InputError as error:  # Among many inputs, it fails only its own row.
            raise Rejected(error.cause.rstrip("."), error.fix) from None
        examples = [masked(example, task.settings.mask) for example in matched]
        if k == 0 and task.out_of_scope is None:
            no_vectors = np.empty((len(examples), 0), np.float32)
            return Retrieved(
                view, examples, [[] for _ in examples], read_at, no_vectors, [1.0] * len(examples)
            )
        embedder = await self.embedder(run, task)
        texts = [task.text_to_embed(example.input, example.options) for example in examples]
        vectors = await embed_inputs(run, embedder, texts)
        while True:
            view, found = await asyncio.to_thread(self._search, vectors, k)
            if view.task.settings.embedder not in (task.settings.embedder, embedder.spec):
                return await self.retrieve(run, examples, k)  # Another process has just switched embedder.
            if found is not None:
                nearest, familiarity = found
                if self._index.is_behind:
                    self._update_index_soon()
                partly_read = {i for i, text in enumerate(texts) if is_partly_read(embedder, text)}
                return Retrieved(view, examples, nearest, read_at, vectors, familiarity, partly_read)
            await self._fill_in_vectors(run, view.task)

    async def compare(self, vectors: Vectors) -> tuple[Yardstick, list[float]] | None:
        """The yardstick, and the similarity of each vector's nearest lesson. Nothing is embedded.

        Returns None if the index is damaged, or if these are another embedder's vectors.
        """

        def compare(connection: Connection) -> tuple[Yardstick, list[float]] | None:
            view = self._follow(connection)
            yardstick, scored = (
                self._yardstick_for(connection, view),
                self._index.scored(connection, vectors, 1),
            )
            return (yardstick, list(map(nearest_of, scored))) if yardstick and scored else None

        def in_turn() -> tuple[Yardstick, list[float]] | None:
            with self._index_lock, suppress(InputError):
                return self._context.store.database.ask(compare)
            return None

        return await asyncio.to_thread(in_turn)

    async def embed(self, run: Run, task: Task, due: Sequence[Lesson]) -> Vectors:
        return await embedding.embed_lessons(self._context, run, task, await self.embedder(run, task), due)

    async def embed_missing(self, run: Run, among: Sequence[int] | None = None) -> None:
        """Embed the lessons that have no vector: all of them, or those among these keys."""
        task = await self._context.store.task()
        missing = await self._context.store.read(lessons.unembedded_keys, among)
        if missing:
            await embedding.embed_keys(self._context, run, task, await self.embedder(run, task), missing)

    async def update_index(self) -> None:
        """Bring a large task's approximate index up to date. Answers are right without it, only slower."""
        database = self._context.store.database
        try:
            name = await asyncio.to_thread(self._context.store.stored_name)
            steps = ann.keep_up(database, kind_of_index(database), name)
            left = await asyncio.to_thread(next, steps, 0)
            if left >= _LESSONS_WORTH_A_NOTICE:
                log.info("Indexing %s lessons for search.", f"{left:,}")
            while left:
                left = await asyncio.to_thread(next, steps, 0)
        except (StoreError, ann.IndexDamaged) as error:
            cause, fix = (error.cause, error.fix) if isinstance(error, StoreError) else ("it is damaged", "")
            notify(f"The search index could not be brought up to date: {cause}", fix)

    async def finish(self) -> None:
        """Wait for an update of the index, or short-lived programs would never get one."""
        if self._index_update:
            await self._index_update

    def _current(self, connection: Connection, task: Task) -> TaskView:
        view = self._view
        if view is None or view.task is not task:
            self._view = view = TaskView.of(connection, task)
        return view

    def _search(self, vectors: Vectors, k: int) -> tuple[TaskView, _Found | None]:
        """Search the index. It gives no lessons while some have no vector, or if it must be asked again."""

        def search(connection: Connection) -> tuple[TaskView, _Found | None]:
            view = self._follow(connection)
            scored = None if self._index.unembedded else self._index.scored(connection, vectors, k)
            if scored is None or (yardstick := self._yardstick_for(connection, view)) is None:
                return view, None
            familiarity = [yardstick.familiarity(nearest_of(own)) for own in scored]
            return view, (self._index.nearest(connection, scored, k), familiarity)

        with self._index_lock:
            return self._context.store.database.ask(search)

    def _follow(self, connection: Connection) -> TaskView:
        view = self._current(connection, self._context.store.current(connection))
        self._index.follow(connection, view.task)
        self._indexed = view
        return view

    def _yardstick_for(self, connection: Connection, view: TaskView) -> Yardstick | None:
        if view.task.holds_advice:
            return Yardstick()
        seen, basis, yardstick = self._yardstick or (None, None, None)
        if seen is not view:
            current = basis_of_yardstick(connection, view.task)
            if current != basis:
                yardstick = Yardstick.of(connection, view.task, self._index)
            self._yardstick = (view, current, yardstick) if yardstick and not self._index.unembedded else None
        return yardstick

    async def _fill_in_vectors(self, run: Run, task: Task) -> None:
        """Embed the lessons that were imported, or stored while the embedder was down."""
        async with self._filling:
            missing = await asyncio.to_thread(self._unembedded)
            shown = len(missing) if len(missing) > embedding.BATCH_SIZE else 0
            with self._context.progress.track("Embedding", shown) as advance:
                for keys in tasks.in_batches(missing, embedding.BATCH_SIZE):
                    found = await self._context.store.lessons(keys)
                    if found:
                        vectors = await self.embed(run, task, list(found.values()))
                        await asyncio.to_thread(self._add, task, list(found), vectors)
                    advance(len(keys))

    def _unembedded(self) -> list[int]:
        with self._index_lock:
            return sorted(self._index.unembedded)

    def _add(self, task: Task, keys: list[int], vectors: Vectors) -> None:
        with self._index_lock:
            is_same_index = self._indexed and self._indexed.task.version.start == task.version.start
            rows = [row for row, key in enumerate(keys) if key in self._index.unembedded]
            if is_same_index and rows:
                self._index.add([keys[row] for row in rows], vectors[rows])

    def _update_index_soon(self) -> None:
        is_idle = self._index_update is None or self._index_update.done()
        if (
            is_idle
            and time.monotonic() >= self._next_index_update
            and self._context.store.database.is_writable
        ):
            self._next_index_update = time.monotonic() + _SECONDS_BETWEEN_INDEX_UPDATES
            self._index_update = asyncio.create_task(self._rebuild(list(self._index.damaged)))

    async def _rebuild(self, damaged: Collection[int]) -> None:
        for key in damaged:
            await self._context.store.whole.write(ann.drop, key)
        await self.update_index()
