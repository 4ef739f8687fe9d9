"""Trials: the model answers some lessons without seeing them, which shows `auto` what it is good for."""

import hashlib
import json
import time
import zlib
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache

from sqlalchemy import Connection

from mentee.core.prompts import Templates
from mentee.core.retrieval import Retriever
from mentee.core.session import TaskContext
from mentee.example import Example, tags_of
from mentee.learner.auto.fit import TRIED_STYLES, Fit
from mentee.learner.auto.policy import SURE
from mentee.learner.prediction import Prediction, probabilities_of, raise_if_failed
from mentee.learner.prompts import ANSWERING_TEMPLATES, DEFAULT_K, PUBLISHED, Prompter, PromptStyle
from mentee.memory import chunks, evidence, fits, lessons, versions
from mentee.memory.learning_journal import lessons_asked
from mentee.memory.records import Lesson, Trial
from mentee.models.base import Model
from mentee.models.calls.run import Run
from mentee.models.errors import CallError
from mentee.task import Task
from mentee.util.concurrency import for_each
from mentee.util.statistics import sign_test

DEFAULT_TRIALS = 60


_ROUND = 20
_CLEAR_P = 0.02
_SMALLEST_STORED_PROBABILITY = 0.001


def styles_to_try(model: Model, has_helpful_rules: bool = False) -> Sequence[PromptStyle]:
    """The prompts to try. The embedded model gets none with critiques, which would be slow."""
    styles = [PUBLISHED[name] for name in TRIED_STYLES if has_helpful_rules or not PUBLISHED[name].guidance]
    return [style for style in styles if not (style.reasons and model.has_hidden_states)]


def written_rules(connection: Connection, task: Task) -> list[str]:
    """The rules that a person wrote. Unlike distilled ones, they cannot come from the lesson on trial."""
    rules = versions.latest(connection, task).rules
    return [rule.text for rule in rules if rule.pinned and rule.chunk is None]


def distilled_rules(connection: Connection, task: Task) -> dict[str, set[int]]:
    """The rules that are not pinned, each with the keys of the lessons that it came from."""
    tree = chunks.load(connection, task)
    rules = (rule for rule in versions.latest(connection, task).rules if not rule.pinned)
    return {rule.text: set(chunks.lessons_behind(tree, rule.chunk or 0)) for rule in rules}


def basis_of(connection: Connection, task: Task, templates: Templates) -> str:
    """A hash of what a trial is answered under. It is stored, so changing its parts needs a migration."""
    described = sorted((label.name, label.description) for label in task.labels if label.description)
    rules = written_rules(connection, task)
    prompts = [templates.identity[name] for name in ANSWERING_TEMPLATES]
    shown = [task.instruction, described, task.settings.prompted_fields, rules, prompts]
    return hashlib.sha256(json.dumps(shown).encode()).hexdigest()[:16]


def standing_trials(
    connection: Connection, task: Task, model: str, templates: Templates
) -> set[tuple[int, str]]:
    """The lesson and style of each trial that still holds."""
    size, basis = lessons.count(connection, task), basis_of(connection, task, templates)
    return {
        (trial.lesson, trial.strategy)
        for trial in fits.trials_of(connection, task)
        if (trial.model, trial.basis) == (model, basis) and trial.among * evidence.GROWTH > size
        if not evidence.is_about_a_rule(trial)
    }


@dataclass(frozen=True)
class Conditions:
    """What a round of trials is made under."""

    task_size: int
    rules: list[str]
    basis: str
    read_at: float

    @classmethod
    def of(cls, connection: Connection, task: Task, templates: Templates) -> "Conditions":
        basis = basis_of(connection, task, templates)
        return cls(lessons.count(connection, task), written_rules(connection, task), basis, time.time())


@dataclass(frozen=True)
class TrialJob:
    name: str
    """The strategy that the trial is stored under."""
    prompter: Prompter
    lesson: Lesson
    shown: Sequence[Lesson] = ()
    rule_sources: Sequence[int] = ()


async def run_trials(
    context: TaskContext,
    run: Run,
    jobs: Sequence[TrialJob],
    conditions: Conditions,
    on_failure: Callable[[CallError], None],
    title: str,
) -> None:
    """Have the model answer these lessons, and save each trial as it is done."""
    if not jobs:
        return
    model = jobs[0].prompter.model
    await context.caller.start(model)
    with context.progress.track(title, len(jobs)) as advance:

        async def try_one(job: TrialJob) -> None:
            question = Example(job.lesson.input, options=job.lesson.options)
            said = await job.prompter.ask(run, question, job.shown, conditions.read_at, asked_of=[job.lesson])
            try:
                raise_if_failed(said)
            except CallError as error:  # A call that failed says nothing of how well the model answers.
                on_failure(error)
            else:
                trial = _trial_of(job, said, conditions)
                await context.store.whole.write(fits.save_trial, job.prompter.task, trial)
            advance(1)

        await for_each(jobs, try_one, lambda: context.caller.concurrency(model))


def _trial_of(job: TrialJob, said: Prediction, conditions: Conditions) -> Trial:
    probabilities = probabilities_of(said).items()
    return Trial(
        lesson=job.lesson.key,
        strategy=job.name,
        model=job.prompter.model.spec,
        basis=conditions.basis,
        shares=[(label, round(p, 4)) for label, p in probabilities if p >= _SMALLEST_STORED_PROBABILITY],
        is_weighed=bool(said.probabilities),
        sources=[*(source.key for source in said.lessons), *job.rule_sources],
        among=conditions.task_size,
    )


