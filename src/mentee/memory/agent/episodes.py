"""The steps that answered a question, stored beside the agent's advice.

The question is the lesson's input and the steps are its label. What they found is not kept: it may change.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from sqlalchemy import Connection

from mentee.example import Example
from mentee.masking import masked
from mentee.memory import lessons, teaching
from mentee.memory.agent import advice
from mentee.memory.agent.advice import EPISODE, AdviceDetails, origin_of
from mentee.memory.agent.questions import QUESTION_ID, Questions, mark_of, question_of
from mentee.memory.forgetting import tombstones
from mentee.memory.records import Lesson
from mentee.task import Task


@dataclass(frozen=True)
class Method:
    """An episode as it is remembered: its question, and the action and the argument of each step."""

    question: str
    steps: tuple[tuple[str, str], ...]
    question_id: str | int | None = None

    @classmethod
    def of(cls, lesson: Lesson) -> "Method":
        lines = (line.partition(":") for line in re.split(r"\n(?!\t)", str(lesson.label)))
        steps = tuple((action, argument.strip().replace("\n\t", "\n")) for action, _, argument in lines)
        return cls(question_of(lesson), steps)

    @property
    def label(self) -> str:
        """A line for each step. An argument's further lines are indented."""
        return "\n".join(f"{action}: " + argument.replace("\n", "\n\t") for action, argument in self.steps)


def add(connection: Connection, task: Task, new: Sequence[Method]) -> int:
    """Returns how many were stored. A person's steps stay, and so does a forgetting."""
    groups, known = {}, Questions(connection, task)
    for method in new:
        given = masked(
            Example(method.question, method.label, id=method.question_id), task.settings.mask, label_too=True
        )
        question = str(given.input)
        earlier = known.find(question, EPISODE, "")
        ids = [Example(question + mark).lesson_id for mark in ("", mark_of(EPISODE, ""))]
        if (earlier is None or earlier.source == "file") and not tombstones.among(connection, task, ids):
            metadata = {"origin": EPISODE} | ({} if given.id is None else {QUESTION_ID: given.id})
            example = Example(known.input_for(question, EPISODE, ""), given.label, metadata=metadata)
            groups[example.lesson_id] = [example]
    taught = teaching.teach(connection, task, groups, teaching.LabelSource())
    for lesson in taught.lessons:
        advice.save_details(connection, task, lesson.id, AdviceDetails(EPISODE))
    return len(taught.lessons)


def among(stored: Iterable[Lesson]) -> list[Lesson]:
    return [lesson for lesson in stored if origin_of(lesson) == EPISODE]


def exist(connection: Connection, task: Task) -> bool:
    return any(origin_of(lesson) == EPISODE for lesson in lessons.where(connection, task))


def by_question_id(connection: Connection, task: Task) -> Iterator[tuple[object, str]]:
    """Yield the id that the user gave each question, with the id of its lesson."""
    for lesson in lessons.where(connection, task):
        if QUESTION_ID in lesson.metadata:
            yield lesson.metadata[QUESTION_ID], lesson.id
