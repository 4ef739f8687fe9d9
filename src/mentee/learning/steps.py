"""The steps that follow the storing of labels. Each caller lists those that it wants.

A step saves as it goes and looks at the memory to see what is left, so running it again resumes.
"""

import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial
from typing import Concatenate, ParamSpec

from sqlalchemy import Connection

from mentee.classifier.fit import MIN_TESTED, Fit
from mentee.learning import distil as distilling
from mentee.learning import estimates
from mentee.learning.contrast import distil_by_contrast
from mentee.learning.critique import (
    Critic,
    critic_for,
    critique_lessons,
    critique_limit,
    due_for_critique,
    most_instructive,
)
from mentee.learning.options import LearnConfig
from mentee.learning.report import LearningReport, note_failure
from mentee.learning.trials import (
    DEFAULT_TRIALS,
    TrialRunner,
    is_quick_to_test,
    is_weighed_by_the_probe,
    is_worth_testing,
    try_rules,
)
from mentee.memory import lessons, tasks
from mentee.memory.derived import items, states
from mentee.memory.derived.learning_journal import drop_replies, lessons_begun
from mentee.memory.guidance import versions
from mentee.memory.migrations.format_3 import adopt_overrides
from mentee.memory.records import Lesson
from mentee.memory.store import TaskStore
from mentee.messages import Fix, notify, option
from mentee.models.calls.run import Run
from mentee.models.errors import CallError
from mentee.prediction.engine import Engine
from mentee.prediction.fitter import Wait
from mentee.prediction.strategies.classifying import AUTO, missing_probe
from mentee.session import TaskContext
from mentee.task import Task
from mentee.util.text import counted

_TOKENS_TO_KNOW_THE_PACE = 200
_GROWTH_TO_TEST_AGAIN = 2

log = logging.getLogger(__name__)

Arguments = ParamSpec("Arguments")
WriteCritiques = Callable[[TaskContext, Critic, Sequence[Lesson], LearningReport], Awaitable[None]]


@dataclass(frozen=True)
class Training:
    """What the steps of one run share."""

    engine: Engine
    report: LearningReport
    given_run: Run | None

    @property
    def context(self) -> TaskContext:
        return self.engine.context

    @property
    def store(self) -> TaskStore:
        return self.engine.store

    def run(self, journalled_for: Task | None = None) -> Run:
        """The caller's run, or else one that may keep its replies in the memory until they are used."""
        journal = self.store.learning_journal(journalled_for) if journalled_for else None
        return self.given_run or Run(self.context.caller, journal)

    async def fit(self) -> Fit:
        """The current fit. That of a record's fields is not stored, so it is left to the first prediction."""
        task = await self.store.task()
        if task.fields:
            return Fit(task.version)
        return await self.engine.fitter.get(self.run(), task, Wait.ALWAYS)

    def note_failed_trial(self, error: CallError) -> None:
        note_failure(self.report, error, "No trial")

    async def drop_used_replies(self, lesson_keys: Sequence[int]) -> None:
        if lesson_keys and not self.report.can_retry:
            await self.store.whole.write(drop_replies, lesson_keys)


Step = Callable[[Training], Awaitable[None]]


async def train(
    engine: Engine, steps: Iterable[Step], report: LearningReport, run: Run | None = None
) -> None:
    """Take the steps in order. Calls that fail go into the report, and the steps that can go on do."""
    if overrides := engine.context.templates.overrides:
        await engine.store.whole.write(partial(adopt_overrides, engine.store.name, overrides))
    training = Training(engine, report, run)
    for each in steps:
        await each(training)


