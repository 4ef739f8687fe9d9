"""Does one job: learns from the training questions, then answers the test questions in every way asked.

All its replies are journalled, so doing it again costs only the calls that are new.
"""

import asyncio
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TypeVar

from mentee.core.prompts import Templates
from mentee.core.session import ModelChoice, Session, TaskContext
from mentee.learner.auto.trials import DEFAULT_TRIALS
from mentee.learner.engine import Engine
from mentee.learner.evaluation.suggestibility import SuggestibilityTest
from mentee.learner.prediction import Prediction, failed, raise_if_failed
from mentee.learner.report import LearningReport
from mentee.learner.train import Trainer, TrainingPlan
from mentee.memory.export_format import LessonRecord, TaskRecord
from mentee.memory.importer import TaskImport, import_task
from mentee.memory.records import Lesson
from mentee.memory.teaching import label_in
from mentee.models.base import Vectors
from mentee.models.calls.caller import Stop
from mentee.models.errors import CallError, Failure, Rejected, error_for
from mentee.progress import Advance
from mentee.study import exports
from mentee.study.job import Job
from mentee.study.metering import MeteredRun, Replies
from mentee.study.results import CUT_OFF, DONE, FAILED, REFUSED, UNUSABLE, Cell, Tally, outcome_of
from mentee.study.variants import Variant
from mentee.util.concurrency import for_each

Result = TypeVar("Result")


@dataclass
class Errors:
    causes: Counter[str] = field(default_factory=Counter)
    can_retry: bool = False

    def note(self, cause: object, can_retry: bool) -> None:
        self.causes[str(cause)] += 1
        self.can_retry |= can_retry


@dataclass(frozen=True)
class Shared:
    """What one model's jobs have in common."""

    session: Session
    templates: Templates
    stop: Stop
    turns: asyncio.Semaphore
    """Keeps prompts from being built long before they can be sent."""
    advance: Advance
    errors: Errors


