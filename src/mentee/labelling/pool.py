"""The rows of a file that are not lessons yet, with their vectors. Nothing of them is stored."""

import logging
import random
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from sqlalchemy import Connection

from mentee.errors import InputError
from mentee.example import Example
from mentee.kinds import infer_kind, kind_of
from mentee.kinds.choice import Options
from mentee.learning.ingest import group_examples
from mentee.masking import masked
from mentee.memory import lessons, tasks
from mentee.memory.forgetting import tombstones
from mentee.memory.teaching import LabelSource, outcome_of
from mentee.messages import notify
from mentee.models.base import Vectors
from mentee.models.calls.run import Run
from mentee.models.errors import Rejected
from mentee.prediction.engine import Engine
from mentee.session import TaskContext
from mentee.task import Task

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
    task = await context.store.find() or await context.new_task(infer_kind(examples).name)
    kind_of(task)  # The agent's memory is refused.
    return task


async def waiting_rows(context: TaskContext, task: Task, examples: Iterable[Example]) -> list[Example]:
    """The first row of each input that the task could learn, unless it is a lesson or was forgotten."""
    has_options = isinstance(kind_of(task), Options)
    distinct: dict[str, Example] = {}
    for number, given in enumerate(examples, 1):
        example = task.match_fields(given)
        if not example.is_blank and bool(example.options) == has_options:
            numbered = replace(example, id=number) if example.id is None else example
            distinct.setdefault(masked(example, task.settings.mask).lesson_id, numbered)

    def settled(connection: Connection, task: Task) -> set[str]:
        ids = list(distinct)
        forgotten = tombstones.among(connection, task, ids)
        return {
            *lessons.by_ids(connection, task, ids),
            *forgotten,
            *tombstones.masked_since(connection, task, distinct.values()),
        }

    known = await context.store.read(settled) if task.key else set()
    return [example for id, example in distinct.items() if id not in known]


async def has_learned(context: TaskContext, examples: Sequence[Example]) -> bool:
    """Whether learning these would add no lesson and change none."""
    if not examples:
        return True
    task = await context.store.find()
    if task is None or any(example.label is None or example.is_blank for example in examples):
        return False
    try:
        _, groups = group_examples(task, list(examples))
        known = await context.store.read(lessons.by_ids, list(groups))
        outcomes = {outcome_of(task, groups[id][-1], known[id], False, LabelSource()) for id in known}
    except InputError:
        return False
    return "relabelled" not in outcomes and not await waiting_rows(context, task, examples)


def sample_of(rows: Sequence[Example], size: int, rng: random.Random) -> Sequence[Example]:
    if len(rows) <= size:
        return rows
    notify(f"Looking at a random sample of {size:,} of the {len(rows):,} rows.", level=logging.INFO)
    return [rows[i] for i in sorted(rng.sample(range(len(rows)), size))]


async def embed_pool(engine: Engine, run: Run, task: Task, rows: Sequence[Example]) -> Pool:
    """Embed the rows. One that the embedder refuses is left out."""
    context = engine.context
    examples = [masked(row, task.settings.mask) for row in rows]
    texts = [task.text_to_embed(example.input, example.options) for example in examples]
    if not texts:
        return Pool([], [], np.empty((0, 0), np.float32))
    embedder = await engine.retriever.embedder(run, task)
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
                notify(
                    f"The embedder refuses row {rows[done].id} ({error.cause}), so it is left out.", error.fix
                )
                step = 1
            done += step
            advance(step)
    return Pool([rows[i] for i in kept], [examples[i] for i in kept], np.concatenate(parts))


async def lesson_vectors(engine: Engine, run: Run, task: Task) -> Vectors | None:
    """Those of the task's lessons, or of a sample of very many. None if it has no lessons."""
    if not task.key:
        return None
    keys = await engine.store.read(lessons.sample_keys, _LESSONS_COMPARED)
    return await vectors_of(engine, run, task, keys) if keys else None


async def vectors_of(engine: Engine, run: Run, task: Task, keys: Sequence[int]) -> Vectors:
    """These lessons' vectors, which are made if need be. A lesson that has gone meanwhile is left out."""
    vectors = await engine.store.vectors(keys)
    for batch in tasks.in_batches([key for key in keys if key not in vectors]):
        found = await engine.store.lessons(batch)
        if found:
            vectors |= zip(found, await engine.retriever.embed(run, task, list(found.values())), strict=True)
    return np.stack([vectors[key] for key in keys if key in vectors])
