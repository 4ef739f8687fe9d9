"""Sets up what episodes need (the task, the models, somewhere to search) and plays them."""

import asyncio
import math
from collections.abc import AsyncIterator, Sequence
from contextlib import ExitStack, asynccontextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from mentee.agent.advisor import Advisor, Person, RoleClient
from mentee.agent.behaviour import Behaviour
from mentee.agent.corrections import passage_of
from mentee.agent.database import sql_tool
from mentee.agent.deciding import Briefing, Decider, ToolCaller
from mentee.agent.episode import PREDICT_ANSWER, SEARCH, Episode, Step
from mentee.agent.library import Library
from mentee.agent.loop import Loop, OnStep
from mentee.agent.memory import AgentMemory
from mentee.agent.questions import Question
from mentee.agent.scaffolds import Reader, Searcher, ToolUser
from mentee.agent.tools import ToolFunction, tools_of
from mentee.errors import InputError
from mentee.memory.agent.episodes import Method
from mentee.memory.search.passages import Passage
from mentee.messages import Fix, Term, option
from mentee.models.base import Model
from mentee.models.calls.run import Run
from mentee.models.errors import CallError
from mentee.session import TaskContext
from mentee.task import Task
from mentee.usage import Usage
from mentee.util.text import excerpt

# With more at once, the embedded model would read each episode's passages again at every step.
_EPISODES_IN_THE_CACHE = 3
# Twice as many gained nothing on the embedded model, and took half as long again.
_METHODS = 3


