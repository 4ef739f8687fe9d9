"""Sets up what episodes need (the task, the models, somewhere to search) and plays them."""

import asyncio
import logging
import tomllib
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, closing
from dataclasses import dataclass, replace
from pathlib import Path

from mentee.agent.advisor import Advisor, Person
from mentee.agent.behaviour import Behaviour
from mentee.agent.episode import Episode
from mentee.agent.library import Library
from mentee.agent.loop import Loop, Models, OnStep
from mentee.agent.questions import Question
from mentee.agent.role_client import RoleClient
from mentee.agent.tools import Tools
from mentee.core.embedding import LessonEmbedder
from mentee.core.retrieval import Retriever
from mentee.core.session import Workbench
from mentee.errors import InputError, ModelError
from mentee.memory import advice, tasks
from mentee.memory.advice import Advice, AdviceDetails
from mentee.memory.answering_journal import AnsweringJournal
from mentee.memory.records import Task
from mentee.models.calls.run import Run
from mentee.models.errors import CallError
from mentee.usage import Usage
from mentee.util.concurrency import for_each
from mentee.util.text import excerpt

log = logging.getLogger(__name__)

_STARTER_ADVICE = Path(__file__).with_name("starter_advice.toml")


@dataclass
class Session:
    """One command's calls. Its journal is kept unless `is_finished` is set."""

    run: Run
    task: Task
    is_finished: bool = False


class AgentRunner:
    def __init__(
        self, bench: Workbench, behaviour: Behaviour, tools: Tools, folder: Path | None, person: Person | None
    ) -> None:
        self.bench, self.behaviour = bench, behaviour
        self._tools, self._folder, self._person = tools, folder, person
        self._embedding = LessonEmbedder(bench)
        self._recall = Retriever(bench, self._embedding)
        self._documents: Library | None = None
        self._setting_up = asyncio.Lock()

    @asynccontextmanager
    async def session(self, questions: Sequence[Question], is_journalled: bool) -> AsyncIterator[Session]:
        self._check_sources(questions)
        bench = self.bench
        async with self._setting_up:
            task = await self.open_task(must_store=is_journalled or self._person is not None or self._recalls)
            self._embedder = await self._embedding.embedder(Run(bench.caller), task)
            self.advisor = Advisor(
                RoleClient(bench, await bench.critic(task, "Advisor"), "advisor"),
                self._recall,
                self.behaviour,
                self._person,
            )
            self.model = model = await bench.model(task)
            self._cast = Models(
                model,
                self.advisor if self.behaviour.advice else None,
                self._tools,
                bench.templates,
                self.behaviour,
            )
            if self._folder and any(not question.paragraphs for question in questions):
                await self._follow_documents(self._folder)
        journal = (
            AnsweringJournal.of_task(bench.database.id, task.name, outlives_run=False)
            if is_journalled
            else None
        )
        session = Session(Run(bench.caller, journal), task)
        try:
            yield session
        finally:
            if journal:
                journal.close(session.is_finished)

    @property
    def _recalls(self) -> bool:
        return self.behaviour.advice and self.behaviour.use_memory

    async def open_task(self, must_store: bool = True) -> Task:
        """A task that is new starts with the starter advice."""
        bench = self.bench
        if task := await bench.find_task():
            if task.kind != "advice":
                raise InputError(
                    f"Task '{task.name}' holds lessons, not advice. Give the agent another --task."
                )
            return task
        task = Task(bench.task_name, "advice")
        task = replace(task, settings=replace(task.settings, embedder=(await bench.embedder(task)).spec))
        return await asyncio.to_thread(self._create, task) if must_store else task

    def _create(self, planned: Task) -> Task:
        starter = tomllib.loads(_STARTER_ADVICE.read_text(encoding="utf-8"))["advice"]
        with self.bench.database.write(create=True) as connection:
            if not tasks.find(connection, planned.name):
                task = tasks.create(connection, planned.name, "advice", planned.settings)
                advice.add(
                    connection, task, [Advice(**entry, details=AdviceDetails("starter")) for entry in starter]
                )
                log.info(
                    "Started the task '%s' in %s with model-written advice.",
                    task.name,
                    self.bench.database.name,
                )
            return tasks.require(connection, planned.name)

    def _check_sources(self, questions: Sequence[Question]) -> None:
        if self._folder and not self._folder.is_dir():
            raise InputError(f"{self._folder} is not a folder. --docs takes a folder of documents.")
        bare = next((question for question in questions if not question.paragraphs), None)
        if bare and not (self._folder or self._tools.descriptions):
            raise InputError(
                f"There is nowhere to search for '{excerpt(bare.text)}'. Give --docs FOLDER, or "
                "questions with a context."
            )

    async def _follow_documents(self, folder: Path) -> None:
        self._documents = self._documents or Library.of_folder(
            folder, self._embedder, self.behaviour.searches_bodies
        )
        await self.bench.caller.start(self._embedder)
        try:
            await self._documents.follow(self.bench.caller, folder, self.bench.progress)
        except CallError as fault:
            raise ModelError(
                f"Indexing stopped: {fault}. What is done is kept; run again to go on."
            ) from None

    async def play(
        self, run: Run, episode: Episode, on_step: OnStep | None = None, with_advice: bool = True
    ) -> Episode:
        if not (paragraphs := episode.question.paragraphs):
            return await Loop(self._cast, run, self._documents, episode, on_step).play(with_advice)
        with closing(Library(self._embedder, self.behaviour.searches_bodies)) as library:
            try:
                await library.add(run, [("", "", list(dict.fromkeys(paragraphs)))])
            except CallError as fault:
                return replace(episode, error=str(fault), can_retry=fault.can_retry)
            return await Loop(self._cast, run, library, episode, on_step).play(with_advice)

    async def play_all(
        self, run: Run, questions: Sequence[Question], on_step: OnStep | None
    ) -> list[Episode]:
        episodes = [Episode(question) for question in questions]
        if episodes:
            await self.bench.caller.start(self._cast.model)
        with self.bench.progress.track("Answering", len(episodes)) as advance:

            async def play_one(position: int) -> None:
                episodes[position] = await self.play(run, Episode(questions[position]), on_step)
                advance(1)

            await for_each(range(len(episodes)), play_one, self.width)
        return episodes

    def width(self) -> float:
        """Near a cap on calls, fewer episodes start, so that those that do can finish."""
        caller = self.bench.caller
        return min(
            caller.concurrency(self._cast.model), caller.budget.covers(Usage(calls=self.behaviour.max_steps))
        )

    async def close(self) -> None:
        if self._documents:
            self._documents.close()
        await self.bench.close()
