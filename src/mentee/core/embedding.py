"""Gives lessons their vectors, and makes sure that all of a task's vectors come from one embedder."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from sqlalchemy import Connection

from mentee.core.indexing import keep_index_up
from mentee.core.session import Workbench
from mentee.errors import InputError, ModelError
from mentee.memory import lessons, tasks
from mentee.memory.records import Lesson, Task
from mentee.models.base import Embedder, Vectors
from mentee.models.calls.run import Run
from mentee.models.errors import Rejected
from mentee.models.registry import EmbedderSpec
from mentee.util.concurrency import for_each

log = logging.getLogger(__name__)

_SAME_VECTOR = 0.98


class LessonEmbedder:
    def __init__(self, bench: Workbench) -> None:
        self._bench = bench
        self._verified: tuple[Embedder, int, str] | None = None

    async def embedder(self, run: Run, task: Task) -> Embedder:
        embedder = await self._bench.embedder(task)
        if self._verified != (basis := (embedder, task.key, task.settings.embedder)):
            sample = await self._bench.read(lambda c: lessons.first_embedded(c, task)) if task.key else None
            if sample and not await self._made(run, embedder, task, *sample):
                changed = " as it was then" if embedder.spec == task.settings.embedder else ""
                raise InputError(
                    f"Task '{task.name}' was embedded with {task.settings.embedder}{changed}, and "
                    f"{embedder.spec} "
                    "gives other vectors. Use the first, or switch with: mentee memory reembed "
                    f"--embedder {embedder.spec}"
                )
            self._verified = basis
        return embedder

    async def _made(self, run: Run, embedder: Embedder, task: Task, lesson: Lesson, stored: Vectors) -> bool:
        if embedder.spec != task.settings.embedder:
            return False
        if embedder.spec == "local" or (":" in embedder.spec and not embedder.spec.startswith("function:")):
            return True
        # A function, or a name from mentee.toml, may have come to mean something else.
        (fresh,) = await _first_vectors(run, embedder, task, [lesson])
        return fresh.shape == stored.shape and (not stored.any() or float(fresh @ stored) > _SAME_VECTOR)

    async def embed(self, run: Run, task: Task, some: Sequence[Lesson]) -> Vectors:
        """Each call's vectors are stored as they arrive, unless the memory is read-only."""
        embedder = await self.embedder(run, task)
        parts = []
        while some:
            parts.append(vectors := await _first_vectors(run, embedder, task, some))
            if self._bench.database.is_writable:
                await self._bench.writer.write(partial(_save, task, embedder, some[: len(vectors)], vectors))
            some = some[len(vectors) :]
        return np.concatenate(parts)

    async def embed_missing(self, run: Run, among: Sequence[int] | None = None) -> None:
        bench = self._bench
        task = await bench.read(lambda connection: tasks.require(connection, bench.task_name))
        is_due = lessons.LACKS_VECTOR if among is None else lessons.LACKS_VECTOR & lessons.is_among(among)
        if not (missing := await bench.read(lambda connection: lessons.keys_where(connection, task, is_due))):
            return
        embedder = await self.embedder(run, task)
        await bench.caller.start(embedder)
        with bench.progress.track("Embedding", len(missing)) as advance:

            async def embed_batch(keys: Sequence[int]) -> None:
                if found := await bench.read(lambda connection: lessons.by_keys(connection, keys)):
                    await self.embed(run, task, list(found.values()))
                advance(len(keys))

            await for_each(
                tasks.in_batches(missing, 256), embed_batch, lambda: bench.caller.concurrency(embedder)
            )

    async def switch(self, run: Run, spec: EmbedderSpec | None) -> None:
        """Embed every lesson again. An interrupted switch is finished by whatever next needs the vectors."""
        bench = self._bench
        task = await bench.read(lambda connection: tasks.require(connection, bench.task_name))
        embedder = await bench.embedder(task, spec)
        await run.embed(embedder, ["The old vectors go only once the new embedder works."])

        def reset(connection: Connection) -> None:
            now = tasks.require(connection, task.name)
            lessons.clear_vectors(connection, now)
            settings = replace(now.settings, embedder=embedder.spec)
            tasks.change(connection, now, settings=settings, index_epoch=now.index_epoch + 1)

        missing = await bench.read(lambda connection: lessons.count(connection, task, lessons.LACKS_VECTOR))
        if not (missing and embedder.spec == task.settings.embedder and embedder.is_remote):
            await bench.writer.write(reset)  # Otherwise this goes on with a switch that was partly paid for.
        bench.chosen.embedder = bench.chosen.embedder if spec is None else spec
        await self.embed_missing(run)
        await keep_index_up(bench)


def _save(
    task: Task, embedder: Embedder, some: Sequence[Lesson], vectors: Vectors, connection: Connection
) -> None:
    now = tasks.find(connection, task.name)
    if now is None or now.settings.embedder not in (task.settings.embedder, embedder.spec):
        return
    if (sample := lessons.first_embedded(connection, now)) and len(sample[1]) != vectors.shape[1]:
        raise ModelError(
            f"{embedder.spec} now gives {vectors.shape[1]} numbers for a text, and the lessons have "
            f"{len(sample[1])}. "
            "Check its endpoint, or embed them all again with: mentee memory reembed"
        )
    if now.settings.embedder != embedder.spec:  # The task had no vectors yet.
        tasks.change(connection, now, settings=replace(now.settings, embedder=embedder.spec))
    lessons.save_vectors(connection, [one.key for one in some], vectors)


async def _first_vectors(run: Run, embedder: Embedder, task: Task, some: Sequence[Lesson]) -> Vectors:
    """A text that the embedder refuses gets a stand-in's vector, so that it does not block the whole task."""
    try:
        return await run.embed_first(embedder, [task.text_to_embed(one.input, one.options) for one in some])
    except Rejected as fault:
        vectors = await run.embed(embedder, ["(no text)"])
        log.warning(
            "The embedder refuses lesson %s (%s), so it will not be found by meaning.", some[0].id, fault
        )
        return vectors
