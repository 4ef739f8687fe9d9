"""Checks the corrections that people give, and finds the one for a question."""

import asyncio
from collections.abc import Mapping
from typing import Any

import numpy as np

from mentee.agent.advisor import RoleClient
from mentee.agent.episode import CORRECTION_SOURCE, Episode
from mentee.agent.scoring import YES_OR_NO
from mentee.errors import InputError
from mentee.example import Example, checked_tag, label_text
from mentee.masking import would_mask
from mentee.memory.agent import corrections
from mentee.memory.agent.questions import MADE_FOR, question_of
from mentee.memory.records import Lesson
from mentee.memory.search.passages import Passage
from mentee.messages import Fix, Term
from mentee.models.base import Vectors
from mentee.models.calls.run import Run
from mentee.models.request import Field
from mentee.models.templates import as_line
from mentee.retrieval.retriever import Retriever
from mentee.session import TaskContext
from mentee.task import Task, TaskVersion
from mentee.util.text import question_key

_MAX_CHARACTERS = 2000
_CANDIDATES = 2
_SAME = (Field("same", YES_OR_NO, lead="Same: "),)


def passage_of(correction: Lesson) -> Passage:
    """It quotes its own question, so that the agent can tell if it was asked something else."""
    question, answer = question_of(correction), label_text(correction.label)
    text = f'The right answer to "{question}" is "{answer}", whatever other passages say.'
    return Passage("Correction", f"{text} {correction.note or ''}".strip(), CORRECTION_SOURCE + correction.id)


def checked_correction(
    question: object, answer: object, note: str | None, metadata: Mapping[str, Any] | None
) -> Example:
    if not isinstance(question, str) or not question_key(question):
        raise InputError(
            "A correction needs the question, as a text.", "Give the one that was answered wrongly."
        )
    if not isinstance(answer, str | int | float) or not str(answer).strip():
        fix = Fix(
            "Give it in {}.",
            Term("answer=, or its steps in steps=", "--to, or its steps in --step"),
            client="",
        )
        raise InputError("A correction needs the right answer, as a text.", fix)
    if not isinstance(metadata, Mapping | None):
        raise InputError("The metadata is not a dict.", "Give one such as {'customer': 42}.")
    for name in {"origin", MADE_FOR} & (metadata or {}).keys():
        raise InputError(f"The name '{name}' in the metadata is taken.", "Choose another.")
    example = Example(question.strip(), label_text(checked_tag(answer)), note=note, metadata=metadata or {})
    for name, text in (
        ("question", example.input),
        ("answer or the steps", example.label),
        ("note", example.note),
    ):
        if len(str(text)) > _MAX_CHARACTERS:
            raise InputError(
                f"There are over {_MAX_CHARACTERS:,} characters in the {name}.",
                "Shorten it, and put longer texts among the documents.",
            )
    return example


class CorrectionFinder:
    """A task without corrections costs no embedding and no call."""

    def __init__(self, context: TaskContext, retriever: Retriever) -> None:
        self._context, self._retriever = context, retriever
        self._version: TaskVersion | None = None
        self._lessons: list[Lesson] = []
        self._vectors: dict[int, Vectors] = {}
        self._loading = asyncio.Lock()

    async def of_this_very(self, task: Task, question: str, source: str) -> Lesson | None:
        """Return the correction of this question. One that was made for this source comes first."""
        candidates, key = await self._for(task, question, source), question_key(question)
        own = (lesson for lesson in candidates if question_key(question_of(lesson)) == key)
        return max(own, key=lambda lesson: MADE_FOR in lesson.metadata, default=None)

    async def of_its_like(
        self, run: Run, task: Task, episode: Episode, source: str, judge: RoleClient
    ) -> Lesson | None:
        """Return the correction of a question that the model finds to ask the same, in either order.

        In one order alone, a small model often takes a narrower question for the wider one.
        """
        question = episode.question.text
        candidates = await self._for(task, question, source)
        if not candidates:
            return None

        async def is_same(one: str, other: str) -> bool:
            texts = {"corrected": as_line(one), "question": as_line(other)}
            return await judge.ask(run, episode, "same_question", _SAME, **texts) == {"same": "yes"}

        (vector,) = await run.embed(await self._retriever.embedder(run, task), [question])
        for nearest in np.argsort(-(await self._embedded(run, task, candidates) @ vector))[:_CANDIDATES]:
            corrected = question_of(candidates[nearest])
            if await is_same(corrected, question) and await is_same(question, corrected):
                return candidates[int(nearest)]
        return None

    async def _for(self, task: Task, question: str, source: str) -> list[Lesson]:
        """A masked value may stand for another one than a correction was about, so it gets none."""
        if would_mask(Example(question), task.settings.mask):
            return []
        async with self._loading:
            if self._version != task.version:
                self._lessons, self._vectors = await self._context.store.read(corrections.all_of), {}
                self._version = task.version
            return [lesson for lesson in self._lessons if lesson.metadata.get(MADE_FOR, source) == source]

    async def _embedded(self, run: Run, task: Task, wanted: list[Lesson]) -> Vectors:
        """A correction is stored without a vector, so that storing it cannot fail for want of an embedder."""
        async with self._loading:
            known = self._vectors
            known |= await self._context.store.vectors([one.key for one in wanted if one.key not in known])
            if due := [lesson for lesson in wanted if lesson.key not in known]:
                known |= zip(
                    (one.key for one in due), await self._retriever.embed(run, task, due), strict=True
                )
            return np.stack([known[lesson.key] for lesson in wanted])
