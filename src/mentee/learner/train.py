"""The one pipeline that follows the storing of labels: embed, probe, critique, distil, test, try, fit.

Each step saves as it goes and looks at the memory to see what is left, so running again always resumes.
"""

import logging
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from sqlalchemy import Connection

from mentee.core.session import TaskContext
from mentee.learner import cost
from mentee.learner.active import most_instructive
from mentee.learner.auto.fit import Fit
from mentee.learner.auto.rule_trials import is_worth_testing, tests_rules, try_rules
from mentee.learner.auto.trials import TrialRunner
from mentee.learner.contrast import distil_by_contrast
from mentee.learner.critique import Critic, Review, critic_for, critique_limit, due_for_critique
from mentee.learner.distil import distil
from mentee.learner.options import LearnConfig
from mentee.learner.report import LearningReport, note_failure, noting_failure
from mentee.learner.strategies import Resources
from mentee.memory import lessons, states, tasks, versions
from mentee.memory.altering import save_review
from mentee.memory.learning_journal import LearningJournal, drop_replies, lessons_begun
from mentee.memory.migrations.format_3 import adopt_overrides
from mentee.memory.records import Lesson
from mentee.models.calls.run import Run
from mentee.models.errors import CallError, CapReached, UnusableReply
from mentee.progress import Advance
from mentee.task import Task
from mentee.util.concurrency import for_each
from mentee.util.statistics import wilson_interval
from mentee.util.text import counted
from mentee.util.wording import argument

log = logging.getLogger(__name__)

_LESSONS_FOR_A_FORECAST = 10
_TOKENS_TO_KNOW_THE_PACE = 200

WriteCritiques = Callable[[Critic, Sequence[Lesson], LearningReport], Awaitable[None]]


@dataclass(frozen=True)
class TrainingPlan:
    """The steps to take, and how far to take them."""

    embed: bool = False
    probe: bool = False
    """Whether the embedded model reads the lessons, if `auto` can probe this task."""
    forecast: bool = False
    """Whether to say, as soon as the task can answer, how accurate it should be."""
    to_critique: Sequence[Lesson] = ()
    pending_corrections: bool = False
    """Whether corrections that were stored without a critique get theirs too."""
    max_critiques: int | None = 0
    """None for the default."""
    distil: bool = False
    test_rules: bool | None = False
    """Whether rules are also distilled by contrast, and all are tested. With None, unless that is slow."""
    max_trials: int = 0
    fit: bool = False
    models_of: Task | None = None
    """The task with the models that it should remember, once they have worked."""

    @classmethod
    def of(cls, config: LearnConfig, taught: Sequence[Lesson], planned: Task) -> "TrainingPlan":
        """All that `learn` does."""
        return cls(
            embed=True,
            probe=config.needs_model or config.probe not in (None, "none"),
            forecast=config.needs_model,
            to_critique=taught,
            pending_corrections=True,
            max_critiques=config.max_critiques,
            distil=config.distil and config.max_critiques != 0,
            test_rules=config.rule_tests,
            max_trials=config.trial_limit,
            fit=True,
            models_of=planned,
        )


