"""A task's student: a small encoder with a linear head, which has learned from the answers of `auto`."""

import asyncio
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pydantic

from mentee.classifier.classifier import picked
from mentee.classifier.student import MAX_LABELS, Head, Reading
from mentee.errors import InputError
from mentee.example import Example, LabelValue
from mentee.kinds import choice_kind_of, lists_labels
from mentee.memory.derived import students
from mentee.memory.guidance.statements import Statement
from mentee.memory.records import Lesson
from mentee.messages import Fix, Term
from mentee.models.base import Vectors
from mentee.models.embedders.catalogue import STUDENT_ENCODER
from mentee.models.embedders.local import Encoder
from mentee.prediction.prediction import Prediction
from mentee.session import TaskContext
from mentee.task import Task, TaskVersion

MAKE_ONE = Term("student(rows)", "'mentee student ROWS'", "the page Files, with a file of rows")

Ending = Literal["agreement", "rows", "time", "cap", "failures"]

_TOKENS_AROUND = 4


class StudentInfo(pydantic.BaseModel):
    """All of a student but its head. It is stored under these field names."""

    labels: list[LabelValue]
    """Those of the head's columns."""
    always_has_a_tag: bool
    statements: list[str]
    """Hashes of the written rules and new labels that its teacher knew."""
    level: float
    """The agreement with `auto` that must be certified before it answers in its place."""
    lessons: int
    taught: int
    ending: Ending
    rows_per_second: float
    checked: int = 0
    agreed: int = 0
    labelled: int = 0
    """How many of the checked rows came with a label."""
    right: int = 0
    teacher_right: int = 0
    share: float = 0.0
    """The share of the checked rows that lay above the certified cut."""


@dataclass(frozen=True)
class Student:
    version: TaskVersion
    head: Head
    info: StudentInfo

    def knows(self, statement: Statement) -> bool:
        return hash_of(statement) in self.info.statements

    def answers(self, task: Task, readings: Sequence[Reading]) -> list[Prediction]:
        """Its answers, under the labels that the task has now."""
        encoding, answers = choice_kind_of(task).encoding(task, None), []
        for table in self.head.tables(readings):
            if self.info.labels != list(task.values):
                own = table[:, 1] if self.head.is_binary else table[0]
                table = encoding.table(dict(zip(self.info.labels, own, strict=True))).clip(0, 1)
            picks = encoding.decide(table, self.info.always_has_a_tag)
            answers.append(
                Prediction(
                    "answered",
                    encoding.decode(picks.tolist()),
                    min(float(picked(table, picks).prod()), 1.0),
                    probabilities=encoding.probabilities(table),
                    revision=task.revision,
                    decided_by="student",
                )
            )
        return answers


class Students:
    """Holds a task's student, and the encoder that it reads with."""

    def __init__(self, context: TaskContext) -> None:
        self.encoder = Encoder(STUDENT_ENCODER, context.progress)
        self._store = context.store
        self._held: tuple[int | None, Student | None] = (None, None)
        self._newer: tuple[object, set[int]] = (None, set())
        self._starting, self._is_started = asyncio.Lock(), False

    async def find(self, task: Task) -> Student | None:
        if await self._store.whole.read(students.key, task) != self._held[0]:
            self._held = None, None
            if item := await self._store.whole.read(students.load, task):
                head, info = Head.from_bytes(item.payload or b""), StudentInfo(**item.about)
                self._held = item.key, Student(task.version.at(item.revision), head, info)
        return self._held[1]

    async def require(self, task: Task) -> Student:
        check_can_have_student(task)
        student = await self.find(task)
        if student is None:
            raise InputError(f"Task '{task.name}' has no student.", Fix("Make one with {}.", MAKE_ONE))
        return student

    async def newer_lessons(self, task: Task, student: Student) -> set[int]:
        """The keys of those that were added or changed after the student was made."""
        if (basis := (task.version, student.version)) != self._newer[0]:
            self._newer = basis, await self._store.read(students.lessons_since, student.version.revision)
        return self._newer[1]

    @property
    def can_be_stored(self) -> bool:
        """Not in a snapshot, which stays as it was frozen."""
        return self._store.database.is_writable and not self._store.snapshot

    async def start(self) -> None:
        async with self._starting:
            if not self._is_started:
                await self.encoder.start()
                self._is_started = True

    async def read(self, task: Task, rows: Sequence[Example | Lesson]) -> list[Reading]:
        await self.start()
        return await asyncio.to_thread(self._read, [task.text_to_embed(row.input, None) for row in rows])

    def _read(self, texts: Sequence[str]) -> list[Reading]:
        tokens = self.encoder.tokenize(texts)
        vectors: Vectors = self.encoder.encode(tokens)
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
        return list(map(self._reading, texts, tokens, vectors))

    def _reading(self, text: str, tokens: Sequence[int], vector: Vectors) -> Reading:
        is_legible = self.encoder.can_read(text)
        is_short = len(text) < self.encoder.info.max_tokens - _TOKENS_AROUND
        is_whole = is_legible and (is_short or not self.encoder.would_cut(text))
        return Reading(np.array(tokens, np.int32), vector, is_legible, is_whole)


def why_no_student(task: Task) -> str | None:
    if not lists_labels(task):
        return f"A student gives labels, scores or tags, and task '{task.name}' is of the kind {task.kind}."
    if task.targets:
        return f"A student cannot keep to the costs and targets that task '{task.name}' sets for its labels."
    if choice_kind_of(task).has_one_answer(task) or len(task.labels) > MAX_LABELS:
        return f"A student takes 2 to {MAX_LABELS:,} labels, and task '{task.name}' has {len(task.labels):,}."
    return None


def check_can_have_student(task: Task) -> None:
    if cause := why_no_student(task):
        raise InputError(cause, "Answer with auto.")


def hash_of(statement: Statement) -> str:
    return hashlib.sha256(statement.text.encode(errors="replace")).hexdigest()[:16]
