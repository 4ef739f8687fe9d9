"""Finds the lessons nearest to some inputs, and keeps the vectors and the index for that up to date."""

import asyncio
import logging
import threading
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar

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
from mentee.messages import Message, notify
from mentee.models.base import Embedder, Vectors
from mentee.models.calls.run import Run
from mentee.models.embedders.catalogue import FOREIGN_STRAIN
from mentee.models.errors import Rejected
from mentee.retrieval import embedding
from mentee.retrieval.embedding import UNREADABLE, notices_on
from mentee.retrieval.familiarity import Yardstick, basis_of_yardstick, nearest_of, sample_of
from mentee.retrieval.lead import Lead
from mentee.session import TaskContext
from mentee.task import Task

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_INDEX_UPDATES = 30
_LESSONS_WORTH_A_NOTICE = 50_000

_Measure = TypeVar("_Measure")
_Found = tuple[list[list[Lesson]], Vectors, list[float]]
"""Each input's nearest lessons, its vector and its familiarity."""


@dataclass(frozen=True, eq=False)
class TaskView:
    """One revision of a task, with its guidance."""

    task: Task
    rules: tuple[str, ...]
    """Those that the published strategies read: the pinned ones, and the summary of the critiques."""
    pinned_rules: tuple[str, ...]
    helpful_rules: tuple[str, ...]
    """The distilled ones that fixed more lessons than they broke."""
    has_lessons: bool

    @classmethod
    def of(cls, connection: Connection, task: Task) -> "TaskView":
        rules, contrasts = versions.latest(connection, task).rules, rule_tree.contrast_keys(connection, task)
        records = evidence.of_rules(connection, task, [rule.text for rule in rules if not rule.pinned])
        return cls(
            task,
            rules=tuple(rule.text for rule in rules if rule.pinned or rule.chunk not in contrasts),
            pinned_rules=tuple(rule.text for rule in rules if rule.pinned),
            helpful_rules=tuple(text for text, record in records.items() if record.helps()),
            has_lessons=any(lessons.where(connection, task, limit=1)),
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
    notices: Sequence[tuple[Message, ...]]
    """For each input, what the embedder could not read of it."""


class Retriever:
    def __init__(self, context: TaskContext) -> None:
        self._context = context
        self._view: TaskView | None = None
        self._checked: tuple[Embedder, int, str] | None = None
        self._index = LessonIndex(context.store.database)
        self._indexed: TaskView | None = None
        self._measures: dict[type, tuple[TaskView, object, Any]] = {}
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

    async def reader(self, task: Task, for_prompt: bool) -> Embedder:
        """What embeds inputs. To find a prompt's lessons, only the lead keeps up with a hosted model."""
        embedder = await self._context.embedder(task)
        if for_prompt and embedder.lead and task.out_of_scope is None:
            return embedder if (await self._context.model(task)).is_serial else embedder.lead
        return embedder

    async def retrieve(
        self, run: Run, examples: Sequence[Example], k: int, for_prompt: bool = False
    ) -> Retrieved:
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
        if k == 0:
            size = len(examples)
            no_vectors = np.empty((size, 0), np.float32)
            return Retrieved(
                view, examples, [[] for _ in examples], read_at, no_vectors, [1] * size, [()] * size
            )
        embedder, reader = await self.embedder(run, task), await self.reader(task, for_prompt)
        texts = [task.text_to_embed(example.input, example.options) for example in examples]
        vectors = await run.embed(reader, texts)
        strain = await asyncio.to_thread(embedder.strain, texts) if reader is embedder else None
        while True:
            view, found = await asyncio.to_thread(self._search, embedder, vectors, strain, k)
            if view.task.settings.embedder not in (task.settings.embedder, embedder.spec):
                # Another process has just switched embedder.
                return await self.retrieve(run, examples, k, for_prompt)
            if found is not None:
                nearest, vectors, familiarity = found
                if self._index.is_behind:
                    self._update_index_soon()
                notices = [notices_on(reader, text) for text in texts]
                familiarity = [0 if UNREADABLE in own else familiarity[i] for i, own in enumerate(notices)]
                return Retrieved(view, examples, nearest, read_at, vectors, familiarity, notices)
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

    def _search(
        self, embedder: Embedder, vectors: Vectors, strain: Sequence[float] | None, k: int
    ) -> tuple[TaskView, _Found | None]:
        """Search the index. It gives no lessons while some have no vector, or if it must be asked again.

        Without `strain`, the vectors are those of the embedder's lead.
        """

        def search(connection: Connection) -> tuple[TaskView, _Found | None]:
            view = self._follow(connection)
            if self._index.unembedded or not (yardstick := self._yardstick_for(connection, view)):
                return view, None
            queries, whole, yardsticks = vectors, vectors, [yardstick] * len(vectors)
            may_lead = strain is None or max(strain) > FOREIGN_STRAIN
            if may_lead and (lead := self._lead_for(connection, view, embedder)):
                queries, whole = lead.queries(vectors), lead.completed(vectors)
                yardsticks = [lead.yardstick] * len(vectors)
                for row, own in enumerate(strain or ()):
                    if own <= lead.usual_strain:
                        queries[row], whole[row], yardsticks[row] = vectors[row], vectors[row], yardstick
            if (scored := self._index.scored(connection, queries, k)) is None:
                return view, None
            familiarity = [yardsticks[row].familiarity(nearest_of(own)) for row, own in enumerate(scored)]
            return view, (self._index.nearest(connection, scored, k), whole, familiarity)

        with self._index_lock:
            return self._context.store.database.ask(search)

    def _follow(self, connection: Connection) -> TaskView:
        view = self._current(connection, self._context.store.current(connection))
        self._index.follow(connection, view.task)
        self._indexed = view
        return view

    def _yardstick_for(self, connection: Connection, view: TaskView) -> Yardstick | None:
        def measure() -> Yardstick | None:
            _, vectors = sample_of(connection, view.task)
            return Yardstick.of(connection, self._index, vectors, vectors)

        return Yardstick() if view.task.holds_advice else self._kept(connection, view, Yardstick, measure)

    def _lead_for(self, connection: Connection, view: TaskView, embedder: Embedder) -> Lead | None:
        return self._kept(
            connection, view, Lead, lambda: Lead.of(connection, view.task, self._index, embedder)
        )

    def _kept(
        self, connection: Connection, view: TaskView, kind: type, measure: Callable[[], _Measure | None]
    ) -> _Measure | None:
        """What was measured on a sample of the lessons, for as long as that stands."""
        seen, basis, measured = self._measures.pop(kind, (None, None, None))
        current = basis if seen is view else basis_of_yardstick(connection, view.task)
        found: _Measure | None = measured if current == basis else measure()
        if found and not self._index.unembedded:
            self._measures[kind] = view, current, found
        return found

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
