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
        return cls(str(lesson.input), steps)

    @property
    def label(self) -> str:
        """A line for each step. An argument's further lines are indented."""
        return "\n".join(f"{action}: " + argument.replace("\n", "\n\t") for action, argument in self.steps)


def add(connection: Connection, task: Task, new: Sequence[Method]) -> int:
    """Returns how many were stored. A question that a person has corrected or forgotten is left as it is."""
    groups = {}
    for method in new:
        given = masked(
            Example(method.question, method.label, id=method.question_id), task.settings.mask, label_too=True
        )
        # The question's id is not the lesson's own, since that already names the advice drawn from it.
        metadata = {"origin": EPISODE} | ({} if given.id is None else {"question_id": given.id})
        groups[given.lesson_id] = [Example(given.input, given.label, metadata=metadata)]
    known = lessons.by_ids(connection, task, list(groups))
    fresh = {id: group for id, group in groups.items() if id not in known or known[id].source == "file"}
    taught = teaching.teach(connection, task, fresh, teaching.LabelSource())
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
        if not advice.is_correction(lesson) and "question_id" in lesson.metadata:
            yield lesson.metadata["question_id"], lesson.id
