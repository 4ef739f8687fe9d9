"""Measures a task on its own lessons: each part is answered from a copy of the memory that never had it."""

import logging
import random
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from sqlalchemy import Connection

from mentee.core.session import Workbench
from mentee.errors import InputError, ModelError
from mentee.example import Example
from mentee.learner.auto.trials import DEFAULT_TRIALS, TrialRunner, own_rules
from mentee.learner.distil import distil
from mentee.learner.evaluation.results import Evaluation
from mentee.learner.evaluation.run import evaluate
from mentee.learner.predict import PredictConfig, Predictor
from mentee.learner.strategies import AUTO
from mentee.memory import fits, lessons, tasks
from mentee.memory.answering_journal import AnsweringJournal
from mentee.memory.export import export_task
from mentee.memory.import_records import read_records
from mentee.memory.importer import import_task
from mentee.memory.records import Lesson, Task
from mentee.memory.scratch import scratch_memory
from mentee.models.calls.run import Run
from mentee.models.errors import CallError
from mentee.util.sampling import spread_sample

log = logging.getLogger(__name__)


async def evaluate_folds(
    bench: Workbench,
    methods: Sequence[PredictConfig],
    holdout: float | None,
    folds: int | None,
    seed: int,
    fresh: bool,
) -> Evaluation:
    task, every = await bench.read(
        lambda c: (task := tasks.require(c, bench.task_name), list(lessons.where(c, task)))
    )
    parts = _parts(every, holdout, folds, seed)
    evaluations = []
    for number, part in enumerate(parts, 1):
        log.info(
            "Holding out %s of %s lessons (part %d of %d).",
            f"{len(part):,}",
            f"{len(every):,}",
            number,
            len(parts),
        )
        with scratch_memory(bench.database, task.name) as database:
            own = bench.in_memory(database)
            await bench.read(lambda connection: _copy_without(connection, task, part, own))  # noqa: B023
            predictor = Predictor(own)
            await _relearn(predictor, methods, fresh)
            examples = [Example(one.input, one.label, one.options, one.user_id or one.id) for one in part]
            evaluations.append(await evaluate(predictor, examples, methods, fresh, suggestibility=False))
    rows = {name: [row for one in evaluations for row in one.rows[name]] for name in evaluations[0].rows}
    return replace(evaluations[0], rows=rows, examples=[one for it in evaluations for one in it.examples])


def _parts(
    every: Sequence[Lesson], holdout: float | None, folds: int | None, seed: int
) -> list[list[Lesson]]:
    """Every label is spread evenly over them."""

    def group(lesson: Lesson) -> str:
        return "" if lesson.options else repr(lesson.label)

    if (holdout is None) == (folds is None):
        raise InputError("Give test examples, or else one of holdout and folds.")
    if folds is not None:
        if not (isinstance(folds, int) and 2 <= folds <= len(every)):
            raise InputError(f"folds must be from 2 to the number of lessons, which is {len(every):,}.")
        ordered = sorted(random.Random(seed).sample(every, len(every)), key=group)
        return [ordered[start::folds] for start in range(folds)]
    if not (isinstance(holdout, float) and 0 < round(holdout * len(every)) < len(every)):
        raise InputError(
            f"holdout must be a share, such as 0.2, that leaves some of the {len(every):,} lessons on each "
            "side."
        )
    kept = {one.key for one in spread_sample(every, len(every) - round(holdout * len(every)), group, seed)}
    return [[lesson for lesson in every if lesson.key not in kept]]


def _copy_without(connection: Connection, task: Task, part: Sequence[Lesson], into: Workbench) -> None:
    """A critique saw only its own lesson, so it is kept. The import drops trials that lack a lesson."""
    held_out = {lesson.id for lesson in part}

    def records() -> Iterator[dict[str, Any]]:
        for record in export_task(connection, task):
            if record["kind"] in ("task", "trial") or (
                record["kind"] == "lesson" and record["id"] not in held_out
            ):
                yield record
        own = own_rules(connection, task)
        yield {
            "kind": "guidance",
            "task": task.name,
            "rules": [{"text": text, "pinned": True} for text in own],
        }

    keys = {lesson.id: lesson.key for lesson in lessons.where(connection, task)}
    vectors = lessons.vectors(connection, list(keys.values()))
    with into.database.write() as copy:
        import_task(copy, task.name, read_records(records(), None)[task.name])
        copied = [
            one for one in lessons.where(copy, tasks.require(copy, task.name)) if keys[one.id] in vectors
        ]
        if copied:
            lessons.save_vectors(copy, [one.key for one in copied], [vectors[keys[one.id]] for one in copied])


async def _relearn(predictor: Predictor, methods: Sequence[PredictConfig], fresh: bool) -> None:
    """What was drawn from several lessons is drawn again, with calls that the next evaluation reuses."""
    bench, faults = predictor.bench, list[CallError]()
    journal = AnsweringJournal.of_task(bench.database.id, bench.task_name, outlives_run=True, reuse=not fresh)
    run = Run(bench.caller, journal)
    try:
        if any(method.strategy.guidance for method in methods):
            await distil(bench, run)
        task = (await predictor.recall.view()).task
        was_tried = await bench.read(
            lambda c: fits.trials_of(c, task) or lessons.count(c, task, lessons.HAS_CRITIQUE)
        )
        if was_tried and any(method.strategy == AUTO for method in methods):
            trying = TrialRunner(bench, predictor.recall, run, faults.append)
            await trying.complete(await predictor.fitter.current(run, task), DEFAULT_TRIALS)
    except CallError as fault:
        faults.append(fault)
    finally:
        journal.close(finished=True)
    if faults:
        raise ModelError(f"Learning without the held-out lessons stopped: {faults[0]}. Run again to go on.")