class Trainer:
    def __init__(
        self, resources: Resources, run: Run | None = None, write_critiques: WriteCritiques | None = None
    ) -> None:
        """Without a `run`, replies are journalled in the memory until their results are saved.

        `write_critiques` lets other processes do that step.
        """
        self._resources, self._context, self._run = resources, resources.context, run
        self._write_critiques = write_critiques or partial(critique_lessons, resources.context)

    async def train(self, plan: TrainingPlan, report: LearningReport) -> None:
        """Calls that fail go into the report, and the steps that can go on without them do."""
        await self._adopt_overrides()
        retriever = self._resources.retriever
        if plan.embed:
            with noting_failure(report, "Embedding"):
                await retriever.embed_missing(self._run or Run(self._context.caller))
            await retriever.update_index()
        if plan.models_of:
            await self._drop_unused_states(plan.models_of)
        if plan.probe:
            with noting_failure(report, "Reading the lessons"):
                await self._probe()
        if plan.forecast and not report.problems:
            with noting_failure(report, "Fitting auto"):
                await self._forecast(plan)
        if plan.max_critiques != 0:
            with noting_failure(report, "Choosing what to critique"):
                await self._critique(plan, report)
        if plan.distil and not report.is_waiting:
            await self._distil(report)
        if plan.models_of:
            await self._context.write(partial(_remember_models, plan.models_of))
        with noting_failure(report, "Testing the rules"):
            await self._test_rules(plan, report)
        with noting_failure(report, "Fitting auto"):
            if plan.max_trials and not report.can_retry:  # Trials would judge lessons that are half made.
                await self._try_the_model(plan.max_trials, report)
            if plan.fit:
                await self._fit()

    async def _adopt_overrides(self) -> None:
        if overrides := self._context.templates.overrides:
            await self._context.write(partial(adopt_overrides, self._context.name, overrides))

    async def _drop_unused_states(self, planned: Task) -> None:
        """Without a probe, a fit on its states would describe answers that `auto` cannot give."""
        context = self._context
        if planned.settings.probe or not await context.read(partial(states.commonest_basis, task=planned)):
            return
        if planned.settings.model and not await context.probe_model(planned):
            await context.write(partial(_drop_states, planned))

    async def _probe(self) -> None:
        task = (await self._resources.retriever.view()).task
        reader = await self._resources.state_reader_for_auto(task)
        run = self._run or Run(self._context.caller)
        if reader and task.fields:
            await self._resources.field_fitter.current(run, task, reader)
        elif reader:
            await self._resources.fitter.with_probe(run, reader)

    async def _forecast(self, plan: TrainingPlan) -> None:
        fit = await self._fit()
        size = len(fit.info.left_out.keys)
        if size >= _LESSONS_FOR_A_FORECAST:
            low, high = wilson_interval(fit.info.right, size)
            log.info(
                "Ready to answer. Expect about %.0f%% right (%.0f to %.0f), "
                "going by %s, each left out in turn.",
                100 * fit.info.right / size,
                100 * low,
                100 * high,
                counted(size, "lesson"),
            )
        task, spent = await self._context.task(), self._context.caller.budget.spent
        model = await self._context.model(task)
        if model.is_serial and fit.info.probed and spent.input_tokens >= _TOKENS_TO_KNOW_THE_PACE:
            config = LearnConfig(max_critiques=plan.max_critiques, distil=plan.distil, trials=plan.max_trials)
            usage = await cost.learning_usage(self._context, task, plan.to_critique, (), config)
            seconds = cost.embedded_seconds(usage, spent, self._context.caller.concurrency(model))
            if seconds >= 30:
                log.info(
                    "Critiques and trials should take up to %s more. You can stop now, and go on later.",
                    counted(max(round(seconds / 60), 1), "minute"),
                )

    async def _critique(self, plan: TrainingPlan, report: LearningReport) -> None:
        task, candidates = await self._context.task(), plan.to_critique
        critic = await critic_for(self._context, task)
        if plan.pending_corrections:
            corrections = await self._context.read(partial(lessons.unreviewed_corrections, task=task))
            candidates = list({lesson.key: lesson for lesson in (*corrections, *candidates)}.values())
        limit = critique_limit(critic, plan.max_critiques)
        due, room = due_for_critique(candidates, critic.reviewer.model.spec, limit)
        if len(due) > room:
            if plan.max_critiques is None:
                log.info(
                    "Only the %d examples that teach most get a critique; the rest keep their labels. "
                    "%s changes that.",
                    limit,
                    argument("max_critiques"),
                )
            due = await self._most_worth_a_critique(task, due, room) if room else []
        await self._write_critiques(critic, due, report)
        if report.has_no_usable_critique:
            log.warning(
                "No reply of %s held a critique. Check that it is a chat model, or choose another %s.",
                critic.reviewer.model.spec,
                argument("critic"),
            )

    async def _most_worth_a_critique(self, task: Task, due: list[Lesson], room: int) -> list[Lesson]:
        """First come those that are partly paid for, and those that a person has spent words on."""
        begun = await self._context.read(partial(lessons_begun, task=task))
        first = [lesson for lesson in due if lesson.key in begun or lesson.source != "file" or lesson.note]
        taken = {lesson.key for lesson in first}
        others = [lesson for lesson in due if lesson.key not in taken]
        first = sorted(first, key=lambda lesson: lesson.key not in begun)[:room]
        return first + most_instructive(others, await self._fit(), room - len(first))

    async def _distil(self, report: LearningReport) -> None:
        before = await self._context.read(self._guidance_version)
        with noting_failure(report, "Distilling"):
            await distil(self._context, self._run)
        report.guidance_changed = await self._context.read(self._guidance_version) != before

    async def _test_rules(self, plan: TrainingPlan, report: LearningReport) -> None:
        if plan.test_rules is False or report.can_retry:
            return
        context, task = self._context, await self._context.task()
        if not tests_rules(plan.test_rules, await context.model(task)):
            return
        fit = await self._fit()
        if not is_worth_testing(fit):
            return
        run, before = self._run or _journalled_run(context, task), await context.read(self._guidance_version)
        await distil_by_contrast(context, run, fit)
        report.guidance_changed |= await context.read(self._guidance_version) != before
        tried = await try_rules(context, run, fit, partial(note_failure, report, consequence="No trial"))
        if tried and not report.can_retry:
            await context.write(partial(drop_replies, lesson_keys=tried))

    def _guidance_version(self, connection: Connection) -> int:
        return versions.latest(connection, tasks.require(connection, self._context.name)).number

    async def _try_the_model(self, max_trials: int, report: LearningReport) -> None:
        context, fit = self._context, await self._fit()
        run = self._run or _journalled_run(context, await context.task())
        on_failure = partial(note_failure, report, consequence="No trial")
        tried = await TrialRunner(context, self._resources.retriever, run, on_failure).complete(
            fit, max_trials
        )
        if tried and not report.can_retry:
            await context.write(partial(drop_replies, lesson_keys=tried))

    async def _fit(self) -> Fit:
        task = (await self._resources.retriever.view()).task
        return await self._resources.fitter.current(self._run or Run(self._context.caller), task)