class TrialRunner:
    def __init__(
        self, context: TaskContext, retriever: Retriever, run: Run, on_failure: Callable[[CallError], None]
    ) -> None:
        self._context, self._retriever, self._run, self._on_failure = context, retriever, run, on_failure

    async def complete(self, fit: Fit, max_lessons: int) -> list[int]:
        """Try up to `max_lessons` lessons in all, in rounds, until the choice is clear.

        Returns the keys of the lessons that were due.
        """
        context, view = self._context, await self._retriever.view()
        task = view.task
        model = await context.model(task)
        if len(fit.info.left_out.keys) < 2:
            return []
        done = await context.store.read(standing_trials, model.spec, context.templates)
        begun = {key for key, _ in done} | await context.store.read(lessons_asked)
        chosen = _in_order_of_trial(fit, begun)[:max_lessons]
        # A provider's batch takes up to a day, so all go into one.
        round_size = max(len(chosen), 1) if context.caller.batches.submits else _ROUND
        tried: list[int] = []
        for start in range(0, len(chosen), round_size):
            if start and await context.store.read(_is_clear, fit, chosen[:start]):
                break
            keys = chosen[start : start + round_size]
            due = [
                (style, key)
                for style in styles_to_try(model, bool(view.helpful_rules))
                for key in keys
                if (key, style.name) not in done
            ]
            tried += await self._try_all(task, model, due)
        return tried

    async def _try_all(self, task: Task, model: Model, due: Sequence[tuple[PromptStyle, int]]) -> list[int]:
        context = self._context
        found = await context.store.lessons(sorted({key for _, key in due}))
        if not found:  # None is due, or another process has just forgotten them.
            return []
        conditions = await context.store.read(Conditions.of, context.templates)
        sources = await context.store.read(distilled_rules)
        records = await context.store.read(evidence.of_rules, sources)
        questions = [Example(lesson.input, options=lesson.options) for lesson in found.values()]
        retrieved = await self._retriever.retrieve(self._run, questions, DEFAULT_K + 1)
        nearest = dict(zip(found, retrieved.nearest, strict=True))

        @cache
        def prompter(style: PromptStyle, *distilled: str) -> Prompter:
            rules = [*conditions.rules, *distilled]
            return Prompter(context.templates, task, model, replace(style, guidance=True), rules)

        def job_for(style: PromptStyle, lesson: Lesson) -> TrialJob:
            others = [other for other in nearest[lesson.key] if other.key != lesson.key]
            # The lesson has had no part in writing these rules, or in choosing them.
            unseen = (rule for rule in sources if style.guidance and lesson.key not in sources[rule])
            rules = [rule for rule in unseen if records[rule].helps(apart_from=lesson)]
            behind = sorted({key for rule in rules for key in sources[rule]})
            shown = others[:DEFAULT_K] if style.lessons else ()
            return TrialJob(style.name, prompter(style, *rules), lesson, shown, behind)

        jobs = [job_for(style, found[key]) for style, key in due if key in found]
        await run_trials(context, self._run, jobs, conditions, self._on_failure, "Trying the model")
        return list(found)


def _in_order_of_trial(fit: Fit, begun: set[int]) -> list[int]:
    """Order the lessons so that a fair sample of the doubtful ones comes first.

    The very least sure would flatter the classifier: leaving a lesson out lowers its own label's score,
    so they are mostly lessons that it only just gets right.
    """
    confidence = {score.key: max(score.own, score.rival) for score in fit.info.left_out.rows()}

    def rank(key: int) -> tuple[bool, float, int]:
        return key not in begun, max(confidence[key], SURE), zlib.crc32(str(key).encode())

    return sorted(confidence, key=rank)


def _is_clear(connection: Connection, task: Task, fit: Fit, keys: Sequence[int]) -> bool:
    """Whether more trials are unlikely to change the choice, going by those of these lessons."""
    taught = lessons.by_keys(connection, keys)
    classifier_is_right = {score.key: score.own > score.rival for score in fit.info.left_out.rows()}
    fixed: Counter[str] = Counter()
    broken: Counter[str] = Counter()
    for trial in evidence.newest_round(fits.trials_of(connection, task)):
        if trial.lesson in taught:
            is_right = fits.answer_of(task, trial) == set(tags_of(taught[trial.lesson].label))
            fixed[trial.strategy] += is_right and not classifier_is_right[trial.lesson]
            broken[trial.strategy] += classifier_is_right[trial.lesson] and not is_right
    if not fixed:
        return False
    lead = {style: fixed[style] - broken[style] for style in fixed}
    is_chance = {style: sign_test(fixed[style], broken[style]) > _CLEAR_P for style in fixed}
    cheapest = TRIED_STYLES[0]
    if lead.get(cheapest, 0) > 0 and not is_chance[cheapest]:
        return lead[cheapest] == max(lead.values())
    if fit.info.probed:  # Beside a probe, the model is worth its time only if it leads early.
        return max(lead.values()) <= 0
    return all(not fixed[style] or (lead[style] < 0 and not is_chance[style]) for style in fixed)
