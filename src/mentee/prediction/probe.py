"""Reads the embedded model's hidden state for an input, and its own answer, with no lessons shown."""

import asyncio
import hashlib
import json
import time
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from mentee.classifier.states import StateLayout
from mentee.example import Example
from mentee.kinds import kind_of
from mentee.kinds.labels import Labels
from mentee.memory import lessons
from mentee.memory.derived import states
from mentee.memory.guidance.versions import StoredRule
from mentee.memory.records import Lesson
from mentee.models.base import Vectors
from mentee.models.calls.caller import Call
from mentee.models.calls.run import Run
from mentee.models.local.model import LocalModel
from mentee.models.request import Field, Message, Request
from mentee.models.templates import as_line, clipped
from mentee.prediction.prompts import SEM_CRIT, Prompter
from mentee.session import TaskContext
from mentee.task import Task
from mentee.usage import Usage

MAX_PROBED = 500
"""On a larger task, the probe is fitted on a sample of the lessons."""
MAX_LESSONS_FOR_AUTO = 2000
"""With more lessons than this, a probe on a sample of them cannot catch up with the classifier."""

# Reading takes time in proportion, and the start and the end of a text say most.
_INPUT_TOKENS = 600
_OPTION_TOKENS = 100
_TINY = 1e-20


def has_own_answer(task: Task) -> bool:
    """Whether the probe also weighs the model's answer. For tags or a record that would take many passes."""
    return isinstance(kind_of(task), Labels) and len(task.labels) > 1


class StateReader:
    """For one revision of a task. Its prompt holds the instruction, the labels and these rules."""

    def __init__(
        self,
        context: TaskContext,
        task: Task,
        model: LocalModel,
        written: Sequence[str],
        distilled: Sequence[StoredRule] = (),
    ) -> None:
        self._context, self.task, self.model, self._written = context, task, model, written
        self.chunks = sorted({rule.chunk for rule in distilled if rule.chunk})
        rules = [*written, *(rule.text for rule in distilled)]
        self._prompter = Prompter(context.templates, task, model, SEM_CRIT, rules)
        self._layout = StateLayout(model.state_bands, len(task.labels) * has_own_answer(task))
        self._reading = asyncio.Lock()
        self._unsaved: dict[int, Vectors] = {}

    def reading(self, distilled: Sequence[StoredRule]) -> "StateReader":
        """The same, with other distilled rules."""
        return StateReader(self._context, self.task, self.model, self._written, distilled)

    @cached_property
    def basis(self) -> str:
        """A hash of all that a state depends on, besides its own input."""
        sample = self._prompter.kind.question("?", ["a", "b"])
        prompts = [request.fingerprint[0] for request in self._requests(sample)]
        shown = [self.model.state_identity, prompts, self.task.settings.prompted_fields]
        return self._layout.basis(hashlib.sha256(json.dumps(shown).encode()).hexdigest()[:16])

    async def read(self, run: Run, question: Example | Lesson) -> tuple[Vectors, Usage]:
        """One flat array, with the states of the question or else of each of its options."""
        async with run.caller.slot(self.model):
            return await run.caller.send(
                Call(self.model, lambda _: self._read(question), input_bound=0), run.stop
            )

    async def rehearse(self, questions: Sequence[Example]) -> tuple[float, Usage]:
        """How long these take to read once the model is warm. It counts as no call."""
        await self._context.caller.start(self.model)
        await self._read(questions[0])
        began = time.monotonic()
        found = await asyncio.gather(*map(self._read, questions))
        return time.monotonic() - began, sum((usage for _, usage in found), Usage())

    async def lesson_states(self, run: Run) -> dict[int, Vectors]:
        """The states of the lessons that a probe is fitted on. Those still missing are read, and stored."""
        context, store = self._context, self._context.store
        async with self._reading:
            found = await store.read(states.load, self.basis) | self._unsaved
            if not store.database.is_writable:
                self._unsaved = found
            keys = await store.read(lessons.sample_keys, MAX_PROBED)
            due = await store.lessons(key for key in keys if key not in found)
            if due:
                await context.caller.start(self.model)

            async def read_lesson(lesson: Lesson) -> None:
                state, _ = await self.read(run, lesson)
                await store.save(states.save, self.task, self.basis, lesson.key, state, self.chunks)
                found[lesson.key] = state

            # Twice as many as run at once, so that the model has work while states are being stored.
            width = 2 * context.caller.concurrency(self.model)
            await context.progress.each("Reading the lessons", due.values(), read_lesson, lambda: width)
        return found

    async def _read(self, question: Example | Lesson) -> tuple[Vectors, Usage]:
        requests = self._requests(question)
        found = await self.model.hidden_states(requests)
        parts = [np.hstack([found.last, found.mean]).ravel()]
        if self._layout.answers:  # The model has cached the tokens, and goes on through its upper layers.
            names = [label.name for label in self.task.labels]
            shares = await self.model.weigh(requests[0], names)
            parts.append(np.log([max(shares[name], _TINY) for name in names], dtype=np.float32))
        return states.rounded(np.concatenate(parts)), found.usage

    def _requests(self, question: Example | Lesson) -> list[Request]:
        prompter = self._prompter
        text = prompter.question(question, _INPUT_TOKENS)
        messages = (prompter.system, Message(role="user", content=text))
        answers = [as_line(clipped(option, _OPTION_TOKENS)) + "." for option in question.options or ()]
        return [
            Request(messages, (Field("answer", lead=prompter.kind.lead + answer),))
            for answer in answers or [""]
        ]
