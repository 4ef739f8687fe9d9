"""Finds groups among unlabelled rows or one label's lessons, and has the model name them."""

import asyncio
import itertools
import random
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from mentee.errors import InputError
from mentee.example import Example, LabelValue, as_text, label_key
from mentee.kinds.base import ANOTHER_TASK
from mentee.labelling.clustering import centred, clusters, keywords, representatives, tight_clusters
from mentee.labelling.discovery import Discovery, Group
from mentee.labelling.pool import (
    Pool,
    embed_pool,
    lesson_vectors,
    sample_of,
    task_or_new,
    vectors_of,
    waiting_rows,
)
from mentee.learning.options import LearnConfig
from mentee.memory.derived.answering_journal import AnsweringJournal
from mentee.memory.labels import require_label
from mentee.memory.records import Lesson
from mentee.models.base import Model, Vectors
from mentee.models.calls.journal import Sources
from mentee.models.calls.run import Run
from mentee.models.errors import CallError, Rejected
from mentee.models.replies import Unusable, json_objects, sentence
from mentee.models.request import Field, Request, estimate_tokens
from mentee.models.templates import Templates, as_line, ask_and_read, clipped
from mentee.prediction.call_usage import embedding_usage
from mentee.prediction.engine import Engine
from mentee.retrieval.familiarity import Yardstick
from mentee.session import TaskContext
from mentee.task import Task
from mentee.usage import Usage
from mentee.util.arguments import whole_number
from mentee.util.text import counted, excerpt

_TOKENS_FOR_A_ROW = 80
_LONGEST_NAME, _LONGEST_DESCRIPTION = 60, 280
_FIELDS = (
    Field("name", lead='Topic: "', closing='"', tokens=10),
    Field("description", lead="\nDescription: ", openings=("Texts about",), tokens=36),
)

DEFAULT_ROWS = 5000

_MAX_GROUPS = 200
_COUNTS_TRIED = (2, 3, 4, 5, 6, 7, 8, 10, 12, 14, 16, 18, 21, 24, 27, 30)
_PARTS_TRIED = (2, 3, 4, 5)
_FEWEST_ROWS = 4
_TYPICAL_ROWS, _ROWS_TO_CHOOSE_FROM = 8, 1000
# Half of the rows of a group that the labels cover should be as near to a lesson as lessons are to each
# other. A group fits no label if its middle row is further off than all but this share of the lessons.
_LONELIEST_LESSONS = 0.1
# In a coarse cluster, a new topic would hide among the rows of known ones.
_ROWS_IN_A_FINE_CLUSTER = 30
_SMALLEST_TOPIC, _SHARE_IN_A_TOPIC, _MAX_TOPICS = 5, 0.02, 10
_NO_MEMORY = "none"


class Namer:
    def __init__(self, templates: Templates, task: Task, model: Model) -> None:
        self._templates, self._task, self._model = templates, task, model

    async def named(self, run: Run, group: Group, sources: Sources) -> Group:
        """Raises a `CallError` if there is no usable reply."""
        parsed = await ask_and_read(run, self._model, self._templates, self._request(group), sources, _read)
        if parsed.value is None:
            raise Rejected(f"the model's reply was of no use: {parsed.problem}")
        name, description = parsed.value
        return replace(group, name=name, description=description or None)

    def usage(self, group: Group) -> Usage:
        """About what naming the group would spend."""
        request, model = self._request(group), self._model
        usage = Usage(1, request.prompt_tokens, request.reply_tokens + model.thinking_tokens)
        return replace(usage, cost=model.price.of(usage) if model.price else None)

    def _request(self, group: Group) -> Request:
        task = self._task
        texts = (as_text(input, task.settings.prompted_fields) for input in group.typical)
        text = self._templates.render(
            "group",
            instruction=task.instruction and as_line(task.instruction),
            inputs=[as_line(clipped(text, _TOKENS_FOR_A_ROW)) for text in texts],
            keywords=group.keywords,
            json=self._model.writes_json,
        )
        return Request(({"role": "user", "content": text},), _FIELDS)


def _read(reply: str) -> tuple[str, str]:
    for found in json_objects(reply):
        name = sentence(found.get("name"), _LONGEST_NAME).strip(' ."')
        if name:
            return name, sentence(found.get("description"), _LONGEST_DESCRIPTION)
    raise Unusable("it holds no name")