@dataclass(frozen=True)
class Play:
    """How one episode is played."""

    is_scored: bool = True
    """Its answer is a few words, and it is not shown the steps that were learned from its own question."""
    with_advice: bool = True
    with_corrections: bool = True
    by_advisor: bool = False
    on_step: OnStep | None = None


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
        folder: Path | None,
        database: Path | None = None,
        tools: Sequence[ToolFunction] = (),
        person: Person | None = None,
    ) -> None:
        self.context, self.behaviour = context, behaviour
        self.tools = tools_of([*tools, sql_tool(database)] if database else tools)
        self._folder, self._person = folder, person
        self.memory = AgentMemory(context, self.tools, folder=folder, database=database)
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
            task = await self.memory.open(must_store=is_journalled or self._person is not None or recalls)
            self._embedder = await self.memory.retriever.embedder(Run(context.caller), task)
            client = RoleClient(context, await context.critic(task, "Advisor"), "advisor")
            self.advisor = Advisor(client, self.memory.retriever, self.behaviour, self._person)
            self.model = await context.model(task)
            if self._folder and any(not question.paragraphs for question in questions):
                await self._follow_documents(self._folder)
        journal = context.store.answering_journal(outlives_run=False) if is_journalled else None
        invocation = Invocation(Run(context.caller, journal), task)
        try:
            yield invocation
        finally:
            if journal:
                journal.close(invocation.is_finished)

    async def ask(self, question: Question, on_step: OnStep | None = None) -> Episode:
        """Answer a person. A correction of this very question needs no model, and no documents."""
        episode = Episode(question)
        if not (self.behaviour.corrections and await self._is_settled(episode, on_step)):
            async with self.invocation([question], is_journalled=False) as invocation:
                await self.play(invocation.run, episode, Play(not self.behaviour.additions, on_step=on_step))
        await self.memory.note_sources([question])
        return episode

    def _check_sources(self, questions: Sequence[Question]) -> None:
        if self._folder and not self._folder.is_dir():
            raise InputError(
                f"{self._folder} is not a folder.", Fix("{} takes a folder of documents.", option("docs"))
            )
        without_context = next((question for question in questions if not question.paragraphs), None)
        if without_context and not (self._folder or self.tools):
            sources = Term("docs=, database=, tools=", "--docs FOLDER, --database FILE")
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

    async def play(self, run: Run, episode: Episode, how: Play) -> Episode:
        """Go on from the episode's last step. A call that fails ends it, and is not raised."""
        paragraphs, library, behaviour = episode.question.paragraphs, self._documents, self.behaviour
        may_correct = how.with_corrections and behaviour.corrections
        if may_correct and await self._is_settled(episode, how.on_step):
            return episode
        with ExitStack() as cleanup:
            try:
                if paragraphs:
                    library = Library(self._embedder, behaviour.additions)
                    cleanup.callback(library.close)
                    await library.add(run, [("", "", list(dict.fromkeys(paragraphs)))])
                model, correction = self.advisor.client.model if how.by_advisor else self.model, None
                # Advised after a failed call, a small model makes the same call again.
                may_ask = bool(library) or not (model.needs_scaffolding and behaviour.additions)
                briefing = Briefing(
                    self.tools, bool(library), behaviour.advice and may_ask, not how.is_scored
                )
                # The memory is read for each episode, so that a server follows what other processes change.
                if behaviour.additions and await self.memory.find():
                    view = await self.memory.retriever.view()
                    shown = await self._methods(run, view.task, episode, how, model, bool(library))
                    briefing = replace(briefing, rules=view.pinned_rules, methods=shown)
                    correction = await self._reworded(run, view.task, episode) if may_correct else None
                role = "advisor" if how.by_advisor else "agent"
                decider = _decider_for(model, briefing, behaviour)(
                    model, self.context.templates, run, episode, briefing, role
                )
                is_advised = how.with_advice and behaviour.advice and (may_ask or self._person)
                advisor = self.advisor if is_advised else None
                await Loop(decider, run, behaviour, library, advisor, how.on_step).play(correction)
            except CallError as error:
                episode.ended, episode.problem, episode.can_retry = "failed", error.message, error.can_retry
        return episode

    async def _is_settled(self, episode: Episode, on_step: OnStep | None) -> bool:
        """End the episode with the correction of this very question, if there is one."""
        memory, question = self.memory, episode.question
        task = await memory.find()
        found = task and await memory.corrections.of_this_very(
            task, question.text, memory.source_of(question)
        )
        if not found:
            return False
        episode.answer, episode.ended, episode.correction_id = str(found.label), "answered", found.id
        episode.steps.append(
            Step(PREDICT_ANSWER, episode.answer, passages=(passage_of(found),), is_free=True)
        )
        if on_step:
            on_step(episode.steps[-1])
        return True

    async def _reworded(self, run: Run, task: Task, episode: Episode) -> Passage | None:
        judge, source = RoleClient(self.context, self.model, "agent"), self.memory.source_of(episode.question)
        found = await self.memory.corrections.of_its_like(run, task, episode, source, judge)
        episode.correction_id = found.id if found else episode.correction_id
        return passage_of(found) if found else None

    async def _methods(
        self, run: Run, task: Task, episode: Episode, how: Play, model: Model, can_search: bool
    ) -> list[Method]:
        """The nearest episodes whose steps the agent can take. A small model is only confused by searches."""
        if not self.behaviour.use_memory:
            return []
        actions = {*self.tools, *[SEARCH] * (can_search and not model.needs_scaffolding)}
        may_correct, shown = how.with_corrections and self.behaviour.corrections, dict[str, Method]()
        for lesson, is_own in (
            await self.memory.episodes_like(run, task, episode.question.text) if actions else ()
        ):
            method, is_corrected = Method.of(lesson), is_own and lesson.source == "correction"
            is_allowed = may_correct if is_corrected else not (is_own and how.is_scored)
            if is_allowed and len(shown) < _METHODS and all(action in actions for action, _ in method.steps):
                shown[lesson.id] = method
                episode.correction_id = lesson.id if is_corrected else episode.correction_id
        episode.recalled = list(shown)
        return list(reversed(shown.values()))

    async def play_all(
        self, run: Run, questions: Sequence[Question], on_step: OnStep | None
    ) -> list[Episode]:
        played = [Episode(question) for question in questions]
        if played:
            await self.context.caller.start(self.model)
        await self.context.progress.each(
            "Answering", played, lambda one: self.play(run, one, Play(on_step=on_step)), self.width
        )
        await self.memory.note_sources(questions)
        return played

    def width(self) -> float:
        """Near a cap on calls, fewer episodes start, so that those that do can finish."""
        caller, model = self.context.caller, self.model
        return min(
            _EPISODES_IN_THE_CACHE if model.is_serial else math.inf,
            caller.concurrency(model),
            caller.budget.covers(Usage(calls=self.behaviour.max_steps)),
        )

    def close(self) -> None:
        if self._documents:
            self._documents.close()


def _decider_for(model: Model, briefing: Briefing, behaviour: Behaviour) -> type[Decider]:
    if not model.needs_scaffolding:
        return ToolCaller if briefing.tools and model.calls_tools and behaviour.additions else Decider
    if not briefing.can_search:
        return ToolUser
    return Reader if briefing.in_sentences else Searcher
