"""How good a task is, by its own lessons: their accuracy, its curve, and those that a rule contradicts."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any

from sqlalchemy import Connection

from mentee.classifier.fit import MIN_TESTED
from mentee.evaluation.cross_validation import cross_validate
from mentee.evaluation.curve import CurvePoint
from mentee.evaluation.options import EvalConfig
from mentee.evaluation.splits import Taught
from mentee.example import LabelValue, tags_of
from mentee.kinds import kind_of
from mentee.kinds.text import GeneratedKind
from mentee.labelling.suspects import Conflict, find_conflicts
from mentee.memory import lessons
from mentee.memory.guidance import versions
from mentee.memory.history import log
from mentee.memory.records import Lesson
from mentee.memory.serving import jobs
from mentee.messages import collecting_notices
from mentee.models.calls.run import Run
from mentee.prediction.engine import Engine
from mentee.prediction.fitter import Wait
from mentee.prediction.options import PredictConfig
from mentee.prediction.strategies.classifying import NO_LLM
from mentee.progress import Progress
from mentee.server.jobs import MAX_TESTED, MIN_LESSONS, results_of_tests
from mentee.session import TaskContext
from mentee.task import Task

Answered = Sequence[tuple[Lesson, LabelValue]]
"""Each lesson, with the answer that it gets when it is left out."""

# From here on one part gives enough test rows, for a fifth of the work.
_LESSONS_FOR_A_HOLDOUT = 1000
_HOLDOUT = 0.2

_CHANGES_READ = 1000


async def quality_of(engine: Engine) -> dict[str, Any]:
    context = engine.context
    task = await context.store.task()
    count = await engine.store.count()
    report: dict[str, Any] = {"lessons": count, "lessons_needed": MIN_LESSONS}
    if count < MIN_LESSONS:
        return report | {"verdict": "too_few_lessons"}
    if isinstance(kind_of(task), GeneratedKind):
        tests = await results_of_tests(engine)
        verdict = "untested" if not tests else "tested" if tests[0]["is_current"] else "changed_since_test"
        return report | {"verdict": verdict, "tests": tests, "calls_for_a_test": min(count, MAX_TESTED)}
    if kind_of(task).has_one_answer(task):
        return report | {"verdict": "one_label"}
    unembedded = await engine.store.read(lessons.unembedded_keys)
    is_busy = await engine.store.read(jobs.is_busy)
    if unembedded and is_busy:
        return report | {"verdict": "pending"}  # The job is embedding them, and a fit would pay again.
    info = (await engine.fitter.get(Run(context.caller), task, Wait.IF_DUE)).info
    estimate, rows = info.estimate, info.left_out.rows()
    if rows and not estimate:
        return report | {
            "verdict": "no_estimate",
            "tested": len(info.left_out.tested),
            "tests_needed": MIN_TESTED,
        }
    scores = [rows[position] for position in info.left_out.tested]
    found = await engine.store.lessons(score.key for score in scores)
    answered = [
        (found[score.key], score.rival_label if score.rival > score.own else found[score.key].label)
        for score in scores
        if score.key in found
    ]
    if not (estimate and answered):
        return report | {"verdict": "pending"}
    interval, baseline = estimate.interval, _baseline(answered)
    return report | {
        "verdict": "better_than_guessing" if interval[0] > baseline else "no_better_than_guessing",
        "tested": estimate.n,
        "accuracy": estimate.accuracy,
        "interval": interval,
        "baseline": baseline,
        "asks_model": info.policy.ask_below > 0,
        "labels": _by_label(task, answered),
    }


def _baseline(answered: Answered) -> float:
    """The accuracy of always giving the commonest answer, or of picking an option at random."""
    if answered[0][0].options:
        return fmean(1 / len(lesson.options or "?") for lesson, _ in answered)
    return max(Counter(lesson.label for lesson, _ in answered).values()) / len(answered)


def _by_label(task: Task, answered: Answered) -> list[dict[str, Any]]:
    """How many lessons of each label get it, weakest first, and what the others get most often."""
    totals: Counter[LabelValue] = Counter()
    right: Counter[LabelValue] = Counter()
    mistaken: dict[LabelValue, Counter[LabelValue]] = defaultdict(Counter)
    for lesson, answer in answered:
        truths, given = tags_of(lesson.label), tags_of(answer)
        totals.update(truths)
        for tag in truths:
            if tag in given:
                right[tag] += 1
            else:
                mistaken[tag].update(other for other in given if other not in truths)
    rows: list[dict[str, Any]] = [
        {
            "label": value,
            "lessons": totals[value],
            "right": right[value],
            "mistaken_for": next((other for other, _ in mistaken[value].most_common(1)), None),
        }
        for value in task.values
    ]
    return sorted(rows, key=lambda row: (row["right"] / max(row["lessons"], 1), row["lessons"]))


class Curve:
    def __init__(self, context: TaskContext) -> None:
        self._context = replace(context, progress=Progress(visible=False))
        self._measuring = asyncio.Lock()
        self._basis: object = None
        self._points: list[CurvePoint] = []

    async def points(self) -> list[CurvePoint]:
        if isinstance(kind_of(await self._context.store.task()), GeneratedKind):
            return []
        async with self._measuring:
            count, basis = await self._context.store.read(self._state)
            if basis != self._basis:
                self._points = await self._measure() if count >= MIN_LESSONS else []
                self._basis = basis
            return self._points

    async def _measure(self) -> list[CurvePoint]:
        count = len((await self._context.store.read(Taught.read)).tested)
        if count < MIN_TESTED:
            return []
        holdout = _HOLDOUT if count >= _LESSONS_FOR_A_HOLDOUT else None
        config = EvalConfig([PredictConfig(NO_LLM)], holdout, curve=True)
        with collecting_notices(private=True):
            return list((await cross_validate(Engine(self._context), config)).curve)

    def _state(self, connection: Connection, task: Task) -> tuple[int, object]:
        """The number of lessons, and what a curve depends on. The revision moves with each critique too."""
        count = lessons.count(connection, task)
        return count, (task.version.start, count, log.newest(connection, task, 1))


async def unchecked_conflicts(engine: Engine, limit: int | None) -> list[Conflict]:
    unchecked = [await engine.store.read(_unchecked, found) for found in await find_conflicts(engine)]
    return [conflict for found in unchecked for conflict in found[:limit]]


def _unchecked(connection: Connection, task: Task, found: list[Conflict]) -> list[Conflict]:
    histories = lessons.histories(connection, list({conflict.lesson.key for conflict in found}))
    pinned_at, labels_edited_at = _pinned_at(connection, task), _labels_edited_at(connection, task)

    def is_checked(conflict: Conflict) -> bool:
        written_at = pinned_at.get(conflict.rule, labels_edited_at)
        return any(one.source != "file" and one.at > written_at for one in histories[conflict.lesson.key])

    return [conflict for conflict in found if not is_checked(conflict)]


def _pinned_at(connection: Connection, task: Task) -> dict[str, str]:
    """Since when each pinned rule has stood as it is."""
    times: dict[str, str] = {}
    for version in versions.history(connection, task):
        times = {rule.text: times.get(rule.text, version.at) for rule in version.rules if rule.pinned}
    return times


def _labels_edited_at(connection: Connection, task: Task) -> str:
    return next((one.at for one in log.newest(connection, task, _CHANGES_READ) if one.kind == "labels"), "")
