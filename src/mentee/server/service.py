"""What a server can do with every task in one memory. HTTP and MCP are two ways into it."""

import asyncio
import json
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any, TypeVar

from sqlalchemy import Connection

from mentee.agent.behaviour import Behaviour
from mentee.agent.episode import Episode
from mentee.agent.prompts import load_templates
from mentee.agent.questions import Question, question_of
from mentee.agent.runner import AgentRunner
from mentee.data.columns import SAMPLING_COLUMN
from mentee.errors import InputError, MenteeError, NotFound, StoreError
from mentee.example import Example, LabelValue
from mentee.kinds import kind_of
from mentee.kinds.text import GeneratedKind
from mentee.learning import ingest
from mentee.learning import learn as learning
from mentee.learning.options import LearnConfig
from mentee.learning.report import LearningReport
from mentee.memory import tasks, teaching
from mentee.memory.agent import corrections
from mentee.memory.guidance.editor import checked_rule
from mentee.memory.records import Guidance, Lesson
from mentee.memory.sampling import RANDOM
from mentee.memory.serving import audits, jobs, served_answers
from mentee.memory.serving.jobs import Job
from mentee.memory.store import TaskStore
from mentee.memory.teaching import LabelSource
from mentee.messages import collecting_notices
from mentee.models.calls.run import Run
from mentee.models.errors import CallError
from mentee.prediction import predict
from mentee.prediction.engine import Engine
from mentee.prediction.generating import as_in_the_input
from mentee.prediction.options import PredictConfig
from mentee.prediction.prediction import Prediction, reworded
from mentee.prediction.recall import Recall, recall
from mentee.prediction.strategies.base import Prepared
from mentee.record import Record
from mentee.server.dealing import Dealer
from mentee.server.quality import Curve
from mentee.server.recorder import SECONDS_BETWEEN_WRITES, Recorder, charged_to
from mentee.server.settings import MAX_JOBS, Settings
from mentee.server.worker import Worker
from mentee.session import Session, TaskContext
from mentee.task import ADVICE, Task

_BATCH = 64
# So that the embedder has work while other batches read the memory.
_BATCHES_AT_ONCE = 2
_Waiting = tuple[Example, asyncio.Future[Prepared | CallError]]

Result = TypeVar("Result")

_OPEN_TASKS = 256


def example_from_text(task: Task, text: str, metadata: Mapping[str, Any]) -> Example:
    """A JSON object stands for fields or options only if the task has some. Otherwise it is a text."""
    with suppress(ValueError, RecursionError):
        has_structure = task.kind == "options" or len(task.settings.input_columns) > 1
        fields = json.loads(text) if has_structure else None
        if isinstance(fields, dict):
            options = fields.pop("options", None)
            return Example(fields.get("input", fields), options=options, metadata=metadata)
    return Example(text, metadata=metadata)


def _asked(question: str, context: Sequence[tuple[str, str]]) -> Question:
    return question_of({"question": question, "context": [[title, [text]] for title, text in context]})


class TaskService:
    def __init__(self, engine: Engine) -> None:
        self.engine, self.curve = engine, Curve(engine.context)
        self.dealer = Dealer()
        self._waiting: dict[PredictConfig, list[_Waiting]] = defaultdict(list)
        self._workers: set[asyncio.Task[None]] = set()
        self._checked: PredictConfig | None = None

    async def prepare(self, example: Example, config: PredictConfig) -> Prepared | CallError:
        """Requests that arrive while others are being embedded go together, which is much cheaper."""
        done: asyncio.Future[Prepared | CallError] = asyncio.get_running_loop().create_future()
        self._waiting[config].append((example, done))
        if len(self._workers) < _BATCHES_AT_ONCE:
            self._workers.add(asyncio.create_task(self._work()))
        return await done

    async def _work(self) -> None:
        while self._waiting:
            config = next(iter(self._waiting))
            waiting = self._waiting.pop(config)
            batch, rest = waiting[:_BATCH], waiting[_BATCH:]
            if rest:
                self._waiting[config] = rest
            try:
                found = await self._prepare([example for example, _ in batch], config)
            except Exception as error:  # noqa: BLE001  Each request gets it.
                for done in (done for _, done in batch if not done.done()):
                    done.set_exception(error)
            else:
                for (_, done), prepared in zip(batch, found, strict=True):
                    if not done.done():
                        done.set_result(prepared)
        self._workers.discard(asyncio.current_task())

    async def _prepare(
        self, examples: list[Example], config: PredictConfig
    ) -> Sequence[Prepared | CallError]:
        if config != self._checked:
            await predict.check(self.engine.answering, config)
            self._checked = config
        return await predict.prepare(self.engine.answering, Run(self.engine.context.caller), examples, config)


class Busy(MenteeError):
    """Too much is waiting already."""


