"""Gives lessons their vectors, and makes sure that all of a task's vectors come from one embedder."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from sqlalchemy import Connection

from mentee.errors import InputError
from mentee.learner.workbench import Workbench
from mentee.memory import lessons, tasks
from mentee.memory.records import Lesson, Task
from mentee.models.base import Embedder, Vectors
from mentee.models.calls.run import Run
from mentee.models.faults import Rejected
from mentee.models.specs import EmbedderSpec

log = logging.getLogger(__name__)

_SAME_VECTOR = 0.98


class Embedding:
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
        (fresh,) = await _vectors_of(run, embedder, task, [lesson])
        return fresh.shape == stored.shape and (not stored.any() or float(fresh @ stored) > _SAME_VECTOR)

    async def embed(self, run: Run, task: Task, some: Sequence[Lesson]) -> Vectors:
        """The vectors are stored too, unless the memory is read-only."""
        embedder = await self.embedder(run, task)
        vectors = await _vectors_of(run, embedder, task, some)

        def save(connection: Connection) -> None:
            now = tasks.find(connection, task.name)
            if now and now.settings.embedder == task.settings.embedder:
                if now.settings.embedder != embedder.spec:  # The task had no vectors yet.
                    tasks.change(connection, now, settings=replace(now.settings, embedder=embedder.spec))
                lessons.save_vectors(connection, [one.key for one in some], vectors)

        if self._bench.database.is_writable:
            await self._bench.writer.write(save)
        return vectors

    async def embed_missing(self, run: Run) -> None:
        bench = self._bench

        def next_batch(after: int, connection: Connection) -> tuple[Task, list[Lesson]]:
            task = tasks.require(connection, bench.task_name)
            return task, list(
                lessons.where(connection, task, lessons.LACKS_VECTOR, lessons.comes_after(after), limit=256)
            )

        task, batch = await bench.read(partial(next_batch, 0))
        if not batch:
            return
        await bench.caller.start(await self.embedder(run, task))
        total = await bench.read(lambda connection: lessons.count(connection, task, lessons.LACKS_VECTOR))
        with bench.progress.track("Embedding", total) as advance:
            while batch:
                await self.embed(run, task, batch)
                advance(len(batch))
                task, batch = await bench.read(partial(next_batch, batch[-1].key))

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


async def _vectors_of(run: Run, embedder: Embedder, task: Task, some: Sequence[Lesson]) -> Vectors:
    """A text that the embedder refuses gets a stand-in's vector, so that it does not block the whole task."""
    try:
        return await run.embed(embedder, [task.text_to_embed(one.input, one.options) for one in some])
    except Rejected as fault:
        if half := len(some) // 2:
            return np.concatenate(
                [await _vectors_of(run, embedder, task, part) for part in (some[:half], some[half:])]
            )
        vectors = await run.embed(embedder, ["(no text)"])
        log.warning(
            "The embedder refuses lesson %s (%s), so it will not be found by meaning.", some[0].id, fault
        )
        return vectors
