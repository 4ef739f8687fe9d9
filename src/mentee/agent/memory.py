"""The agent's memory: its task, the corrections that people give it, and the episodes that it recalls."""

import hashlib
import logging
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from sqlalchemy import Connection

from mentee.agent import methods
from mentee.agent.corrections import CorrectionFinder, checked_correction
from mentee.agent.questions import Question
from mentee.agent.tools import Tool
from mentee.errors import InputError
from mentee.example import Example
from mentee.masking import checked_masks
from mentee.memory import tasks
from mentee.memory.agent import advice, corrections, episodes
from mentee.memory.agent.advice import Advice, AdviceDetails
from mentee.memory.agent.questions import question_of
from mentee.memory.records import Lesson
from mentee.messages import Fix, option
from mentee.models.calls.run import Run
from mentee.retrieval.retriever import Retriever
from mentee.session import TaskContext
from mentee.task import ADVICE, Task
from mentee.util.text import question_key, storable

log = logging.getLogger(__name__)

_STARTER_ADVICE = Path(__file__).with_name("starter_advice.toml")
# Advice and corrections share the task, so some of these may be no episodes.
_NEAREST = 23


class AgentMemory:
    def __init__(self, context: TaskContext, tools: Mapping[str, Tool], **sources: Path | None) -> None:
        self._context, self._tools, home = context, tools, context.store.database.folder
        self._source = ", ".join(f"{kind} {_seen_from(home, path)}" for kind, path in sources.items() if path)
        self.retriever = Retriever(context)
        self.corrections = CorrectionFinder(context, self.retriever)
        self._episodes_at: tuple[object, bool] = None, False

    async def find(self) -> Task | None:
        """An agent that recalls no advice stores no task."""
        task = await self._context.store.find()
        return task if task and task.holds_advice else None

    async def open(self, must_store: bool = True) -> Task:
        """A task that is new starts with the starter advice."""
        if task := await self._context.store.find():
            if not task.holds_advice:
                raise InputError(
                    f"Task '{task.name}' holds lessons, not advice.",
                    Fix("Give the agent another {}.", option("task")),
                )
            return task
        task = await self._context.new_task(ADVICE)
        return await self._context.store.create(task, self._add_starter_advice) if must_store else task

    def _add_starter_advice(self, connection: Connection, task: Task) -> None:
        starter = tomllib.loads(_STARTER_ADVICE.read_text(encoding="utf-8"))["advice"]
        advice.add(connection, task, [Advice(**entry, details=AdviceDetails("starter")) for entry in starter])
        memory = self._context.store.database.name
        log.info("Started the task '%s' in %s with model-written advice.", task.name, memory)

    def source_of(self, question: Question) -> str:
        """What the question is answered from, which is all that a correction of it holds for."""
        if not question.paragraphs:
            return self._source
        words = " ".join(passage.text for passage in question.paragraphs).split()
        return "text " + hashlib.sha256(" ".join(words).encode(errors="replace")).hexdigest()[:12]

    async def note_sources(self, questions: Sequence[Question]) -> None:
        if task := await self.find():
            asked = [(question.text, self.source_of(question)) for question in questions]
            await self._context.store.save(corrections.note_sources, task, asked)

    async def correct(
        self,
        question: Question,
        answer: object,
        steps: Sequence[str] = (),
        note: str | None = None,
        author: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        masks: Sequence[str] = (),
    ) -> Lesson:
        """Store the answer, or else the steps that lead to it. No model or embedder is called."""
        masks = checked_masks(masks)
        if steps:
            shown, truths = methods.parsed_steps(steps, self._tools), [] if answer is None else [str(answer)]
            answer = (await methods.tried(question, shown, self._tools, truths)).label
        given, name = checked_correction(question.text, answer, note, metadata), (await self.open()).name

        def store() -> Lesson:
            with self._context.store.database.write() as connection:
                task = tasks.require(connection, name)
                source = self.source_of(question) or corrections.last_source(connection, task, question.text)
                add = corrections.add_steps if steps else corrections.add
                return add(connection, task, replace(given, id=question.id), author, masks, source)

        return await self._context.store.whole.writer.alone(store)

    async def episodes_like(self, run: Run, task: Task, question: str) -> list[tuple[Lesson, bool]]:
        """The episodes, nearest first, and whether each is of this very question."""
        if self._episodes_at[0] != task.version:
            self._episodes_at = task.version, await self._context.store.read(episodes.exist)
        if not self._episodes_at[1]:
            return []
        retrieved = await self.retriever.retrieve(run, [Example(question)], _NEAREST)
        own = question_key(str(retrieved.examples[0].input))
        return [
            (lesson, question_key(question_of(lesson)) == own)
            for lesson in episodes.among(retrieved.nearest[0])
        ]


def _seen_from(home: Path, path: Path) -> str:
    """Relative if it is in the memory's folder, so that corrections hold when the two move together."""
    path = path.resolve()
    return storable((path.relative_to(home) if path.is_relative_to(home) else path).as_posix())