class Service:
    def __init__(
        self, session: Session, context: TaskContext, settings: Settings, snapshot: str | None
    ) -> None:
        """Every task gets the models and templates of `context`, under its own name."""
        self.context, self.session, self.settings = context, session, settings
        self.store, self.snapshot = session.store, snapshot
        self.recorder = Recorder(self.store, settings)
        self.waiting = 0
        context.caller.budget.on_spend = self.recorder.charge
        self._task_service = lru_cache(_OPEN_TASKS)(
            lambda name: TaskService(Engine(context.renamed(name), snapshot))
        )
        self._worker = Worker(context, snapshot, self.recorder)
        choice = replace(context.choice, embedder=None)
        for_agent = replace(context.renamed(ADVICE), choice=choice, templates=load_templates(None))
        self._agent = AgentRunner(for_agent, Behaviour(), settings.docs)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        works = (self.recorder.keep_up(), self._worker.work(), self._worker.work())
        background = list(map(asyncio.create_task, works))
        try:
            yield
        finally:
            for running_task in background:
                running_task.cancel()
            await asyncio.gather(*background, return_exceptions=True)
            with suppress(StoreError):
                await self.recorder.flush()
            self._agent.close()
            await self.session.aclose()

    def task_service(self, task: str) -> TaskService:
        charged_to.set(task)
        return self._task_service(tasks.checked_name(task))

    def engine(self, task: str) -> Engine:
        return self.task_service(task).engine

    async def task_names(self) -> list[str]:
        return await self.store.read(tasks.names_of_learners) if await self.store.exists() else []

    async def read(self, task: str, query: Callable[[Connection, Task], Result]) -> Result:
        return await TaskStore(self.store, tasks.checked_name(task)).read(query)

    async def revision(self, task: str) -> dict[str, int]:
        """The task's revision, for a reply that a later write may refer to."""
        return await self.read(task, lambda _, known: {"revision": known.revision})

    async def write(self, task: str, change: Callable[[Connection, Task], Result]) -> Result:
        """Make a change in a transaction of its own, since it may be refused."""

        def run() -> Result:
            with self.store.database.write() as connection:
                return change(connection, tasks.require(connection, tasks.checked_name(task)))

        return await self.store.writer.alone(run)

    async def predict(
        self, task: str, examples: Sequence[Example], config: PredictConfig
    ) -> list[tuple[str, Prediction]]:
        """Return each prediction with the id that feedback refers to."""
        task_service, run = self.task_service(task), Run(self.context.caller)
        engine = task_service.engine
        # Answers are kept with the task itself, whose revisions are not a snapshot's.
        live = await engine.store.task() if engine.answering is not engine else None

        async def predict_one(example: Example) -> tuple[str, Prediction]:
            found = await task_service.prepare(example, config)
            masked = example if isinstance(found, CallError) else found.example
            prediction = await predict.answer(run, masked, config, found)
            known = live or (await engine.store.task() if isinstance(found, CallError) else found.task)
            answer_id = self.recorder.serve(known, masked, prediction, (live or prediction).revision)
            if not isinstance(found, CallError) and isinstance(kind_of(found.task), GeneratedKind):
                prediction = as_in_the_input(prediction, found.task, example)
            return answer_id, reworded(prediction, masked, example)

        with self._admitted(len(examples)):
            results = await asyncio.gather(*map(predict_one, examples), return_exceptions=True)
        errors = [result for result in results if isinstance(result, BaseException)]
        if errors:
            raise errors[0]
        return [result for result in results if not isinstance(result, BaseException)]

    async def correct(self, task: str, example: Example, by: LabelSource) -> Lesson:
        """Store a correction. Its critique follows in the background."""
        with self._admitted(1):
            example = await learning.completed(self.engine(task), example)
            (lesson,), _ = await self._ingest(task, [example], LearnConfig(by))
            await self.start(task, "review", {})
        return lesson

    async def recall(self, task: str, example: Example, k: int, max_tokens: int) -> Recall:
        with self._admitted(1):
            return await recall(self.engine(task).answering, example, k, max_tokens)

    async def add_rule(self, task: str, text: str) -> Guidance:
        """Write a rule. A task that does not exist yet is made, and its first lesson decides its kind."""
        engine, text = self.engine(task), checked_rule(text)
        if not await engine.store.find():
            await engine.store.create(await engine.context.new_task("labels"))
        return await asyncio.to_thread(engine.memory.guidance.add, text)

    async def review(
        self, task: str, limit: int, reviewer: str | None, keeping: Sequence[str]
    ) -> tuple[list[served_answers.KeptAnswer], int]:
        """The next answers for a person to check, and how many are waiting that nobody else holds."""
        await self.recorder.flush()
        dealer = self.task_service(task).dealer
        wanted = limit + len(dealer.held_by_others(reviewer))
        waiting = await self.read(task, partial(served_answers.waiting, limit=wanted))
        free = dealer.deal(reviewer, waiting, keeping)
        answers, total = free[:limit], await self.read(task, served_answers.count_waiting)
        offered = [answer.id for answer in answers if answer.audit]
        if offered and self.store.database.is_writable:
            await self.write(task, partial(audits.offer, ids=offered))
        return answers, total - len(waiting) + len(free)

    async def feedback(self, id: str, label: LabelValue | None, note: str | None, by: LabelSource) -> Lesson:
        """Correct a kept answer, or with no label accept it. A record changes only the fields it names."""
        task, answer = await self._kept_answer(id)
        known = await self.engine(task).store.task()
        if label is None and isinstance(answer.label, Record):
            label = Record({field.name: answer.label[field.name] for field in known.fields})
        elif label is None:
            label = answer.label
        if label is None:
            raise InputError("That answer had no label to accept.", "Give the right one.")
        is_audit = await self.read(task, partial(audits.was_offered, id=id))
        metadata = {**answer.metadata, SAMPLING_COLUMN: RANDOM} if is_audit else answer.metadata
        example = Example(answer.input, label, answer.options, note=note, metadata=metadata)
        example = await learning.completed(self.engine(task), example, answer.label)
        (given,) = kind_of(known).normalise(known, [example]) if known.fields else [example]
        if given.label == answer.label and by.source == "correction":
            by = replace(by, source="accepted")
        lesson = await self.correct(task, example, by)

        def note_review(connection: Connection, known: Task) -> None:
            agreed = answer.label is not None and lesson.label == known.spelt(answer.label)
            served_answers.note_review(connection, known, answer, agreed)
            audits.note_feedback(connection, known, id if is_audit else None)

        if answer.label is not None or answer.confidence is not None:  # Or there was no guess to agree with.
            await self.write(task, note_review)
        return lesson

    async def learn(
        self, task: str, examples: Sequence[Example], config: LearnConfig, file_name: str | None = None
    ) -> tuple[LearningReport, Job]:
        """Store the labels, and start the job that does the rest."""
        await self._check_room_for_a_job()
        context = self.engine(task).context
        if not (config.guide.kind or await context.store.find()):
            # Only here is it known that calls follow, for which free text is refused.
            with collecting_notices(private=True):
                await ingest.validate(context, examples, config.for_examples(examples))
        await self.recorder.flush()  # So that undoing this tells the earlier answers from its own.
        stored, report = await self._ingest(task, examples, replace(config, file_name=file_name))
        order = {
            "lessons": [lesson.key for lesson in stored],
            "max_critiques": config.max_critiques,
            "name": file_name,
            "change": report.change,
            "outcomes": report.to_dict()["lessons"],
        }
        return report, await self.start(task, "learn", order)

    async def start(
        self, task: str, kind: jobs.Kind, order: Mapping[str, Any], file: bytes | None = None
    ) -> Job:
        if kind in ("distil", "test", *jobs.KINDS_WITH_A_FILE):
            await self._check_room_for_a_job()
        job = await self.write(task, lambda connection, known: jobs.add(connection, known, kind, order, file))
        self._worker.wake()
        return job

    async def job(self, id: str) -> Job:
        return await self.store.read(jobs.require, id)

    async def retry(self, id: str) -> Job:
        job = await self.job(id)
        await self._check_room_for_a_job()
        job = await self.write(job.task, lambda connection, _: jobs.retry(connection, job.id))
        self._worker.wake()
        return job

    async def set_note(self, task: str, id: str, note: str | None) -> Lesson:
        await self.read(task, lambda _, known: kind_of(known))
        lesson = await self.write(task, partial(teaching.set_note, wanted=id, note=note))
        await self.start(task, "review", {})
        return lesson

    async def agent_corrections(self) -> list[Lesson]:
        store = self._agent.context.store
        return await store.read(corrections.all_of) if await store.find() else []

    async def ask(self, question: str, context: Sequence[tuple[str, str]]) -> Episode:
        charged_to.set(self._agent.context.name)
        with self._admitted(1):
            return await self._agent.ask(_asked(question, context))

    async def correct_answer(
        self, question: str, context: Sequence[tuple[str, str]], answer: str, **more: Any
    ) -> Lesson:
        """Correct the agent. The correction is on disk, and in use, when this returns."""
        with self._admitted(1):
            return await self._agent.memory.correct(_asked(question, context), answer, **more)

    async def _kept_answer(self, id: str) -> tuple[str, served_answers.KeptAnswer]:
        await self.recorder.flush()
        with suppress(NotFound):
            return await self.store.read(served_answers.require, id)
        await asyncio.sleep(2 * SECONDS_BETWEEN_WRITES)  # Another server may be about to write it.
        return await self.store.read(served_answers.require, id)

    async def _ingest(
        self, task: str, examples: Iterable[Example], config: LearnConfig
    ) -> tuple[list[Lesson], LearningReport]:
        report, without_models = LearningReport(), replace(config, max_critiques=0, trials=0)
        return await learning.store(self.engine(task), examples, without_models, report), report

    async def _check_room_for_a_job(self) -> None:
        if await self.store.exists() and await self.store.read(jobs.count_unfinished) >= MAX_JOBS:
            raise Busy(f"{MAX_JOBS} jobs are waiting.", "Try again when some are done.")

    @contextmanager
    def _admitted(self, count: int) -> Iterator[None]:
        if self.waiting + count > self.settings.max_queue:
            raise Busy(f"At most {self.settings.max_queue:,} inputs can wait at once.", "Try again shortly.")
        self.waiting += count
        try:
            yield
        finally:
            self.waiting -= count