@dataclass(frozen=True)
class DiscoveryConfig:
    groups: int | None
    rows: int
    seed: int
    description: LearnConfig
    """What the user says of the task. It is not stored."""

    @classmethod
    def of(
        cls, groups: int | None, limit: int, seed: int, instruction: str | None, mask: Sequence[str]
    ) -> "DiscoveryConfig":
        """From the arguments of `Learner.discover`."""
        rows = whole_number("limit", limit, _FEWEST_ROWS)
        return cls(
            _checked_count(groups), rows, int(seed), LearnConfig.of(instruction=instruction, mask=mask)
        )

    def counts(self, rows: int) -> list[int]:
        return _counts(self.groups, _COUNTS_TRIED, rows)


async def discover(engine: Engine, examples: Sequence[Example], config: DiscoveryConfig) -> Discovery:
    context = engine.context
    if context.caller.batches.submits:
        raise InputError("discover needs its answers now.", "Use a learner without batch=True.")
    sources = Sources()
    task, rows = await _task_and_rows(context, examples, config)
    model = await context.model(task)  # One that cannot be used is refused before the long work.
    memory_id = context.store.database.id if await context.store.whole.exists() else _NO_MEMORY
    journal = AnsweringJournal.of_task(memory_id, task.name, outlives_run=False)
    run, is_finished = Run(context.caller, journal), False
    errors: list[CallError] = []
    try:
        pool = await embed_pool(engine, run, task, rows)
        taught = await lesson_vectors(engine, run, task)
        counts = config.counts(len(pool))
        if taught is not None:
            fine = [count for count in counts if count * _ROWS_IN_A_FINE_CLUSTER >= len(pool)]
            counts = fine or counts[-1:]
        found = await asyncio.to_thread(clusters, pool.vectors, counts, config.seed)
        new = found if taught is None else _far_from_lessons(found, pool.vectors, taught)
        groups = await asyncio.to_thread(_described, task, pool, new)
        namer = Namer(context.templates, task, model)

        async def name(position: int) -> None:
            try:
                groups[position] = await namer.named(run, groups[position], sources)
            except CallError as error:
                errors.append(error)

        await context.progress.each("Naming", range(len(groups)), name, lambda: run.caller.concurrency(model))
        is_finished = not errors
    finally:
        journal.close(is_finished)
    return Discovery(
        groups=_with_distinct_names(task, groups),
        rows=len(pool),
        fitting=len(pool) - sum(map(len, new)),
        errors=tuple(dict.fromkeys(error.message for error in errors)),
        can_retry=any(error.can_retry for error in errors),
        instruction=config.description.guide.instruction,
    )


async def estimate(context: TaskContext, examples: Sequence[Example], config: DiscoveryConfig) -> Usage:
    """It counts the most groups that there can be, since nothing is embedded to find out."""
    task, rows = await _task_and_rows(context, examples, config)
    tokens = sum(estimate_tokens(task.text_to_embed(row.input, None)) for row in rows)
    usage = embedding_usage(await context.embedder(task), len(rows), tokens)
    namer, count = Namer(context.templates, task, await context.model(task)), max(config.counts(len(rows)))
    for start in range(count):
        typical = tuple(row.input for row in rows[start::count][:_TYPICAL_ROWS])
        usage += namer.usage(Group("", None, 0, (), typical, ()))
    return usage


def new_topics(
    task: Task,
    examples: Sequence[Example],
    vectors: Vectors,
    yardstick: Yardstick,
    nearest: Sequence[float],
    taught: Sequence[Lesson],
) -> list[Group]:
    """The groups among doubtful served inputs that no lessons are close to, named by their keywords.

    Many such inputs are like no other, and `clusters` would make groups of those too. A group must be as
    tight as the lessons are, or else so far from them that every row of it is unfamiliar.
    """
    fewest, similarity = max(_SMALLEST_TOPIC, _SHARE_IN_A_TOPIC * len(examples)), np.array(nearest)

    def groups(rows: np.ndarray, tightness: float) -> list[list[int]]:
        found = tight_clusters(vectors[rows], tightness) if len(rows) >= fewest else []
        return [
            rows[members].tolist()
            for members in found
            if len(members) >= fewest and np.median(similarity[rows[members]]) < yardstick.close
        ]

    tight = groups(np.arange(len(examples)), max(yardstick.usual, yardstick.by_chance))
    strays = np.setdiff1d(np.flatnonzero(similarity < yardstick.usual), list(itertools.chain(*tight)))
    loose = groups(strays, (yardstick.usual + yardstick.by_chance) / 2)
    largest = sorted([*tight, *loose], key=len, reverse=True)[:_MAX_TOPICS]
    return _described(task, Pool(examples, examples, vectors), largest, taught)


