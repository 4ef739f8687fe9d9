"""Measures a task on its own lessons: each part is answered from a copy of the memory that never had it."""

import logging
import random
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Integral, Real

from sqlalchemy import Connection

from mentee.errors import InputError, ModelError
from mentee.evaluation.curve import curve_points, smaller_sizes
from mentee.evaluation.metrics import Outcome
from mentee.evaluation.options import EvalConfig
from mentee.evaluation.results import Evaluation
from mentee.evaluation.run import evaluate_rows
from mentee.example import Example
from mentee.learning import steps as steps
from mentee.learning.report import LearningReport
from mentee.memory import lessons
from mentee.memory.db.base import Database
from mentee.memory.derived import fits
from mentee.memory.derived.scratch import scratch_memory
from mentee.memory.guidance import evidence, rewrites
from mentee.memory.guidance.rewrites import Texts
from mentee.memory.records import Lesson
from mentee.memory.transfer.copying import copy_task
from mentee.messages import notify
from mentee.models.calls.run import Run
from mentee.prediction.engine import Engine
from mentee.session import TaskContext
from mentee.task import Task
from mentee.util.arguments import whole_number
from mentee.util.sampling import spread_sample

log = logging.getLogger(__name__)

DEFAULT_FOLDS = 5
"""For a curve that is asked for without test rows."""


@dataclass(frozen=True)
class _Taught:
    task: Task
    lessons: list[Lesson]
    has_tested_rules: bool

    @classmethod
    def read(cls, connection: Connection, task: Task) -> "_Taught":
        has_tested_rules = any(map(evidence.is_about_a_rule, fits.trials_of(connection, task)))
        return cls(task, list(lessons.where(connection, task)), has_tested_rules)


async def cross_validate(context: TaskContext, config: EvalConfig) -> Evaluation:
    taught = await context.store.read(_Taught.read)
    if config.curve and config.holdout is None and config.folds is None:
        config = replace(config, folds=max(min(DEFAULT_FOLDS, len(taught.lessons)), 2))
    parts = _parts(taught.lessons, config)
    size = len(taught.lessons) - max(map(len, parts))
    evaluations = []
    smaller: dict[int, list[Evaluation]] = defaultdict(list)
    for number, part in enumerate(parts, 1):
        sizes = f"{len(part):,} of {len(taught.lessons):,}"
        log.info("Holding out %s lessons (part %d of %d).", sizes, number, len(parts))
        examples = list(map(_as_example, part))
        held_out = {lesson.key for lesson in part}
        rest = [lesson for lesson in taught.lessons if lesson.key not in held_out]
        evaluations.append(await _evaluate_with(context, taught, rest, examples, config))
        for fewer in smaller_sizes(size, len(taught.task.labels)) if config.curve else ():
            kept = spread_sample(rest, fewer, _group, int(config.seed))
            smaller[fewer].append(await _evaluate_with(context, taught, kept, examples, config))
    rows = _joined_rows(evaluations)
    curve = {fewer: _joined_rows(found) for fewer, found in smaller.items()} | {size: rows}
    return replace(
        evaluations[0],
        rows=rows,
        examples=[row for part in evaluations for row in part.examples],
        curve=curve_points(curve) if config.curve else (),
    )


async def evaluate_held_out(
    context: TaskContext, part: Sequence[Lesson], config: EvalConfig, texts: Texts | None = None
) -> Evaluation:
    """Answer these lessons from a copy of the task that lacks them, and that may have other `texts`."""
    taught = await context.store.read(_Taught.read)
    held_out = {lesson.key for lesson in part}
    rest = [lesson for lesson in taught.lessons if lesson.key not in held_out]
    return await _evaluate_with(context, taught, rest, list(map(_as_example, part)), config, texts=texts)


def _as_example(row: Lesson) -> Example:
    return Example(row.input, row.label, row.options, row.user_id or row.id, metadata=row.metadata)


