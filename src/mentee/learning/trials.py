"""Trials: the model answers lessons without seeing them, which tests it for `auto`, and tests each rule."""

import hashlib
import json
import time
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import chain, zip_longest

from sqlalchemy import Connection

from mentee.classifier.fit import TRIED_STYLES, Fit
from mentee.classifier.policy import SURE
from mentee.example import Example, LabelValue, tags_of
from mentee.learning.contrast import SAMPLED_LESSONS
from mentee.memory import lessons
from mentee.memory.derived import fits
from mentee.memory.derived.items import Lineage
from mentee.memory.derived.learning_journal import lessons_asked
from mentee.memory.guidance import evidence, rule_tree, versions
from mentee.memory.guidance.evidence import WITHOUT_A_RULE
from mentee.memory.guidance.statements import mentions_in
from mentee.memory.records import Lesson, Trial
from mentee.models.base import Model
from mentee.models.calls.run import Run
from mentee.models.errors import CallError
from mentee.models.templates import Templates
from mentee.prediction.prediction import Prediction, probabilities_of, raise_if_failed
from mentee.prediction.probe import MAX_LESSONS_FOR_AUTO, has_own_answer
from mentee.prediction.prompts import (
    ANSWERING_TEMPLATES,
    DEFAULT_K,
    PUBLISHED,
    SEM_CRIT,
    Prompter,
    PromptStyle,
)
from mentee.retrieval.retriever import Retriever
from mentee.session import TaskContext
from mentee.task import Task
from mentee.util.statistics import sign_test

DEFAULT_TRIALS = 60

_ROUND = 20
_CLEAR_P = 0.02
_SMALLEST_STORED_PROBABILITY = 0.001

LESSONS_FOR_A_RULE = 10
MIN_LESSONS = 20
_MIN_MISTAKES = 3


def styles_to_try(model: Model, has_helpful_rules: bool = False) -> Sequence[PromptStyle]:
    """The prompts to try. The embedded model gets none with critiques, which would be slow."""
    styles = [PUBLISHED[name] for name in TRIED_STYLES if has_helpful_rules or not PUBLISHED[name].guidance]
    return [style for style in styles if not (style.reasons and model.has_hidden_states)]


@dataclass(frozen=True)
class Origin:
    """The chunk that a rule came from, if any, and the keys of the lessons behind that."""

    chunks: list[int]
    lessons: set[int]


def distilled_rules(connection: Connection, task: Task) -> dict[str, Origin]:
    """The rules that are not pinned, each with where it came from."""
    tree = rule_tree.load(connection, task)
    return {
        rule.text: Origin(
            [rule.chunk] if rule.chunk else [], set(rule_tree.lessons_behind(tree, rule.chunk or 0))
        )
        for rule in versions.latest(connection, task).rules
        if not rule.pinned
    }


def basis_of(connection: Connection, task: Task, templates: Templates) -> str:
    """A hash of what a trial is answered under. It is stored, so changing its parts needs a migration."""
    described = sorted((label.name, label.description) for label in task.labels if label.description)
    rules = versions.written_rules(connection, task)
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
        return cls(
            lessons.count(connection, task), versions.written_rules(connection, task), basis, time.time()
        )


@dataclass(frozen=True)
class TrialJob:
    name: str
    """The strategy that the trial is stored under."""
    prompter: Prompter
    lesson: Lesson
    shown: Sequence[Lesson] = ()
    chunks: Sequence[int] = ()
    """Those that the prompt's distilled rules came from."""


async def run_trials(
    context: TaskContext,
    run: Run,
    jobs: Sequence[TrialJob],
    conditions: Conditions,
    on_failure: Callable[[CallError], None],
    title: str,
) -> None:
    """Have the model answer these lessons, and save each trial as it is done."""

    async def try_one(job: TrialJob) -> None:
        question = Example(job.lesson.input, options=job.lesson.options)
        said = await job.prompter.ask(run, question, job.shown, conditions.read_at, asked_of=[job.lesson])
        try:
            raise_if_failed(said)
        except CallError as error:  # A call that failed says nothing of how well the model answers.
            on_failure(error)
        else:
            trial = _trial_of(job, said, conditions)
            sources = Lineage([shown.key for shown in said.lessons], list(job.chunks))
            await context.store.whole.write(fits.save_trial, job.prompter.task, trial, sources)

    if jobs:
        await context.ask_each(jobs[0].prompter.model, title, jobs, try_one)