async def split_label(engine: Engine, value: LabelValue, parts: int | None, seed: int) -> Discovery:
    context, task = engine.context, await engine.store.task()
    _refuse_unless_classes(task)
    label, parts = require_label(task, value), _checked_count(parts)
    its_own = await asyncio.to_thread(engine.memory.lessons, label=label.value)
    if len(its_own) < _FEWEST_ROWS:
        raise InputError(
            f"'{label.name}' has {counted(len(its_own), 'lesson')}, which is too few to split.",
            f"It takes {_FEWEST_ROWS} or more.",
        )
    vectors = await vectors_of(engine, Run(context.caller), task, [lesson.key for lesson in its_own])
    examples = [Example(lesson.input, id=lesson.id) for lesson in its_own]
    found = await asyncio.to_thread(clusters, vectors, _counts(parts, _PARTS_TRIED, len(vectors)), seed)
    groups = await asyncio.to_thread(_described, task, Pool(examples, examples, vectors), found)
    renamed = [replace(group, name=f"{excerpt(label.name, 100)}: {group.name}") for group in groups]
    return Discovery(_with_distinct_names(task, renamed), len(its_own))


async def _task_and_rows(
    context: TaskContext, examples: Sequence[Example], config: DiscoveryConfig
) -> tuple[Task, Sequence[Example]]:
    task = await task_or_new(context, examples)
    _refuse_unless_classes(task)
    task = config.description.guide_for(task).applied_to(task)
    rows = await waiting_rows(context, task, examples)
    if len(rows) < _FEWEST_ROWS:
        raise InputError(
            f"There are too few rows to group: {len(rows)} that differ and are not lessons already.",
            f"Give {_FEWEST_ROWS} or more.",
        )
    return task, sample_of(rows, config.rows, random.Random(config.seed))


def _refuse_unless_classes(task: Task) -> None:
    if task.kind not in ("labels", "tags"):
        raise InputError(
            f"Groups of rows can become labels or tags, but task '{task.name}' is one of {task.kind}.",
            ANOTHER_TASK,
        )


def _checked_count(groups: int | None) -> int | None:
    return None if groups is None else whole_number("groups", groups, 2, _MAX_GROUPS)


def _counts(wanted: int | None, tried: Sequence[int], rows: int) -> list[int]:
    if wanted:
        return [min(wanted, rows)]
    return [count for count in tried if count == 2 or count * _FEWEST_ROWS <= rows]


def _far_from_lessons(groups: list[list[int]], vectors: Vectors, taught: Vectors) -> list[list[int]]:
    if len(taught) < 2:
        return groups
    rows, known = centred(vectors), centred(taught, vectors)
    among_lessons = known @ known.T
    np.fill_diagonal(among_lessons, -1)
    usual = np.quantile(among_lessons.max(axis=1), _LONELIEST_LESSONS)
    nearest = (rows @ known.T).max(axis=1)
    return [members for members in groups if np.median(nearest[members]) < usual]


def _described(
    task: Task, pool: Pool, found: Sequence[Sequence[int]], others: Sequence[Lesson] = ()
) -> list[Group]:
    """Each group with its keywords, which also name it until the model does.

    They set it apart from the rest of the pool, and from the `others`.
    """
    rows: list[Example | Lesson] = [*pool.examples, *others]
    # Keywords go into the prompt, so they come only from the fields that a model may read.
    texts = [as_text(row.input, task.settings.prompted_fields) for row in rows]
    vectors = centred(pool.vectors)
    groups = []
    for members, words in zip(found, keywords(texts, found), strict=True):
        candidates = list(members[:: 1 + len(members) // _ROWS_TO_CHOOSE_FROM])
        typical = [candidates[i] for i in representatives(vectors[candidates], _TYPICAL_ROWS)]
        groups.append(
            Group(
                name=" ".join(words[:2]) or "group",
                description=None,
                size=len(members),
                keywords=words,
                typical=tuple(pool.examples[row].input for row in typical),
                ids=tuple(pool.given[row].id for row in members),
            )
        )
    return groups


def _with_distinct_names(task: Task, groups: Sequence[Group]) -> list[Group]:
    """A name that is taken would join two groups, or describe a label of the task anew."""
    taken: set[str] = set()
    distinct = []
    for group in groups:
        names = itertools.chain([group.name], (f"{group.name} {number}" for number in itertools.count(2)))
        name = next(name for name in names if label_key(name) not in taken and not task.label_for(name))
        taken.add(label_key(name))
        distinct.append(replace(group, name=name))
    return distinct