async def with_curve(context: TaskContext, evaluation: Evaluation, config: EvalConfig) -> Evaluation:
    """Answer the same test rows from copies of the task that have fewer and fewer of its lessons."""
    taught = await context.store.read(_Taught.read)
    rows = {len(taught.lessons): evaluation.rows}
    for size in smaller_sizes(len(taught.lessons), len(taught.task.labels)):
        log.info("Testing with %s of %s lessons.", f"{size:,}", f"{len(taught.lessons):,}")
        kept = spread_sample(taught.lessons, size, _group, int(config.seed))
        rows[size] = (
            await _evaluate_with(context, taught, kept, evaluation.examples, config, warns=False)
        ).rows
    return replace(evaluation, curve=curve_points(rows))


async def _evaluate_with(
    context: TaskContext,
    taught: _Taught,
    kept: Sequence[Lesson],
    examples: Sequence[Example],
    config: EvalConfig,
    warns: bool = True,
    texts: Texts | None = None,
) -> Evaluation:
    """Evaluate a copy of the task that has only the `kept` lessons."""
    with scratch_memory(context.store.database, context.name) as database:
        engine = Engine(context.in_database(database))
        await context.store.read(_copy_with_only, {lesson.id for lesson in kept}, database)
        if texts:
            await engine.store.change(
                lambda connection, task: rewrites.save(connection, rewrites.with_texts(task, texts))
            )
        await _train_again(engine, config, taught.has_tested_rules)
        return await evaluate_rows(engine, examples, replace(config, suggestibility=False), warns)


def _copy_with_only(connection: Connection, task: Task, ids: set[str], database: Database) -> None:
    absent = {lesson.id for lesson in lessons.each(connection, task)} - ids
    with database.write() as target:
        copy_task(connection, task, target, without=absent)


def _joined_rows(evaluations: Sequence[Evaluation]) -> Mapping[str, Sequence[Outcome]]:
    return {name: [row for part in evaluations for row in part.rows[name]] for name in evaluations[0].rows}


def _group(lesson: Lesson) -> str:
    return "" if lesson.options else repr(lesson.label)


def _parts(all_lessons: Sequence[Lesson], config: EvalConfig) -> list[list[Lesson]]:
    """The lessons to hold out in turn, with every label spread evenly over the parts."""
    holdout, folds, size = config.holdout, config.folds, len(all_lessons)
    seed = int(config.seed) if isinstance(config.seed, Integral) else config.seed
    if (holdout is None) == (folds is None):
        raise InputError("Give test examples, or else one of holdout and folds.")
    if folds is not None:
        folds = whole_number("folds", folds)
        if not 2 <= folds <= size:
            raise InputError(f"folds must be from 2 to the number of lessons, which is {size:,}.")
        ordered = sorted(random.Random(seed).sample(all_lessons, size), key=_group)
        return [ordered[start::folds] for start in range(folds)]
    held_out = round(float(holdout) * size) if isinstance(holdout, Real) else 0
    if not 0 < held_out < size:
        raise InputError(
            f"holdout must be a share, such as 0.2, that leaves some of the {size:,} lessons on each side."
        )
    kept = {lesson.key for lesson in spread_sample(all_lessons, size - held_out, _group, seed)}
    return [[lesson for lesson in all_lessons if lesson.key not in kept]]


async def _train_again(engine: Engine, config: EvalConfig, has_tested_rules: bool) -> None:
    """Draw again what came from several lessons, with calls that the next evaluation reuses."""
    store, needs = engine.store, [compared.strategy.needs for compared in config.strategies]
    wanted = [steps.distil()] if any(need.guidance for need in needs) else []
    trials, critiques = await store.read(fits.trials_of), await store.read(lessons.count_critiqued)
    if (trials or critiques) and any(need.trials for need in needs):
        wanted += (
            [steps.try_the_rules(), steps.try_the_model()] if has_tested_rules else [steps.try_the_model()]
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
