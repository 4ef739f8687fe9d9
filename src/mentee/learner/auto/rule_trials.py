"""Tests distilled rules: the model answers lessons that a rule did not come from, with it and without."""

import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, zip_longest

from sqlalchemy import Connection

from mentee.core.session import TaskContext
from mentee.example import LabelValue, tags_of
from mentee.learner.auto.fit import Fit
from mentee.learner.auto.trials import Conditions, TrialJob, distilled_rules, run_trials
from mentee.learner.contrast import SAMPLED_LESSONS
from mentee.learner.mentions import mentions_in
from mentee.learner.prompts import SEM_CRIT, Prompter
from mentee.memory import evidence, fits, lessons
from mentee.memory.evidence import WITHOUT_A_RULE
from mentee.memory.records import Lesson
from mentee.models.base import Model
from mentee.models.calls.run import Run
from mentee.models.errors import CallError
from mentee.task import Task

LESSONS_FOR_A_RULE = 10
MIN_LESSONS = 20
_MIN_MISTAKES = 3


def is_quick_to_test(model: Model) -> bool:
    """Whether rules are tested unasked. With the embedded model, that would double the time of learning."""
    return not model.has_hidden_states


def is_worth_testing(fit: Fit) -> bool:
    """Whether the classifier makes enough mistakes for a rule to put some right."""
    size = len(fit.info.left_out.keys)
    return size >= MIN_LESSONS and size - fit.info.right >= _MIN_MISTAKES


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
        for rule, sources in rules.items():
            name, with_rule = evidence.strategy_of(rule), prompter(rule)
            unseen = [lesson for lesson in ordered if lesson.key not in sources]
            begun_first = sorted(
                _by_relevance(unseen, mentions_in(rule, task).named, rivals),
                key=lambda lesson: (lesson.key, name) not in done,
            )
            for lesson in begun_first[:LESSONS_FOR_A_RULE]:
                baselines[lesson.key] = TrialJob(WITHOUT_A_RULE, baseline, lesson)
                jobs.append(TrialJob(name, with_rule, lesson, rule_sources=sorted(sources)))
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
