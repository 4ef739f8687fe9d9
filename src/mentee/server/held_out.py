"""The job that tests a task of records or text, whose answers only the model can write."""

import random
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from sqlalchemy import Connection

from mentee.errors import InputError
from mentee.kinds import KINDS, kind_of
from mentee.kinds.choice import ChoiceKind
from mentee.learner.engine import Engine
from mentee.learner.evaluation.cross_validation import evaluate_held_out
from mentee.learner.evaluation.metrics import Outcome
from mentee.learner.evaluation.options import EvalConfig
from mentee.learner.predict_options import PredictConfig
from mentee.memory import jobs, lessons, tasks
from mentee.memory.jobs import Job
from mentee.memory.records import Lesson
from mentee.progress import Progress
from mentee.task import Task
from mentee.util.statistics import wilson_interval
from mentee.util.text import counted

# With fewer, the interval spans about forty points.
MIN_LESSONS = 20
MAX_TESTED = 40

_MIN_PARTS, _MAX_PART = 5, 10
_RESULT = "result"


def check_can_test(connection: Connection, task: Task) -> None:
    if isinstance(kind_of(task), ChoiceKind):
        raise InputError(f"A task of {task.kind} needs no such test: its quality is known without one.")
    if lessons.count(connection, task) < MIN_LESSONS:
        raise InputError(f"A test takes {MIN_LESSONS} lessons.", "Teach the task more.")


def results_of_tests(connection: Connection, task: Task) -> list[dict[str, Any]]:
    """Newest first."""
    return [job.order[_RESULT] for job in jobs.of_task(connection, task) if _RESULT in job.order]


async def run_test(job: Job, engine: Engine) -> dict[str, Any]:
    """Returns the values that the job ends with. Its result holds no lesson's text."""
    context, config = engine.context, PredictConfig.of(strategy=job.order["strategy"])
    task = await context.store.task()
    count, chosen = await engine.store.read(_sample)
    quiet = replace(context, progress=Progress(visible=False))
    rows: list[Outcome] = []
    with context.progress.track("Testing", len(chosen)) as advance:
        for part in tasks.in_batches(chosen, min(count // _MIN_PARTS, _MAX_PART)):
            evaluation = await evaluate_held_out(quiet, part, EvalConfig([config]))
            rows += evaluation.rows[config.strategy.name]
            advance(len(part))
    answered = [row for row in rows if row.status != "failed"]
    if len(answered) < MIN_LESSONS:
        problems = Counter(row.problem for row in rows if row.status == "failed" and row.problem)
        cause = problems.most_common(1)[0][0].clause("client")
        return {"state": "failed", "message": f"Too few lessons were answered: {cause}."}
    return {
        "state": "done",
        "message": f"Tested on {counted(len(answered), 'lesson')}.",
        "order": {**job.order, _RESULT: {"lessons": count} | _scores(task, answered)},
    }


def _sample(connection: Connection, task: Task) -> tuple[int, list[Lesson]]:
    check_can_test(connection, task)
    taught = list(lessons.where(connection, task))
    return len(taught), random.Random(0).sample(taught, min(len(taught), MAX_TESTED))


def _scores(task: Task, rows: Sequence[Outcome]) -> dict[str, Any]:
    kind, pairs = KINDS[task.kind], [(row.truth, row.label) for row in rows]
    right = sum(row.is_right for row in rows)
    return {
        "tested": len(rows),
        "accuracy": right / len(rows),
        "interval": wilson_interval(right, len(rows)),
        "metrics": kind.metrics(pairs, {}),
        "fields": kind.field_metrics(pairs),
    }
