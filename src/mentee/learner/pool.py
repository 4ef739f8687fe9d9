"""The rows of a file that are not lessons yet, with their vectors. Nothing of them is stored."""

import logging
import random
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from sqlalchemy import Connection

from mentee.core.session import TaskContext
from mentee.example import Example
from mentee.kinds import KINDS, infer_kind
from mentee.learner.ingest import check_fits
from mentee.learner.strategies import Resources
from mentee.masking import masked
from mentee.memory import lessons, tasks, tombstones
from mentee.models.base import Vectors
from mentee.models.calls.run import Run
from mentee.models.errors import Rejected
from mentee.task import Task

log = logging.getLogger(__name__)

_LESSONS_COMPARED = 5000


@dataclass(frozen=True)
class Pool:
    given: Sequence[Example]
    """The rows as they came. One without an id has its number."""
    examples: Sequence[Example]
    """The same, with the task's field names and masks."""
    vectors: Vectors

    def __len__(self) -> int:
        return len(self.given)

    def take(self, rows: Sequence[int]) -> "Pool":
        return Pool([self.given[i] for i in rows], [self.examples[i] for i in rows], self.vectors[list(rows)])


async def task_or_new(context: TaskContext, examples: Sequence[Example]) -> Task:
    """The task, or the one that these rows would begin."""
    task = await context.find_task() or await context.new_task(infer_kind(examples).name)
    check_fits(task, [])
    return task


async def waiting_rows(context: TaskContext, task: Task, examples: Iterable[Example]) -> list[Example]:
    """The first row of each input that the task could learn, unless it is a lesson or was forgotten."""
    has_options = KINDS[task.kind].has_options
    distinct: dict[str, Example] = {}
    for number, given in enumerate(examples, 1):
        example = task.match_fields(given)
        if not example.is_blank and bool(example.options) == has_options:
            numbered = replace(example, id=number) if example.id is None else example
            distinct.setdefault(masked(example, task.settings.mask).lesson_id, numbered)

    def settled(connection: Connection) -> set[str]:
        ids = list(distinct)
        return {*lessons.by_ids(connection, task, ids), *tombstones.among(connection, task, ids)}

    known = await context.read(settled) if task.key else set()
    return [example for id, example in distinct.items() if id not in known]


def sample_of(rows: Sequence[Example], size: int, rng: random.Random) -> Sequence[Example]:
    if len(rows) <= size:
        return rows
    log.info("Looking at a random sample of %s of the %s rows.", f"{size:,}", f"{len(rows):,}")
    return [rows[i] for i in sorted(rng.sample(range(len(rows)), size))]


async def embed_pool(resources: Resources, run: Run, task: Task, rows: Sequence[Example]) -> Pool:
    """A row that the embedder refuses is left out."""
    context = resources.context
    examples = [masked(row, task.settings.mask) for row in rows]
    texts = [task.text_to_embed(example.input, example.options) for example in examples]
    if not texts:
        return Pool([], [], np.empty((0, 0), np.float32))
    embedder = await resources.retriever.embedder(run, task)
    await context.caller.start(embedder)
    kept: list[int] = []
    parts = []
    done = 0
    with context.progress.track("Embedding", len(texts)) as advance:
        while done < len(texts):
            try:
                parts.append(await run.embed_first(embedder, texts[done : done + embedder.batch_size]))
                kept += range(done, done + len(parts[-1]))
                step = len(parts[-1])
            except Rejected as error:
                if done == len(texts) - 1 and not kept:
                    raise
                log.warning("The embedder refuses row %s (%s), so it is left out.", rows[done].id, error)
                step = 1
            done += step
            advance(step)
    return Pool([rows[i] for i in kept], [examples[i] for i in kept], np.concatenate(parts))


async def lesson_vectors(resources: Resources, run: Run, task: Task) -> Vectors | None:
    """Those of the task's lessons, or of a sample of very many. None if it has no lessons."""
    if not task.key:
        return None
    keys = await resources.context.read(partial(lessons.sample_keys, task=task, limit=_LESSONS_COMPARED))
    return await vectors_of(resources, run, task, keys) if keys else None


async def vectors_of(resources: Resources, run: Run, task: Task, keys: Sequence[int]) -> Vectors:
    """A lesson that has no vector yet is embedded. One that has gone meanwhile is left out."""
    context = resources.context
    vectors = await context.read(partial(lessons.vectors, keys=keys))
    for batch in tasks.in_batches([key for key in keys if key not in vectors]):
        found = await context.read(partial(lessons.by_keys, keys=batch))
        if found:
            vectors |= zip(
                found, await resources.retriever.embed(run, task, list(found.values())), strict=True
            )
    return np.stack([vectors[key] for key in keys if key in vectors])