async def critique_lessons(
    context: TaskContext, critic: Critic, due: Sequence[Lesson], report: LearningReport
) -> None:
    """Take lessons through the critic, many at once, and save each as it is done."""
    if due:
        await _CritiqueRunner(context, critic, report).run(due)


class _CritiqueRunner:
    def __init__(self, context: TaskContext, critic: Critic, report: LearningReport) -> None:
        self._context, self._critic, self._report = context, critic, report
        self._task = critic.reviewer.task
        self._run = _journalled_run(context, self._task)
        self._cap: CapReached | None = None

    async def run(self, due: Sequence[Lesson]) -> None:
        caller = self._context.caller
        models = {self._critic.answerer.model, self._critic.reviewer.model}
        typical = sorted(due, key=lambda lesson: len(str(lesson.input)))[len(due) // 2]
        each = cost.review_usage(self._critic, typical)
        cost.warn_if_capped(caller.budget, each, len(due), "example")
        for model in models:
            await caller.start(model)
        # The embedded model reuses the first answer's prompt only if it is still cached.
        # A hosted one needs work waiting.
        widest = max(caller.concurrency(model) * (1 if model.is_serial else 2) for model in models)
        with self._context.progress.track("Critiquing", len(due)) as advance:
            # Near a cap, only as many start as can finish: half a review is of no use yet.
            await for_each(
                due, partial(self._review, advance), lambda: min(widest, caller.budget.covers(each))
            )

    async def _review(self, advance: Advance, lesson: Lesson) -> None:
        try:
            if self._cap:
                raise self._cap.with_traceback(None)
            # Another process may have forgotten, relabelled or critiqued it since the run began.
            current = (await self._context.read(partial(lessons.by_keys, keys=[lesson.key]))).get(lesson.key)
            if current and current.label == lesson.label and not current.critique:
                await self._save(current, await self._critic.review(self._run, current))
        except CallError as error:
            if isinstance(error, CapReached):
                self._cap = error
            note_failure(self._report, error, "No critique")
        advance(1)

    async def _save(self, lesson: Lesson, review: Review) -> None:
        critic = None if review.is_cut_off else self._critic.reviewer.model.spec

        def save(connection: Connection) -> bool:
            drop_replies(connection, [lesson.key])
            return save_review(connection, self._task, lesson, review.first_answer, review.critique, critic)

        is_saved = await self._context.write(save)
        if review.is_cut_off:
            note_failure(self._report, UnusableReply(review.problem or ""), "No critique")
        elif is_saved and review.critique:
            self._report.critiques += 1
        elif is_saved:
            self._report.unusable_critiques += 1


def _journalled_run(context: TaskContext, task: Task) -> Run:
    return Run(context.caller, LearningJournal(context.database, context.session.writer, task))


def _drop_states(task: Task, connection: Connection) -> None:
    states.drop_all(connection, task)
    tasks.change(connection, task)


def _remember_models(planned: Task, connection: Connection) -> None:
    task = tasks.find(connection, planned.name)
    if task is None:
        return
    settings = replace(task.settings, model=planned.settings.model, critic=planned.settings.critic)
    if settings != task.settings:
        tasks.change(connection, task, settings=settings)
