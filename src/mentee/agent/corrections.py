"""Checks the corrections that people give, and finds the one for a question."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from mentee.agent import paraphrases
from mentee.agent.episode import CORRECTION_SOURCE
from mentee.errors import InputError
from mentee.example import Example, checked_tag, label_text
from mentee.masking import masked
from mentee.memory.agent import corrections
from mentee.memory.records import Lesson
from mentee.memory.search.passages import Passage
from mentee.messages import Fix, Term
from mentee.models.base import Embedder, Vectors
from mentee.models.calls.run import Run
from mentee.retrieval.retriever import Retriever
from mentee.session import TaskContext
from mentee.task import Task, TaskVersion
from mentee.util.text import question_key

_MAX_CHARACTERS = 2000


@dataclass(frozen=True)
class Match:
    lesson: Lesson
    is_same_question: bool

    @property
    def answer(self) -> str:
        return label_text(self.lesson.label)

    @property
    def passage(self) -> Passage:
        """It quotes its own question, so that the agent can tell if it was asked something else."""
        lesson = self.lesson
        text = f'The right answer to "{lesson.input}" is "{self.answer}", whatever other passages say.'
        if lesson.note:
            text += f" {lesson.note}"
        return Passage("Correction", text, CORRECTION_SOURCE + lesson.id)


def checked_correction(
    question: object, answer: object, note: str | None, metadata: Mapping[str, Any] | None
) -> Example:
    if not isinstance(question, str) or not question_key(question):
        raise InputError(
            "A correction needs the question, as a text.", "Give the one that was answered wrongly."
        )
    if not isinstance(answer, str | int | float) or not str(answer).strip():
        fix = Fix("Give it in {}.", Term("answer=", "--to"), client="")
        raise InputError("A correction needs the right answer, as a text.", fix)
    if not isinstance(metadata, Mapping | None):
        raise InputError("The metadata is not a dict.", "Give one such as {'customer': 42}.")
    if "origin" in (metadata or {}):
        raise InputError("The name 'origin' in the metadata is taken.", "Choose another.")
    example = Example(question.strip(), label_text(checked_tag(answer)), note=note, metadata=metadata or {})
    for name, text in (("question", example.input), ("answer", example.label), ("note", example.note)):
        if len(str(text)) > _MAX_CHARACTERS:
            raise InputError(
                f"The {name} is over {_MAX_CHARACTERS:,} characters long.",
                "Shorten it, and put longer texts among the documents.",
            )
    return example


class CorrectionFinder:
    """A task without corrections costs no embedding."""

    def __init__(self, context: TaskContext, retriever: Retriever) -> None:
        self._context, self._retriever = context, retriever
        self._version: TaskVersion | None = None
        self._lessons: list[Lesson] = []
        self._by_question: dict[str, Lesson] = {}
        self._vectors: Vectors | None = None
        self._baselines: dict[Embedder, float] = {}
        self._loading = asyncio.Lock()

    async def find(self, run: Run, task: Task, question: str) -> Match | None:
        """Return the correction of this question, or else of the most similar one that asks the same."""
        text = str(masked(Example(question), task.settings.mask).input)
        async with self._loading:
            await self._follow(task)
            same = self._by_question.get(question_key(text))
            if same:
                # A masked value may stand for another one than the correction was about.
                return Match(same, is_same_question=text == question)
            if not self._lessons:
                return None
            embedder = await self._retriever.embedder(run, task)
            candidates, vectors = self._lessons, await self._embedded(run, task)
            baseline = await self._baseline(run, embedder)
        (vector,) = await run.embed(embedder, [text])
        scores = paraphrases.similarities(vector, vectors, baseline)
        for i in np.argsort(-scores, kind="stable"):
            if scores[i] < paraphrases.MIN_SIMILARITY:
                break
            if paraphrases.words_agree(text, str(candidates[i].input)):
                return Match(candidates[i], is_same_question=False)
        return None

    async def _follow(self, task: Task) -> None:
        if self._version != task.version:
            self._lessons = await self._context.store.read(corrections.all_of)
            self._by_question = {question_key(str(lesson.input)): lesson for lesson in self._lessons}
            self._vectors = None
            self._version = task.version

    async def _embedded(self, run: Run, task: Task) -> Vectors:
        """A correction is stored without a vector, so that storing it cannot fail for want of an embedder."""
        if self._vectors is None:
            keys = [lesson.key for lesson in self._lessons]
            by_key = await self._context.store.vectors(keys)
            due = [lesson for lesson in self._lessons if lesson.key not in by_key]
            if due:
                new = await self._retriever.embed(run, task, due)
                by_key |= {lesson.key: vector for lesson, vector in zip(due, new, strict=True)}
            self._vectors = np.stack([by_key[key] for key in keys])
        return self._vectors

    async def _baseline(self, run: Run, embedder: Embedder) -> float:
        if embedder not in self._baselines:
            unrelated = await run.embed(embedder, paraphrases.UNRELATED_QUESTIONS)
            self._baselines[embedder] = paraphrases.baseline_similarity(unrelated)
        return self._baselines[embedder]
