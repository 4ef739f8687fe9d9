"""Sets up what episodes need (the task, the models, somewhere to search) and plays them."""

import asyncio
import logging
import math
import tomllib
from collections.abc import AsyncIterator, Sequence
from contextlib import ExitStack, asynccontextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from mentee.agent.advisor import Advisor, Person, RoleClient
from mentee.agent.behaviour import Behaviour, Tools
from mentee.agent.corrections import CorrectionFinder
from mentee.agent.episode import Episode
from mentee.agent.library import Library
from mentee.agent.loop import Instructions, Loop, Models, OnStep
from mentee.agent.questions import Question
from mentee.errors import InputError, NotFound
from mentee.example import Example
from mentee.masking import checked_masks
from mentee.memory import tasks
from mentee.memory.agent import advice, corrections, worked_examples
from mentee.memory.agent.advice import Advice, AdviceDetails
from mentee.memory.records import Lesson
from mentee.messages import Fix, Term, notify, option
from mentee.models.calls.run import Run
from mentee.models.errors import CallError
from mentee.retrieval.retriever import Retriever
from mentee.session import TaskContext
from mentee.task import ADVICE, Task
from mentee.usage import Usage
from mentee.util.text import excerpt, question_key

log = logging.getLogger(__name__)

_STARTER_ADVICE = Path(__file__).with_name("starter_advice.toml")
# With more at once, the embedded model would read each episode's passages again at every step.
_EPISODES_IN_THE_CACHE = 3
_EXAMPLES = 3
# Advice and corrections share the task, so some of them may be nearer than any worked example.
_OTHERS_NEARBY = 20


@dataclass
class Invocation:
    """One command's calls. Its journal is kept unless `is_finished` is set."""

    run: Run
    task: Task
    is_finished: bool = False


