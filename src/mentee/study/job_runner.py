"""Does one job: learns from the training questions, then answers the test questions in every way asked.

All its replies are journalled, so doing it again costs only the calls that are new.
"""

import asyncio
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TypeVar

from mentee.evaluation.suggestibility import SuggestibilityTest
from mentee.learning import steps
from mentee.learning.critique import Review
from mentee.learning.report import LearningReport
from mentee.memory.store import Store, TaskStore
from mentee.memory.teaching import label_in
from mentee.memory.transfer.export_format import LessonRecord, TaskRecord
from mentee.memory.transfer.export_reader import TaskImport
from mentee.memory.transfer.importer import import_task
from mentee.models.base import Vectors
from mentee.models.calls.caller import Stop
from mentee.models.errors import CallError, Failure, Rejected, error_for
from mentee.models.templates import Templates
from mentee.prediction import predict
from mentee.prediction.engine import Engine
from mentee.prediction.prediction import Prediction, failed, raise_if_failed
from mentee.progress import Advance
from mentee.session import ModelChoice, ModelPool, TaskContext
from mentee.study.cost import MeteredRun, Replies
from mentee.study.export_tree import read_learned
from mentee.study.exports import Learned
from mentee.study.job import Job
from mentee.study.plan import OURS, VARIANTS, Variant
from mentee.study.results import CUT_OFF, DONE, FAILED, REFUSED, UNUSABLE, Cell, Tally, outcome_of
from mentee.usage import Usage
from mentee.util.concurrency import for_each

Result = TypeVar("Result")
Part = Callable[[], Coroutine[object, object, None]]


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

    store: Store
    models: ModelPool
    templates: Templates
    stop: Stop
    turns: asyncio.Semaphore
    """This keeps prompts from being built long before they can be sent."""
    advance: Advance
    errors: Errors


def _outcome_of_review(review: Review) -> str:
    if review.critique:
        return DONE
    return CUT_OFF if review.is_cut_off else UNUSABLE


