"""What is kept at hand for one task from one input to the next. Every operation on a task takes one."""

import asyncio
import logging
from dataclasses import replace

from mentee.example import Example, LabelValue, tags_of
from mentee.kinds import kind_of
from mentee.memory.guidance import versions
from mentee.memory.memory import TaskMemory
from mentee.memory.records import Lesson
from mentee.messages import Fix, Message, notify
from mentee.models.base import Embedder
from mentee.models.calls.run import Run
from mentee.prediction.coverage import Coverage
from mentee.prediction.fitter import Fitter
from mentee.prediction.probe import MAX_LESSONS_FOR_AUTO, StateReader
from mentee.prediction.prompts import Prompter, PromptStyle
from mentee.prediction.student import Students
from mentee.retrieval.retriever import Retriever, TaskView
from mentee.session import TaskContext
from mentee.task import Task


class Engine:
    """A task's search index, fit, student and prompts."""

    def __init__(self, context: TaskContext, snapshot: str | None = None) -> None:
        self.context, self.store = context, context.store
        self.retriever = Retriever(context)
        self.fitter = Fitter(context, self.retriever)
        self.coverage = Coverage(context.store)
        self.students = Students(context)
        self._snapshot = None if snapshot is None else Engine(context.at_snapshot(snapshot))
        self._prompters: dict[tuple[PromptStyle, bool], Prompter] = {}
        self._reader: StateReader | None = None
        self._making_a_reader = asyncio.Lock()
        self.by_chance: dict[Embedder, float] = {}
        """How similar each embedder finds unrelated texts, once that is measured."""
        self._logged: set[Message] = set()

    @property
    def memory(self) -> TaskMemory:
        """The task, or the snapshot's frozen copy, for all that needs no model."""
        return TaskMemory(self.store.database, self.store.stored_name())

    @property
    def answering(self) -> "Engine":
        """The engine that predictions come from: that of the snapshot, or else this one."""
        return self._snapshot or self

    def for_estimates(self) -> "Engine":
        """The same task, with models that need no key and must not be called."""
        return Engine(replace(self.context, models=self.context.models.without_keys))

    async def prompter(self, view: TaskView, style: PromptStyle, for_auto: bool = False) -> Prompter:
        """The prompts of one style. `auto` shows the pinned rules, and only the distilled ones that help."""
        model = await self.context.model(view.task)
        earlier = self._prompters.get((style, for_auto))
        if earlier and earlier.task is view.task:
            return earlier
        shown, rules = style, view.rules
        if for_auto:
            shown = replace(style, guidance=True, asks_for_basis=style.asks_for_basis and model.writes_json)
            rules = (*view.pinned_rules, *(view.helpful_rules if style.guidance else ()))
        prompter = Prompter(self.context.templates, view.task, model, shown, rules, earlier)
        self._prompters[style, for_auto] = prompter
        return prompter

    async def state_reader(self, task: Task) -> StateReader | None:
        """What reads hidden states for the task, or None if it has no model that gives them."""
        async with self._making_a_reader:  # Two would each read all the lessons.
            if self._reader is None or self._reader.task is not task:
                if (model := await self.context.probe_model(task)) is None:
                    return None
                rules = await self.store.whole.read(versions.written_rules, task)
                distilled = await self.store.whole.read(versions.probed_rules, task)
                self._reader = StateReader(self.context, task, model, rules, distilled)
            return self._reader

    async def state_reader_for_auto(self, task: Task) -> StateReader | None:
        """The reader, if the task has answers to choose and a number of lessons that suits a probe."""
        reader = await self.state_reader(task) if kind_of(task).has_choices(task) else None
        return reader if reader and 1 < await self.store.count() <= MAX_LESSONS_FOR_AUTO else None

    async def search(self, query: str, limit: int, label: LabelValue | None = None) -> list[Lesson]:
        """Lessons that hold the query's words, then those nearest to it in meaning."""
        found = await asyncio.to_thread(self.memory.lessons, words=query, label=label, limit=limit)
        if len(found) < limit:
            retrieved = await self.retriever.retrieve(Run(self.context.caller), [Example(query)], limit)
            for lesson in retrieved.nearest[0]:
                if label is None or retrieved.view.task.spelt(label) in tags_of(lesson.label):
                    found.append(lesson)
        return list({lesson.id: lesson for lesson in found}.values())[:limit]

    def notice(self, cause: str, fix: Fix | str = "") -> Message:
        """A notice that holds for many answers. Each carries it, and only the first time is a warning."""
        notice = Message(cause, fix)
        notify(cause, fix, level=logging.DEBUG if notice in self._logged else logging.WARNING)
        self._logged.add(notice)
        return notice

    async def finish(self) -> None:
        """Wait for what was begun in the background."""
        await self.fitter.finish()
        await self.retriever.finish()