def step(
    title: str,
) -> Callable[[Callable[Concatenate[Training, Arguments], Awaitable[None]]], Callable[Arguments, Step]]:
    """Make a function into one that takes its other arguments and returns a step. A failed call ends that."""

    def declare(
        work: Callable[Concatenate[Training, Arguments], Awaitable[None]],
    ) -> Callable[Arguments, Step]:
        def with_arguments(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Step:
            async def take(training: Training) -> None:
                try:
                    await work(training, *args, **kwargs)
                except CallError as error:
                    note_failure(training.report, error, f"{title} is unfinished")

            return take

        return with_arguments

    return declare


@step("Embedding")
async def embed(training: Training) -> None:
    """Give each lesson a vector, and bring a large task's index up to date."""
    await training.engine.retriever.embed_missing(training.run())
    await training.engine.retriever.update_index()


@step("Dropping the probe")
async def drop_unused_states(training: Training, planned: Task) -> None:
    """Drop the hidden states of a task that has lost its probe, or its fit would count on them."""

    def drop(connection: Connection, task: Task) -> None:
        items.drop(connection, task, "state")
        tasks.change(connection, task)

    if planned.settings.probe or not await training.store.read(states.commonest_basis):
        return
    if planned.settings.model and not await training.context.probe_model(planned):
        await training.store.change(drop)


@step("Reading the lessons")
async def probe(training: Training) -> None:
    """Have the embedded model read the lessons, if `auto` can probe this task."""
    task = await training.store.task()
    await missing_probe(training.engine, task)
    if reader := await training.engine.state_reader_for_auto(task):
        await training.engine.fitter.get(training.run(), task, Wait.IF_DUE, reader)


@step("Fitting auto")
async def forecast(training: Training, taught: Sequence[Lesson], config: LearnConfig) -> None:
    """Say how accurate the task should be already, and how long the other steps will take."""
    if training.report.problems:
        return
    context, info = training.context, (await training.fit()).info
    if info.estimate:
        tested = counted(info.estimate.n, "lesson")
        log.info("Ready to answer. Expect %s, going by %s, each left out in turn.", info.estimate, tested)
    elif len(info.left_out.keys) >= MIN_TESTED:
        log.info(
            "Ready to answer. There is no estimate of its accuracy yet: that takes %d lessons that are "
            "neither near-copies nor picked for being hard, and it has %d.",
            *(MIN_TESTED, len(info.left_out.tested)),
        )
    if not config.needs_model:
        return
    task, spent = await training.store.task(), context.caller.budget.spent
    model = await context.model(task)
    if model.is_serial and info.probed and spent.input_tokens >= _TOKENS_TO_KNOW_THE_PACE:
        usage = await estimates.learning_usage(context, task, taught, (), config)
        seconds = estimates.embedded_seconds(usage, spent, context.caller.concurrency(model))
        if seconds >= 30:
            log.info(
                "The rest should take up to %s. You can stop now, and go on later.",
                counted(max(round(seconds / 60), 1), "minute"),
            )


@step("Choosing what to critique")
async def critique(
    training: Training,
    candidates: Sequence[Lesson],
    max_critiques: int | None = None,
    write: WriteCritiques = critique_lessons,
) -> None:
    """Critique the candidates that teach most. Another `write` can hand them to other processes."""
    report, critic = training.report, await critic_for(training.context, await training.store.task())
    limit, spec = critique_limit(critic, max_critiques), critic.reviewer.model.spec
    due, room = due_for_critique(candidates, spec, limit)
    if len(due) > room:
        if max_critiques is None:
            notify(
                f"Only the {limit} examples that teach most get a critique; the rest keep their labels.",
                Fix("{} changes that.", option("max_critiques"), client=""),
                level=logging.INFO,
            )
        due = await _most_worth_a_critique(training, due, room) if room else []
    await write(training.context, critic, due, report)
    if report.has_no_usable_critique:
        notify(
            f"No reply of {spec} held a critique.",
            Fix("Check that it is a chat model, or choose another {}.", option("critic")),
        )


async def _most_worth_a_critique(training: Training, due: list[Lesson], room: int) -> list[Lesson]:
    """First come those that are partly paid for, and those that a person has spent words on."""
    begun = await training.store.read(lessons_begun)
    first = [lesson for lesson in due if lesson.key in begun or lesson.source != "file" or lesson.note]
    taken = {lesson.key for lesson in first}
    others = [lesson for lesson in due if lesson.key not in taken]
    first = sorted(first, key=lambda lesson: lesson.key not in begun)[:room]
    return first + most_instructive(others, await training.fit(), room - len(first))


@step("Distilling")
async def distil(training: Training) -> None:
    """Turn the critiques into guidance, unless some are still in a provider's batch."""
    if not training.report.is_waiting:
        async with _noting_new_guidance(training):
            await distilling.distil(training.context, training.given_run)


@step("Testing the rules")
async def probe_with_the_rules(training: Training) -> None:
    """Have the probe read the distilled rules, and keep them if that helps the other lessons."""
    store, task = training.store, await training.store.task()
    reader = await training.engine.state_reader_for_auto(task)
    rules, size = await store.read(versions.summary_rules), await store.count()
    if not (reader and rules) or task.fields or training.report.can_retry:
        return
    guided, last = reader.reading(rules), await store.read(states.last_test)
    is_tested = last.basis == guided.basis and size < _GROWTH_TO_TEST_AGAIN * last.among
    if is_tested or size - await store.read(lessons.count_critiqued) < MIN_TESTED:
        return
    await reader.reading(()).lesson_states(training.run())
    helps = await training.engine.fitter.is_helped(training.run(), guided)
    test = states.GuidanceTest(guided.basis, size, [rule.digest for rule in rules if helps])
    await store.whole.write(states.save_test, task, test, guided.chunks)
    outcome = "help the probe, so it reads them" if helps else "do not help the probe, so it goes without"
    log.info("On lessons that they did not come from, the distilled rules %s.", outcome)


@step("Remembering the models")
async def remember_models(training: Training, planned: Task) -> None:
    """Have the task remember this run's models, now that they have worked."""
    await training.store.change(
        tasks.set_settings, model=planned.settings.model, critic=planned.settings.critic
    )


@step("Testing the rules")
async def try_the_rules(training: Training, even_if_slow: bool = True) -> None:
    """Distil more rules by contrast, and test all on lessons that they did not come from."""
    context, task = training.context, await training.store.task()
    if training.report.can_retry or not (even_if_slow or is_quick_to_test(await context.model(task))):
        return
    fit, run = await training.fit(), training.run(task)
    if is_worth_testing(fit):
        async with _noting_new_guidance(training):
            await distil_by_contrast(context, run, fit)
        await training.drop_used_replies(await try_rules(context, run, fit, training.note_failed_trial))


@step("Fitting auto")
async def try_the_model(
    training: Training, max_lessons: int = DEFAULT_TRIALS, is_asked_for: bool = True
) -> None:
    """Have the model answer some lessons without seeing them, unless they are only half made."""
    context, task = training.context, await training.store.task()
    is_needless = is_weighed_by_the_probe(await context.model(task), task, await training.store.count())
    if not training.report.can_retry and (is_asked_for or not is_needless):
        fit, run = await training.fit(), training.run(task)
        trials = TrialRunner(context, training.engine.retriever, run, training.note_failed_trial)
        await training.drop_used_replies(await trials.complete(fit, max_lessons))


@step("Fitting auto")
async def fit(training: Training) -> None:
    """Fit `auto` to all that is known now, and say which of the guide's targets the lessons cannot show."""
    for threshold in (await training.fit()).info.thresholds.get(AUTO.name, ()):
        if not threshold.is_supported:
            notify(
                f"The lessons cannot show yet that '{threshold.label}' reaches its {threshold.metric}.",
                "Label more rows of it.",
            )


@asynccontextmanager
async def _noting_new_guidance(training: Training) -> AsyncIterator[None]:
    before = await training.store.read(versions.latest)
    yield
    training.report.guidance_changed |= (await training.store.read(versions.latest)).number != before.number
