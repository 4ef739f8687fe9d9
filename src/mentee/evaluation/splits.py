"""Divides test rows into parts, and makes for each a copy of the task that has never seen its rows."""

import math
import random
from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import cached_property

from sqlalchemy import Connection

from mentee.classifier.held_out import HeldOut, near_copies
from mentee.errors import InputError, ModelError
from mentee.evaluation.options import EvalConfig
from mentee.example import Example
from mentee.learning import steps as steps
from mentee.learning.report import LearningReport
from mentee.memory import lessons, sampling
from mentee.memory.derived import fits
from mentee.memory.derived.scratch import scratch_memory
from mentee.memory.guidance import evidence, rewrites, versions
from mentee.memory.guidance.rewrites import Texts
from mentee.memory.records import Lesson
from mentee.memory.transfer.copying import copy_task
from mentee.messages import Fix, notify
from mentee.models.calls.run import Run
from mentee.prediction.engine import Engine
from mentee.prediction.student import MAKE_ONE
from mentee.task import Task

DEFAULT_FOLDS = 5

_MAX_LESSONS_COMPARED = 30_000


@dataclass(frozen=True)
class Part:
    rows: Sequence[int]
    """The positions of some test rows."""
    absent: Collection[str] = ()
    """The ids of the lessons that they are answered without."""


@dataclass(frozen=True)
class Taught:
    """A task's lessons, as they can be held out."""

    task: Task
    lessons: Sequence[Lesson]
    held_out: HeldOut

    @classmethod
    def read(cls, connection: Connection, task: Task) -> "Taught":
        found = list(lessons.where(connection, task))
        return cls(task, found, HeldOut.of(task, found, sampling.picked_keys(connection, found)))

    @property
    def tested(self) -> list[Lesson]:
        """Those that stand for new rows."""
        return [self.lessons[position] for position in self.held_out.tested]

    def with_copies(self, ids: Collection[str]) -> set[str]:
        """These ids, and those of the lessons' near-copies."""
        groups = {self._group_of.get(id) for id in ids}
        return {*ids, *(id for id, group in self._group_of.items() if group in groups)}

    def split(self, folds: Sequence[Sequence[Lesson]]) -> tuple[list[Example], list[Part]]:
        """The lessons of these folds as test rows, and a part for each fold."""
        examples: list[Example] = []
        parts = []
        for fold in folds:
            rows = range(len(examples), len(examples) + len(fold))
            parts.append(Part(rows, self.with_copies({row.id for row in fold})))
            examples += [
                Example(row.input, row.label, row.options, row.user_id or row.id, metadata=row.metadata)
                for row in fold
            ]
        return examples, parts

    @cached_property
    def _group_of(self) -> dict[str, int]:
        return dict(zip((lesson.id for lesson in self.lessons), self.held_out.groups.tolist(), strict=True))


def stratum(lesson: Lesson) -> str:
    """What a split spreads evenly."""
    return "" if lesson.options else repr(lesson.label)


def in_folds(rows: Sequence[Lesson], folds: int, seed: int) -> list[list[Lesson]]:
    ordered = sorted(random.Random(seed).sample(rows, len(rows)), key=stratum)
    return [ordered[start::folds] for start in range(folds)]


def parts_for(connection: Connection, task: Task, rows: Sequence[Example]) -> tuple[list[Part], int]:
    """Parts in which no row meets itself or a near-copy as a lesson, and the number of distinct rows."""
    ids = [row.lesson_id for row in rows]
    sample = lessons.by_keys(connection, lessons.sample_keys(connection, task, _MAX_LESSONS_COMPARED))
    taught = {lesson.id: lesson for lesson in sample.values()} | lessons.by_ids(connection, task, ids)
    every: dict[str, Example | Lesson] = {**dict(zip(ids, rows, strict=True)), **taught}
    texts = [task.text_to_embed(row.input, row.options) for row in every.values()]
    group_of = dict(zip(every, near_copies(texts).tolist(), strict=True))
    asked = {group_of[id] for id in ids}
    seen = [lesson for lesson in taught.values() if group_of[lesson.id] in asked]
    distinct = list({group_of[lesson.id]: lesson for lesson in seen}.values())
    # No copy lacks much more than a fold's share of the lessons.
    count = min(math.ceil(DEFAULT_FOLDS * len(seen) / max(len(taught), 1)), len(distinct))
    folds = enumerate(in_folds(distinct, count, seed=0))
    fold_of = {group_of[lesson.id]: number for number, fold in folds for lesson in fold}
    parts = [
        Part(
            [position for position, id in enumerate(ids) if fold_of.get(group_of[id]) == number],
            {lesson.id for lesson in seen if fold_of[group_of[lesson.id]] == number},
        )
        for number in (None, *range(count))
    ]
    return [part for part in parts if part.rows], len(asked)


@asynccontextmanager
async def without(
    engine: Engine, absent: Collection[str], config: EvalConfig, texts: Texts | None = None
) -> AsyncIterator[Engine]:
    """The task as it would be had it never had these lessons, and with other `texts` if those are given."""
    if not (absent or texts):
        yield engine
        return
    if absent and any(compared.strategy.needs.student for compared in config.strategies):
        raise InputError(
            "Some test rows are lessons or near-copies of them, which a student cannot unlearn.",
            Fix("Test it on other rows, or give labelled ones to {}, which reports its accuracy.", MAKE_ONE),
        )
    with scratch_memory(engine.store.database, engine.context.name) as database:

        def copy(connection: Connection, task: Task) -> bool:
            with database.write() as target:
                copied = copy_task(connection, task, target, without=absent)
                if texts:
                    rewrites.save(target, rewrites.with_texts(copied, texts))
            return any(map(evidence.is_about_a_rule, fits.trials_of(connection, task)))

        has_tested_rules = await engine.store.read(copy)
        reduced = Engine(engine.context.in_database(database))
        await _train_again(
            reduced, config, has_tested_rules, bool(await engine.store.read(versions.probed_rules))
        )
        yield reduced


async def _train_again(engine: Engine, config: EvalConfig, has_tested_rules: bool, is_guided: bool) -> None:
    """Draw again what came from several lessons, with calls that the next evaluation reuses."""
    store, needs = engine.store, [compared.strategy.needs for compared in config.strategies]
    wanted = [steps.distil()] if any(need.guidance for need in needs) else []
    if is_guided and any(need.trials or need.probe for need in needs):
        wanted = [steps.distil(), steps.probe_with_the_rules()]
    trials, critiques = await store.read(fits.trials_of), await store.read(lessons.count_critiqued)
    if (trials or critiques) and any(need.trials for need in needs):
        wanted += (
            [steps.try_the_rules(), steps.try_the_model()]
            if has_tested_rules
            else [steps.try_the_model(is_asked_for=bool(trials))]
        )
    report, journal = LearningReport(), store.answering_journal(outlives_run=True, reuse=not config.fresh)
    try:
        await steps.train(engine, wanted, report, Run(engine.context.caller, journal))
    finally:
        journal.close(finished=True)
    for failure, error in report.first_errors.items():
        if not failure.is_about_input:
            raise ModelError(
                f"Learning without the held-out lessons stopped: {error.cause.rstrip('.')}.",
                error.fix or "Run again to go on.",
            )
    for problem in report.undone:
        notify(f"{problem.cause.rstrip('.')}.", problem.fix)
