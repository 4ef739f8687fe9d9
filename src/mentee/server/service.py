"""What a server can do with every task in one memory. HTTP and MCP are two ways into it."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from functools import lru_cache, partial
from typing import Any, TypeVar

from sqlalchemy import Connection

from mentee.agent.behaviour import OURS
from mentee.agent.episode import Episode
from mentee.agent.prompts import load_templates
from mentee.agent.questions import question_of
from mentee.agent.runner import AgentRunner
from mentee.agent.tools import Tools
from mentee.core.session import ModelChoice, Workbench
from mentee.errors import InputError, MenteeError, NotFound, StoreError
from mentee.example import Example, LabelValue
from mentee.learner import ingest
from mentee.learner.intake import refuse_advice
from mentee.learner.options import LearnConfig
from mentee.learner.predict import PredictConfig
from mentee.learner.prediction import Prediction
from mentee.learner.report import LearningReport
from mentee.memory import inbox, jobs, tasks
from mentee.memory.jobs import Job
from mentee.memory.records import Lesson, Source, Task
from mentee.memory.teaching import LabelSource
from mentee.models.calls.run import Run
from mentee.models.errors import CallError
from mentee.server.recorder import SECONDS_BETWEEN_WRITES, Recorder, charged_to
from mentee.server.settings import MOST_JOBS, Settings
from mentee.server.task_service import TaskService
from mentee.server.worker import Worker

Result = TypeVar("Result")

_OPEN_TASKS = 256


class Busy(MenteeError):
    """Too much is waiting already."""


class Service:
    def __init__(self, bench: Workbench, settings: Settings) -> None:
        self.bench, self.settings = bench, settings
        self.recorder = Recorder(bench, settings)
        self.waiting = 0
        bench.caller.budget.on_spend = self.recorder.charge
        self._task_service = lru_cache(_OPEN_TASKS)(
            lambda name: TaskService(bench.for_task(name, bench.chosen))
        )
        self._worker = Worker(bench, self.recorder)
        for_agent = bench.for_task("advice", ModelChoice(bench.chosen.model, bench.chosen.critic))
        for_agent.templates = load_templates(None)
        self._stage = AgentRunner(for_agent, OURS, Tools(()), settings.docs, None)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        chores = [
            asyncio.create_task(work)
            for work in (self.recorder.keep_up(), self._worker.work(), self._worker.work())
        ]
        try:
            yield
        finally:
            for chore in chores:
                chore.cancel()
            await asyncio.gather(*chores, return_exceptions=True)
            with suppress(StoreError):
                await self.recorder.flush()
            await self._stage.close()

    def task_service(self, task: str) -> TaskService:
        charged_to.set(task)
        return self._task_service(tasks.checked_name(task))

    async def read(self, task: str, query: Callable[[Connection, Task], Result]) -> Result:
        return await self.bench.read(
            lambda connection: query(connection, tasks.require(connection, tasks.checked_name(task)))
        )

    async def write(self, task: str, change: Callable[[Connection, Task], Result]) -> Result:
        """In a transaction of its own, since it may be refused."""

        def run() -> Result:
            with self.bench.database.write() as connection:
                return change(connection, tasks.require(connection, tasks.checked_name(task)))

        return await self.bench.writer.alone(run)

    async def predict(
        self, task: str, examples: Sequence[Example], method: PredictConfig
    ) -> list[tuple[str, Prediction]]:
        """Each prediction with the id that feedback refers to."""
        task_service, run = self.task_service(task), Run(self.bench.caller)

        async def predict_one(example: Example) -> tuple[str, Prediction]:
            found = await task_service.prepare(example, method)
            masked = example if isinstance(found, CallError) else found.example
            prediction = await task_service.predictor.answer(run, masked, method, found)
            return self.recorder.keep(task, masked, prediction, prediction.revision), prediction._unmasked(
                masked, example
            )

        with self._admitted(len(examples)):
            results = await asyncio.gather(*map(predict_one, examples), return_exceptions=True)
        if errors := [result for result in results if isinstance(result, BaseException)]:
            raise errors[0]
        return [result for result in results if not isinstance(result, BaseException)]

    async def correct(
        self, task: str, example: Example, author: str | None, source: Source = "correction"
    ) -> Lesson:
        """On disk when this returns. Its critique follows in the background."""
        await self.read(task, lambda _, known: refuse_advice(known))
        with self._admitted(1):
            (lesson,), _ = await self._enrol(task, [example], LearnConfig(LabelSource(source, author)))
            await self.start(task, "review", {})
        return lesson

    async def feedback(
        self, id: str, label: LabelValue | None, note: str | None, author: str | None
    ) -> Lesson:
        """With no label, the answer is accepted."""
        task, answer = await self._kept_answer(id)
        if (label := answer.label if label is None else label) is None:
            raise InputError("That answer had no label to accept. Give the right one.")
        example = Example(answer.input, label, answer.options, note=note, metadata=answer.metadata)
        lesson = await self.correct(
            task, example, author, "accepted" if example.label == answer.label else "correction"
        )
        await self.write(
            task,
            lambda c, known: inbox.note_review(
                c, known, answer, answer.label is not None and lesson.label == known.spelt(answer.label)
            ),
        )
        return lesson

    async def learn(
        self, task: str, examples: Iterable[Example], config: LearnConfig
    ) -> tuple[LearningReport, Job]:
        """The labels are on disk when this returns. The job does the rest."""
        await self._check_room_for_a_job()
        stored, report = await self._enrol(task, examples, config)
        order = {"lessons": [lesson.key for lesson in stored], "max_critiques": config.max_critiques}
        return report, await self.start(task, "learn", order)

    async def start(
        self, task: str, kind: jobs.Kind, order: Mapping[str, Any], file: bytes | None = None
    ) -> Job:
        if kind in ("distil", "label"):
            await self._check_room_for_a_job()
        job = await self.write(task, lambda connection, known: jobs.add(connection, known, kind, order, file))
        self._worker.wake()
        return job

    async def ask(self, question: str, context: Sequence[tuple[str, str]]) -> Episode:
        asked = question_of({"question": question, "context": [[title, [text]] for title, text in context]})
        charged_to.set(self._stage.bench.task_name)
        with self._admitted(1):
            async with self._stage.session([asked], is_journalled=False) as session:
                return await self._stage.play(session.run, Episode(asked))

    async def _kept_answer(self, id: str) -> tuple[str, inbox.KeptAnswer]:
        await self.recorder.flush()
        with suppress(NotFound):
            return await self.bench.read(partial(inbox.require, id=id))
        await asyncio.sleep(2 * SECONDS_BETWEEN_WRITES)  # Another server may be about to write it.
        return await self.bench.read(partial(inbox.require, id=id))

    async def _enrol(
        self, task: str, examples: Iterable[Example], config: LearnConfig
    ) -> tuple[list[Lesson], LearningReport]:
        bench = self.task_service(task).bench
        planned, intake = await ingest.plan(bench, examples, config, needs_model=False)
        report = LearningReport(skipped=intake.skipped)
        return await ingest.store(bench, planned, intake, config, report), report

    async def _check_room_for_a_job(self) -> None:
        if await self.bench.exists() and await self.bench.read(jobs.count_unfinished) >= MOST_JOBS:
            raise Busy(f"{MOST_JOBS} jobs are waiting. Try again when some are done.")

    @contextmanager
    def _admitted(self, count: int) -> Iterator[None]:
        if self.waiting + count > self.settings.max_queue:
            raise Busy(f"At most {self.settings.max_queue:,} inputs can wait at once. Try again shortly.")
        self.waiting += count
        try:
            yield
        finally:
            self.waiting -= count