class JobRunner:
    def __init__(self, job: Job, shared: Shared, replies: Replies) -> None:
        self._job, self._shared, self._pool = job, shared, shared.session.models
        self._vectors: dict[str, Vectors] = {}
        self._new_run = partial(MeteredRun, self._pool.caller, replies, shared.stop, self._vectors)
        self._obstacle: CallError | None = None
        self.lessons: list[Lesson] = list(job.lessons)
        self.guidance: Sequence[str] = ()
        self.predictions: dict[str, list[Prediction]] = {}
        self.cell = Cell(
            model=job.model,
            is_reasoning=bool(job.models.answerer.thinking_tokens),
            dataset=job.split.dataset,
            split=job.split.name,
            repeat=job.repeat,
            train=len(job.split.train),
            test=len(job.split.test),
        )

    async def do(self) -> None:
        job, began = self._job, time.monotonic()
        if job.borrowed:
            self.lessons, tallies = exports.read_lessons(job.borrowed, self.lessons)
            self.cell.learning |= tallies
        else:
            await self._learn()
        sizes = sorted({100, *(variant.percent for variant in job.variants)}, reverse=True)
        await self._embed_all()
        await self._together([partial(self._at_size, percent) for percent in sizes])
        self.cell.answers = {variant.name: self.cell.answers[variant.name] for variant in job.variants}
        self.cell.seconds = round(time.monotonic() - began, 1)

    async def _learn(self) -> None:
        job = self._job
        critic = job.critic(self._shared.templates, job.models.first)
        runs = {stage: self._new_run() for stage in ("first_answers", "critiques") if stage in job.stages}

        async def learn_one(at: int) -> dict[str, str]:
            outcomes: dict[str, str] = dict.fromkeys(runs, FAILED)
            try:
                if run := runs.get("first_answers"):
                    first = await critic.answerer.ask(run, job.split.train[at], (), time.time())
                    raise_if_failed(first)
                    self.lessons[at] = replace(self.lessons[at], first_answer=first.label)
                    outcomes["first_answers"] = outcome_of(first, self.lessons[at].label)
                if run := runs.get("critiques"):
                    review = await critic.critique(run, self.lessons[at])
                    self.lessons[at] = replace(self.lessons[at], critique=review.critique)
                    outcomes["critiques"] = (
                        DONE if review.critique else CUT_OFF if review.is_cut_off else UNUSABLE
                    )
            except CallError as fault:
                self._shared.errors.note(fault, fault.can_retry)
                # Answers drawn from half-learned lessons would have to be paid for again.
                self._obstacle = fault if fault.can_retry else self._obstacle
                return (
                    outcomes
                    if fault.can_retry
                    else {stage: it.replace(FAILED, REFUSED) for stage, it in outcomes.items()}
                )
            return outcomes

        rows = await self._each(len(self.lessons), learn_one) if runs else []
        for stage, run in runs.items():
            self.cell.learning[stage] = Tally.of([row[stage] for row in rows], run.used)

    async def _embed_all(self) -> None:
        """Once, before the variants that share the vectors start together."""
        job = self._job
        if any(one.config.lessons_wanted and not one.is_suggestion for one in job.variants):
            texts = [
                job.task.text_to_embed(one.input, one.options) for one in (*job.split.train, *job.split.test)
            ]
            try:
                await self._new_run().embed(await self._pool.embedder(job.plan.embedder), texts)
            except CallError as fault:
                self._obstacle = fault if fault.can_retry else self._obstacle

    async def _at_size(self, percent: int) -> None:
        job = self._job
        engine = Engine(await self._memory_with(percent))
        variants = [one for one in job.variants if one.percent == percent and not one.is_suggestion]
        guided = [one for one in variants if one.strategy.needs.guidance]

        async def distil_and_answer() -> None:
            obstacle = self._obstacle or await self._distil(engine, percent)
            await self._together([partial(self._answer, engine, one, obstacle) for one in guided])

        wants_guidance = guided or (percent == 100 and "distilling" in job.stages)
        plain = [one for one in variants if one not in guided]
        await self._together(
            [
                *([distil_and_answer] if wants_guidance else []),
                *(partial(self._answer, engine, one, self._obstacle if one.needs else None) for one in plain),
            ]
        )

    async def _memory_with(self, percent: int) -> TaskContext:
        job = self._job
        task, chosen = job.task, job.subset(percent)
        header = TaskRecord(
            task_kind=task.kind, instruction=task.instruction, labels=task.labels, settings=task.settings
        )
        records = {one.id: LessonRecord(**vars(one)) for one in self.lessons if one.id in chosen}
        name = f"{task.name} {percent}%"
        await self._shared.session.writer.write(lambda c: import_task(c, name, TaskImport(header, records)))
        models = ModelChoice(job.model, job.plan.distiller or job.plan.critic, job.plan.embedder)
        return TaskContext(self._shared.session, name, models, self._shared.templates)

    async def _train(self, engine: Engine, plan: TrainingPlan, run: MeteredRun) -> list[CallError]:
        report = LearningReport()
        await Trainer(engine.resources, run).train(plan, report)
        return [error_for(failure, message) for failure, message in report.failures.items()]

    async def _distil(self, engine: Engine, percent: int) -> CallError | None:
        run = self._new_run()
        obstacle = next(iter(await self._train(engine, TrainingPlan(distil=True), run)), None)
        rules = () if obstacle else (await engine.resources.retriever.view()).rules
        if not (obstacle or rules):
            obstacle = Rejected("there is no usable critique to distil")
        if obstacle and obstacle.failure is Failure.UNUSABLE:
            obstacle = Rejected(str(obstacle))  # Its replies are journalled, so the same one would come back.
        outcome = DONE
        if obstacle:
            self._shared.errors.note(obstacle, obstacle.can_retry)
            outcome = FAILED if obstacle.can_retry else REFUSED
        if percent == 100:
            self.guidance = rules
            self.cell.learning["distilling"] = Tally.of([outcome], run.used)
        return obstacle

    async def _try_the_model(self, engine: Engine) -> CallError | None:
        """A lesson that the provider refuses is left out, and is no obstacle."""
        run = self._new_run()
        errors = await self._train(engine, TrainingPlan(max_trials=DEFAULT_TRIALS, fit=True), run)
        obstacle = next((error for error in errors if not error.failure.is_about_input), None)
        self.cell.learning["trials"] = Tally.of([FAILED if obstacle else DONE], run.used)
        return obstacle

    async def _answer(self, engine: Engine, variant: Variant, obstacle: CallError | None) -> None:
        job, run, test = self._job, self._new_run(), self._job.split.test
        if variant.strategy.needs.trials and not obstacle:
            obstacle = await self._try_the_model(engine)
        found = [] if obstacle else await engine.predictor.prepare(run, test, variant.config)

        async def answer_one(at: int) -> Prediction:
            if obstacle:
                return failed(test[at], variant.name, obstacle)
            return await engine.predictor.answer(run, test[at], variant.config, found[at])

        self._keep(variant, await self._each(len(test), answer_one), run)
        if variant.name == "zero_shot":
            await self._together([partial(self._suggest, one) for one in job.variants if one.is_suggestion])

    async def _suggest(self, variant: Variant) -> None:
        job, run, test = self._job, self._new_run(), self._job.split.test
        suggesting = SuggestibilityTest(job.critic(self._shared.templates, job.models.answerer), job.seed)
        first = self.predictions["zero_shot"]
        answers = await self._each(
            len(test), lambda at: suggesting.answer(run, test[at], first[at], variant.name)
        )
        self._keep(variant, answers, run)

    def _keep(self, variant: Variant, predictions: list[Prediction], run: MeteredRun) -> None:
        job = self._job
        truths = (label_in(job.task, example) for example in job.split.test)
        self.predictions[variant.name] = predictions
        self.cell.answers[variant.name] = Tally.of(list(map(outcome_of, predictions, truths)), run.used)
        for prediction in predictions:
            if prediction.status == "failed":
                self._shared.errors.note(prediction.error, prediction.can_retry)

    async def _each(self, rows: int, work: Callable[[int], Awaitable[Result]]) -> list[Result]:
        results: dict[int, Result] = {}

        async def do_one(at: int) -> None:
            async with self._shared.turns:
                results[at] = await work(at)
            self._shared.advance(1)

        width = self._pool.caller.concurrency(self._job.models.answerer)
        await for_each(range(rows), do_one, lambda: width)
        return [results[at] for at in range(rows)]

    async def _together(self, parts: Sequence[Callable[[], Awaitable[None]]]) -> None:
        """In turn on the embedded model, whose prompt cache would otherwise keep missing."""

        async def do_part(part: Callable[[], Awaitable[None]]) -> None:
            await part()

        await for_each(parts, do_part, lambda: 1 if self._job.models.is_serial else len(parts))
