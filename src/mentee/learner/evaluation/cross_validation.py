"""Measures a task on its own lessons: each part is answered from a copy of the memory that never had it."""

import logging
import random
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral, Real

from sqlalchemy import Connection

from mentee.core.session import TaskContext
from mentee.errors import InputError, ModelError
from mentee.example import Example
from mentee.learner.auto.trials import DEFAULT_TRIALS, written_rules
from mentee.learner.evaluation.curve import curve_points, smaller_sizes
from mentee.learner.evaluation.metrics import Outcome
from mentee.learner.evaluation.results import Evaluation
from mentee.learner.evaluation.run import evaluate
from mentee.learner.options import EvalConfig
from mentee.learner.predict import Predictor
from mentee.learner.report import LearningReport
from mentee.learner.strategies import Resources
from mentee.learner.train import Trainer, TrainingPlan
from mentee.memory import evidence, fits, lessons, rewrites, tasks
from mentee.memory.answering_journal import AnsweringJournal
from mentee.memory.held_out import copy_without
from mentee.memory.records import Lesson
from mentee.memory.rewrites import Texts
from mentee.memory.scratch import scratch_memory
from mentee.models.calls.run import Run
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
    rules: list[str]
    has_tested_rules: bool

    @classmethod
    def read(cls, connection: Connection, name: str) -> "_Taught":
        task = tasks.require(connection, name)
        has_tested_rules = any(map(evidence.is_about_a_rule, fits.trials_of(connection, task)))
        return cls(
            task, list(lessons.where(connection, task)), written_rules(connection, task), has_tested_rules
        )


async def cross_validate(context: TaskContext, config: EvalConfig) -> Evaluation:
    taught = await context.read(partial(_Taught.read, name=context.name))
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
    taught = await context.read(partial(_Taught.read, name=context.name))
    held_out = {lesson.key for lesson in part}
    rest = [lesson for lesson in taught.lessons if lesson.key not in held_out]
    return await _evaluate_with(context, taught, rest, list(map(_as_example, part)), config, texts=texts)


def _as_example(row: Lesson) -> Example:
    return Example(row.input, row.label, row.options, row.user_id or row.id, metadata=row.metadata)


async def with_curve(context: TaskContext, evaluation: Evaluation, config: EvalConfig) -> Evaluation:
    """Answer the same test rows from copies of the task that have fewer and fewer of its lessons."""
    taught = await context.read(partial(_Taught.read, name=context.name))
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
    keys = {lesson.key for lesson in kept}
    absent = [lesson for lesson in taught.lessons if lesson.key not in keys]
    with scratch_memory(context.database, context.name) as database:
        await context.read(
            partial(copy_without, task=taught.task, held_out=absent, rules=taught.rules, target=database)
        )
        resources = Resources(context.in_database(database))
        if texts:
            await resources.context.write(partial(_rewrite, context.name, texts))
        await _train_again(resources, config, taught.has_tested_rules)
        return await evaluate(Predictor(resources), examples, replace(config, suggestibility=False), warns)


def _rewrite(name: str, texts: Texts, connection: Connection) -> None:
    rewrites.save(connection, rewrites.with_texts(tasks.require(connection, name), texts))


def _joined_rows(evaluations: Sequence[Evaluation]) -> Mapping[str, Sequence[Outcome]]:
    return {name: [row for part in evaluations for row in part.rows[name]] for name in evaluations[0].rows}


def _group(lesson: Lesson) -> str:
    return "" if lesson.options else repr(lesson.label)


def _parts(all_lessons: Sequence[Lesson], config: EvalConfig) -> list[list[Lesson]]:
    """Every label is spread evenly over the parts."""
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


async def _train_again(resources: Resources, config: EvalConfig, has_tested_rules: bool) -> None:
    """What was drawn from several lessons is drawn again, with calls that the next evaluation reuses."""
    context, needs = resources.context, [compared.strategy.needs for compared in config.strategies]
    task = await context.task()
    has_used_a_model = await context.read(
        lambda connection: fits.trials_of(connection, task) or lessons.count_critiqued(connection, task)
    )
    needs_trials = has_used_a_model and any(need.trials for need in needs)
    plan = TrainingPlan(
        distil=any(need.guidance for need in needs),
        test_rules=bool(needs_trials) and has_tested_rules,
        max_trials=DEFAULT_TRIALS if needs_trials else 0,
    )
    journal = AnsweringJournal.of_task(
        context.database.id, task.name, outlives_run=True, reuse=not config.fresh
    )
    report = LearningReport()
    try:
        await Trainer(resources, Run(context.caller, journal)).train(plan, report)
    finally:
        journal.close(finished=True)
    for failure, message in report.failures.items():
        if not failure.is_about_input:
            raise ModelError(f"Learning without the held-out lessons stopped: {message}. Run again to go on.")
    for problem in report.problems:
        log.warning("%s.", problem)