def _trial_of(job: TrialJob, said: Prediction, conditions: Conditions) -> Trial:
    probabilities = probabilities_of(said).items()
    return Trial(
        lesson=job.lesson.key,
        strategy=job.name,
        model=job.prompter.model.spec,
        basis=conditions.basis,
        shares=[(label, round(p, 4)) for label, p in probabilities if p >= _SMALLEST_STORED_PROBABILITY],
        is_weighed=bool(said.probabilities),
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
            tried += await self._try_all(task, model, due, fit)
        return tried

    async def _try_all(
        self, task: Task, model: Model, due: Sequence[tuple[PromptStyle, int]], fit: Fit
    ) -> list[int]:
        context = self._context
        found = await context.store.lessons(sorted({key for _, key in due}))
        if not found:  # None is due, or another process has just forgotten them.
            return []
        conditions = await context.store.read(Conditions.of, context.templates)
        sources = await context.store.read(distilled_rules)
        records = await context.store.read(evidence.of_rules, sources)
        questions = [Example(lesson.input, options=lesson.options) for lesson in found.values()]
        hidden = {key: fit.info.left_out.with_copies({key}) for key in found}
        wanted = DEFAULT_K + max(map(len, hidden.values()))
        retrieved = await self._retriever.retrieve(self._run, questions, wanted)
        nearest = dict(zip(found, retrieved.nearest, strict=True))

        @cache
        def prompter(style: PromptStyle, *distilled: str) -> Prompter:
            rules = [*conditions.rules, *distilled]
            return Prompter(context.templates, task, model, replace(style, guidance=True), rules)

        def job_for(style: PromptStyle, lesson: Lesson) -> TrialJob:
            own = hidden[lesson.key]
            others = [other for other in nearest[lesson.key] if other.key not in own]
            # The lesson has had no part in writing these rules, or in choosing them.
            unseen = (rule for rule in sources if style.guidance and own.isdisjoint(sources[rule].lessons))
            rules = [rule for rule in unseen if records[rule].helps(apart_from=lesson)]
            behind = sorted({key for rule in rules for key in sources[rule].chunks})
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


def is_quick_to_test(model: Model) -> bool:
    """Whether rules are tested unasked. With the embedded model, that would double the time of learning."""
    return not model.has_hidden_states


def is_weighed_by_the_probe(model: Model, task: Task, size: int) -> bool:
    """Whether the probe has the model's own answer to the lessons, which leaves trials nothing to find."""
    is_the_probes = model.has_hidden_states and task.settings.probe in (None, model.spec)
    return is_the_probes and has_own_answer(task) and size <= MAX_LESSONS_FOR_AUTO


def is_worth_testing(fit: Fit) -> bool:
    """Whether the classifier makes enough mistakes for a rule to put some right."""
    scores = fit.info.left_out.rows()
    return len(scores) >= MIN_LESSONS and sum(score.rival > score.own for score in scores) >= _MIN_MISTAKES


async def try_rules(
    context: TaskContext, run: Run, fit: Fit, on_failure: Callable[[CallError], None]
) -> list[int]:
    """Make the trials that the rules still lack, and return the keys of their lessons."""
    task = await context.store.task()
    model = await context.model(task)
    plan = await context.store.read(_Plan.of, context, model, fit)
    if plan.jobs or plan.has_stale_trials:
        await context.store.change(_drop_outdated)
    await run_trials(context, run, plan.jobs, plan.conditions, on_failure, "Testing the rules")
    return [job.lesson.key for job in plan.jobs]


@dataclass(frozen=True)
class _Plan:
    jobs: list[TrialJob]
    conditions: Conditions
    has_stale_trials: bool

    @classmethod
    def of(cls, connection: Connection, task: Task, context: TaskContext, model: Model, fit: Fit) -> "_Plan":
        conditions = Conditions.of(connection, task, context.templates)
        rules = distilled_rules(connection, task)
        stored = list(filter(evidence.is_about_a_rule, fits.trials_of(connection, task)))
        done = {
            (trial.lesson, trial.strategy)
            for trial in stored
            if (trial.model, trial.basis) == (model.spec, conditions.basis)
        }
        sample = lessons.by_keys(connection, lessons.sample_keys(connection, task, SAMPLED_LESSONS))
        ordered = sorted(sample.values(), key=lambda lesson: zlib.crc32(lesson.id.encode()))
        rivals = {score.key: score.rival_label for score in fit.info.left_out.rows()}

        def prompter(*added: str) -> Prompter:
            return Prompter(context.templates, task, model, SEM_CRIT, [*conditions.rules, *added])

        baseline, baselines, jobs = prompter(), {}, []
        for rule, origin in rules.items():
            name, with_rule = evidence.strategy_of(rule), prompter(rule)
            seen = fit.info.left_out.with_copies(origin.lessons)
            unseen = [lesson for lesson in ordered if lesson.key not in seen]
            begun_first = sorted(
                _by_relevance(unseen, mentions_in(rule, task).named, rivals),
                key=lambda lesson: (lesson.key, name) not in done,
            )
            for lesson in begun_first[:LESSONS_FOR_A_RULE]:
                baselines[lesson.key] = TrialJob(WITHOUT_A_RULE, baseline, lesson)
                jobs.append(TrialJob(name, with_rule, lesson, chunks=origin.chunks))
        due = [job for job in (*baselines.values(), *jobs) if (job.lesson.key, job.name) not in done]
        current = {WITHOUT_A_RULE, *map(evidence.strategy_of, rules)}
        return cls(due, conditions, any(trial.strategy not in current for trial in stored))


def _by_relevance(
    unseen: Sequence[Lesson], named: frozenset[LabelValue], rivals: dict[int, LabelValue]
) -> Iterator[Lesson]:
    """In turn a lesson that the rule could fix, and one that it could break."""
    own = [lesson for lesson in unseen if not named.isdisjoint(tags_of(lesson.label))]
    others = [lesson for lesson in unseen if named.isdisjoint(tags_of(lesson.label))]
    others.sort(key=lambda lesson: named.isdisjoint(tags_of(rivals.get(lesson.key, ()))))
    return filter(None, chain.from_iterable(zip_longest(own, others)))


def _drop_outdated(connection: Connection, task: Task) -> None:
    """Drop the trials of rules that are gone, and those with all the helpful rules, which may now differ."""
    evidence.drop_for_other_rules(connection, task, list(distilled_rules(connection, task)))
    fits.drop_trials(connection, task, SEM_CRIT.name)