class AgentRunner:
    def __init__(
        self,
        context: TaskContext,
        behaviour: Behaviour,
        tools: Tools,
        folder: Path | None,
        person: Person | None,
    ) -> None:
        self.context, self.behaviour = context, behaviour
        self._tools, self._folder, self._person = tools, folder, person
        self._retriever = Retriever(context)
        self._corrections = CorrectionFinder(context, self._retriever)
        self._documents: Library | None = None
        self._setting_up = asyncio.Lock()

    @asynccontextmanager
    async def invocation(
        self, questions: Sequence[Question], is_journalled: bool
    ) -> AsyncIterator[Invocation]:
        self._check_sources(questions)
        context = self.context
        async with self._setting_up:
            recalls = self.behaviour.advice and self.behaviour.use_memory
            task = await self.open_task(must_store=is_journalled or self._person is not None or recalls)
            self._embedder = await self._retriever.embedder(Run(context.caller), task)
            client = RoleClient(context, await context.critic(task, "Advisor"), "advisor")
            self.advisor = Advisor(client, self._retriever, self.behaviour, self._person)
            self.model = await context.model(task)
            advisor = self.advisor if self.behaviour.advice else None
            self._models = Models(self.model, advisor, self._tools, context.templates, self.behaviour)
            if self._folder and any(not question.paragraphs for question in questions):
                await self._follow_documents(self._folder)
        journal = context.store.answering_journal(outlives_run=False) if is_journalled else None
        invocation = Invocation(Run(context.caller, journal), task)
        try:
            yield invocation
        finally:
            if journal:
                journal.close(invocation.is_finished)

    async def open_task(self, must_store: bool = True) -> Task:
        """A task that is new starts with the starter advice."""
        context = self.context
        if task := await context.store.find():
            if not task.holds_advice:
                raise InputError(
                    f"Task '{task.name}' holds lessons, not advice.",
                    Fix("Give the agent another {}.", option("task")),
                )
            return task
        task = await context.new_task(ADVICE)
        return await asyncio.to_thread(self._create, task) if must_store else task

    def _create(self, planned: Task) -> Task:
        starter = tomllib.loads(_STARTER_ADVICE.read_text(encoding="utf-8"))["advice"]
        pieces = [Advice(**entry, details=AdviceDetails("starter")) for entry in starter]
        database = self.context.store.database
        with database.write(create=True) as connection:
            if not tasks.find(connection, planned.name):
                task = tasks.create(connection, planned.name, planned.kind, planned.settings)
                advice.add(connection, task, pieces)
                log.info("Started the task '%s' in %s with model-written advice.", task.name, database.name)
            return tasks.require(connection, planned.name)

    async def correct(self, given: Example, author: str | None, masks: Sequence[str] = ()) -> Lesson:
        """The correction is on disk when this returns. No model or embedder is called."""
        masks = checked_masks(masks)
        name = (await self.open_task()).name

        def store() -> Lesson:
            with self.context.store.database.write() as connection:
                return corrections.add(connection, tasks.require(connection, name), given, author, masks)

        lesson = await self.context.store.whole.writer.alone(store)
        if question_key(str(lesson.input)) != question_key(str(given.input)):
            notify("The question holds a masked value, so the correction is shown for any such value.")
        return lesson

    def _check_sources(self, questions: Sequence[Question]) -> None:
        if self._folder and not self._folder.is_dir():
            raise InputError(
                f"{self._folder} is not a folder.", Fix("{} takes a folder of documents.", option("docs"))
            )
        without_context = next((question for question in questions if not question.paragraphs), None)
        if without_context and not (self._folder or self._tools.descriptions):
            sources = Term("docs=, tools=", "--docs FOLDER")
            raise InputError(
                f"There is nowhere to search for '{excerpt(without_context.text)}'.",
                Fix("Give {}, or questions with a context.", sources, client="Give a text to answer from."),
            )

    async def _follow_documents(self, folder: Path) -> None:
        self._documents = self._documents or Library.of_folder(
            folder, self._embedder, self.behaviour.additions
        )
        await self.context.caller.start(self._embedder)
        try:
            await self._documents.follow(self.context.caller, folder, self.context.progress)
        except CallError as error:
            raise error.stopping("Indexing", "What is done is kept; run again to go on.") from None

    async def play(
        self,
        run: Run,
        episode: Episode,
        on_step: OnStep | None = None,
        with_advice: bool = True,
        with_corrections: bool = True,
    ) -> Episode:
        paragraphs, library = episode.question.paragraphs, self._documents
        with ExitStack() as cleanup:
            try:
                instructions = await self._instructions(run, episode.question, with_corrections)
                if paragraphs:
                    library = Library(self._embedder, self.behaviour.additions)
                    cleanup.callback(library.close)
                    await library.add(run, [("", "", list(dict.fromkeys(paragraphs)))])
            except CallError as error:
                return replace(episode, problem=error.message, can_retry=error.can_retry)
            return await Loop(self._models, run, library, instructions, episode, on_step).play(with_advice)

    async def _instructions(self, run: Run, question: Question, with_corrections: bool) -> Instructions:
        """They are read for each episode, so that a server follows what other processes correct or forget."""
        if not await self.context.store.whole.exists():
            return Instructions()
        try:
            view = await self._retriever.view()
        except NotFound:  # An agent that recalls no advice stores no task.
            return Instructions()
        correction = None
        if with_corrections and self.behaviour.corrections:
            correction = await self._corrections.find(run, view.task, question.text)
        rules = view.rules if self.behaviour.learned_rules else view.pinned_rules
        examples = await self._worked_examples(run, view.task, question) if self.behaviour.examples else []
        return Instructions(rules if self.behaviour.additions else (), correction, examples)

    async def _worked_examples(self, run: Run, task: Task, question: Question) -> list[Lesson]:
        """The question itself is never among them, or learning from it would give its answer away."""
        if not await self.context.store.read(worked_examples.exist):
            return []
        retrieved = await self._retriever.retrieve(run, [Example(question.text)], _EXAMPLES + _OTHERS_NEARBY)
        own = question_key(str(retrieved.examples[0].input))
        found = [
            lesson for lesson in retrieved.nearest[0] if advice.origin_of(lesson) == advice.WORKED_EXAMPLE
        ]
        return [lesson for lesson in found if question_key(str(lesson.input)) != own][:_EXAMPLES]

    async def play_all(
        self, run: Run, questions: Sequence[Question], on_step: OnStep | None
    ) -> list[Episode]:
        episodes = [Episode(question) for question in questions]
        if episodes:
            await self.context.caller.start(self._models.model)

        async def play_one(position: int) -> None:
            episodes[position] = await self.play(run, Episode(questions[position]), on_step)

        await self.context.progress.each("Answering", range(len(episodes)), play_one, self.width)
        return episodes

    def width(self) -> float:
        """Near a cap on calls, fewer episodes start, so that those that do can finish."""
        caller, model = self.context.caller, self._models.model
        return min(
            _EPISODES_IN_THE_CACHE if model.is_serial else math.inf,
            caller.concurrency(model),
            caller.budget.covers(Usage(calls=self.behaviour.max_steps)),
        )

    def close(self) -> None:
        if self._documents:
            self._documents.close()
