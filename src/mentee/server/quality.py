"""How good a task is, going by its own lessons, each left out in turn. No model is asked for an answer."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import Any

from mentee.example import LabelValue, tags_of
from mentee.kinds import kind_of
from mentee.kinds.text import GeneratedKind
from mentee.learner.auto.fitter import Wait
from mentee.learner.engine import Engine
from mentee.memory import jobs, lessons
from mentee.memory.records import Lesson
from mentee.models.calls.run import Run
from mentee.server.held_out import MAX_TESTED, MIN_LESSONS, results_of_tests
from mentee.task import Task
from mentee.util.statistics import wilson_interval

Answered = Sequence[tuple[Lesson, LabelValue]]
"""Each lesson, with the answer that it gets when it is left out."""


async def quality_of(engine: Engine) -> dict[str, Any]:
    context = engine.context
    task = await context.store.task()
    count = await engine.store.count()
    report: dict[str, Any] = {"lessons": count, "lessons_needed": MIN_LESSONS}
    if count < MIN_LESSONS:
        return report | {"verdict": "too_few_lessons"}
    if isinstance(kind_of(task), GeneratedKind):
        tests = await engine.store.read(results_of_tests)
        verdict = "tested" if tests else "untested"
        return report | {"verdict": verdict, "tests": tests, "calls_for_a_test": min(count, MAX_TESTED)}
    if kind_of(task).has_one_answer(task):
        return report | {"verdict": "one_label"}
    unembedded = await engine.store.read(lessons.unembedded_keys)
    is_busy = await engine.store.read(jobs.is_busy)
    if unembedded and is_busy:
        return report | {"verdict": "pending"}  # The job is embedding them, and a fit would pay again.
    info = (await engine.fitter.get(Run(context.caller), task, Wait.IF_DUE)).info
    scores = info.left_out.rows()
    found = await engine.store.lessons(score.key for score in scores)
    answered = [
        (found[score.key], score.rival_label if score.rival > score.own else found[score.key].label)
        for score in scores
        if score.key in found
    ]
    if not answered:
        return report | {"verdict": "pending"}
    interval, baseline = wilson_interval(info.right, len(scores)), _baseline(answered)
    return report | {
        "verdict": "better_than_guessing" if interval[0] > baseline else "no_better_than_guessing",
        "tested": len(scores),
        "accuracy": info.right / len(scores),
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