class JobRunner:
    def __init__(self, job: Job, shared: Shared, replies: Replies) -> None:
        self._job, self._shared, self._pool = job, shared, shared.models
        vectors: dict[str, Vectors] = {}
        self._new_run = partial(MeteredRun, self._pool.caller, replies, shared.stop, vectors)
        self._blocking_error: CallError | None = None
        self.learned = Learned(list(job.lessons))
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
            self.learned = await asyncio.to_thread(read_learned, job.borrowed, job.lessons)
        else:
            await self._learn()
        self.cell.learning |= self.learned.tallies
        sizes = sorted({100, *(variant.percent for variant in job.variants)}, reverse=True)
        await self._embed_all()
        await self._run_parts([partial(self._at_size, percent) for percent in sizes])
        self.cell.answers = {variant.name: self.cell.answers[variant.name] for variant in job.variants}
        self.cell.seconds = round(time.monotonic() - began, 1)

    async def _learn(self) -> None:
        job, lessons, usage = self._job, self.learned.lessons, self.learned.usage
        critic = job.critic(self._shared.templates, job.models.first)
        stages = [stage for stage in ("first_answers", "critiques") if stage in job.stages]

        async def learn_one(i: int) -> dict[str, str]:
            runs = {stage: self._new_run() for stage in stages}
            outcomes: dict[str, str] = dict.fromkeys(runs, FAILED)
            try:
                if "first_answers" in runs:
                    example = job.split.train[i]
                    first = await critic.answerer.ask(runs["first_answers"], example, (), time.time())
                    raise_if_failed(first)
                    lessons[i] = replace(lessons[i], first_answer=first.label)
                    outcomes["first_answers"] = outcome_of(first, lessons[i].label)
                if "critiques" in runs:
                    review = await critic.critique(runs["critiques"], lessons[i])
                    lessons[i] = replace(lessons[i], critique=review.critique)
                    outcomes["critiques"] = _outcome_of_review(review)
            except CallError as error:
                self._shared.errors.note(error, error.can_retry)
                if not error.can_retry:
                    return {stage: outcome.replace(FAILED, REFUSED) for stage, outcome in outcomes.items()}
                # Answers drawn from half-learned lessons would have to be paid for again.
                self._blocking_error = error
            finally:
                usage[lessons[i].id] = {stage: run.used for stage, run in runs.items()}
            return outcomes

        rows = await self._map_rows(len(lessons), learn_one) if stages else []
        for stage in stages:
            used = sum((usage[lesson.id][stage] for lesson in lessons), Usage())
            self.learned.tallies[stage] = Tally.of([row[stage] for row in rows], used)

    async def _embed_all(self) -> None:
        """Embed every text once, before the variants that share the vectors start together."""
        job = self._job
        if any(variant.config.lessons_wanted and not variant.is_suggestion for variant in job.variants):
            try:
                await self._new_run().embed(await self._pool.embedder(job.plan.embedder), job.texts_to_embed)
            except CallError as error:
                if error.can_retry:
                    self._blocking_error = error

    async def _at_size(self, percent: int) -> None:
        job = self._job
        engine = Engine(await self._memory_with(percent))
        variants = [
            variant for variant in job.variants if variant.percent == percent and not variant.is_suggestion
        ]
        guided = [variant for variant in variants if variant.strategy.needs.guidance]

        async def distil_and_answer() -> None:
            blocking_error = self._blocking_error or await self._distil(engine, percent)
            await self._run_parts(
                [partial(self._answer, engine, variant, blocking_error) for variant in guided]
            )

        async def answer(variant: Variant) -> None:
            await self._answer(engine, variant, self._blocking_error if variant.needs else None)

        async def classify() -> None:
            """Each adds to the fit that they share, so a fixed order keeps their results repeatable."""
            for name in OURS:
                if VARIANTS[name] in variants:
                    await answer(VARIANTS[name])

        parts: list[Part] = []
        if guided or (percent == 100 and "distilling" in job.stages):
            parts.append(distil_and_answer)
        for variant in variants:
            if variant not in guided and variant.name not in OURS:
                parts.append(partial(answer, variant))
        await self._run_parts([*parts, classify])

    async def _memory_with(self, percent: int) -> TaskContext:
        job = self._job
        task, chosen = job.task, job.subset(percent)
        distiller = job.plan.distiller or job.plan.critic
        header = TaskRecord(
            task_kind=task.kind, instruction=task.instruction, labels=task.labels, settings=task.settings
        )
        records = {
            lesson.id: LessonRecord(**vars(lesson)) for lesson in self.learned.lessons if lesson.id in chosen
        }
        name = f"{task.name} {percent}%"
        await self._shared.store.write(import_task, name, TaskImport(header, records))
        models = ModelChoice(job.model, distiller, job.plan.embedder)
        return TaskContext(TaskStore(self._shared.store, name), self._pool, models, self._shared.templates)

    async def _train(self, engine: Engine, wanted: Sequence[steps.Step], run: MeteredRun) -> list[CallError]:
        report = LearningReport()
        await steps.train(engine, wanted, report, run)
        return [error_for(failure, each.cause, each.fix) for failure, each in report.first_errors.items()]

    async def _distil(self, engine: Engine, percent: int) -> CallError | None:
        run = self._new_run()
        blocking_error = next(iter(await self._train(engine, [steps.distil()], run)), None)
        rules = () if blocking_error else (await engine.retriever.view()).rules
        if not (blocking_error or rules):
            blocking_error = Rejected("there is no usable critique to distil")
        if blocking_error and blocking_error.failure is Failure.UNUSABLE:
            # Its replies are journalled, so the same one would come back.
            blocking_error = Rejected(blocking_error.cause, blocking_error.fix)
        outcome = DONE
        if blocking_error:
            self._shared.errors.note(blocking_error, blocking_error.can_retry)
            outcome = FAILED if blocking_error.can_retry else REFUSED
        if percent == 100:
            self.guidance = rules
            self.cell.learning["distilling"] = Tally.of([outcome], run.used)
        return blocking_error

    async def _try_the_model(self, engine: Engine) -> CallError | None:
        """A lesson that the provider refuses is left out, and blocks nothing."""
        run = self._new_run()
        errors = await self._train(
            engine, [steps.probe(), steps.try_the_model(is_asked_for=False), steps.fit()], run
        )
        blocking_error = next((error for error in errors if not error.failure.is_about_input), None)
        self.cell.learning["trials"] = Tally.of([FAILED if blocking_error else DONE], run.used)
        return blocking_error

    async def _answer(self, engine: Engine, variant: Variant, blocking_error: CallError | None) -> None:
        job, run, test = self._job, self._new_run(), self._job.split.test
        if variant.strategy.needs.trials and not blocking_error:
            blocking_error = await self._try_the_model(engine)
        found = [] if blocking_error else await predict.prepare(engine, run, test, variant.config)

        async def answer_one(i: int) -> Prediction:
            if blocking_error:
                return failed(test[i], variant.name, blocking_error)
            return await predict.answer(run, test[i], variant.config, found[i])

        self._record(variant, await self._map_rows(len(test), answer_one), run)
        if variant.name == "zero_shot":
            await self._run_parts(
                [partial(self._suggest, other) for other in job.variants if other.is_suggestion]
            )

    async def _suggest(self, variant: Variant) -> None:
        job, run, test = self._job, self._new_run(), self._job.split.test
        suggesting = SuggestibilityTest(job.critic(self._shared.templates, job.models.answerer), job.seed)
        first = self.predictions["zero_shot"]
        answers = await self._map_rows(
            len(test), lambda i: suggesting.answer(run, test[i], first[i], variant.name)
        )
        self._record(variant, answers, run)

    def _record(self, variant: Variant, predictions: list[Prediction], run: MeteredRun) -> None:
        job = self._job
        truths = (label_in(job.task, example) for example in job.split.test)
        self.predictions[variant.name] = predictions
        used = run.used
        if variant.name in OURS:  # The run counts replies, and the probe reads without one.
            used = sum((prediction.usage for prediction in predictions), Usage())
        self.cell.answers[variant.name] = Tally.of(list(map(outcome_of, predictions, truths)), used)
        for prediction in predictions:
            if prediction.status == "failed":
                self._shared.errors.note(prediction.error, prediction.can_retry)

    async def _map_rows(self, rows: int, work: Callable[[int], Awaitable[Result]]) -> list[Result]:
        results: dict[int, Result] = {}

        async def do_one(i: int) -> None:
            async with self._shared.turns:
                results[i] = await work(i)
            self._shared.advance(1)

        width = self._pool.caller.concurrency(self._job.models.answerer)
        await for_each(range(rows), do_one, lambda: width)
        return [results[i] for i in range(rows)]

    async def _run_parts(self, parts: Sequence[Part]) -> None:
        """Run parts together, but in turn on the embedded model, whose prompt cache would keep missing."""
        await for_each(parts, lambda part: part(), lambda: 1 if self._job.models.is_serial else len(parts))
