"""Gives each lesson that the agent keeps about a question an input of its own.

A lesson is known by its input, but one question may have an episode, and a correction for each source.
"""

from collections import defaultdict

from sqlalchemy import Connection

from mentee.example import Example
from mentee.memory import lessons
from mentee.memory.agent.advice import origin_of
from mentee.memory.records import Lesson
from mentee.task import Task
from mentee.util.text import question_key

MADE_FOR = "made_for"
"""In a correction's metadata, the only source that it holds for, such as `folder handbook`."""
QUESTION_ID = "question_id"
"""In the metadata, the id of the user's row. The lesson's own would also name the advice drawn from it."""


def question_of(lesson: Lesson) -> str:
    return str(lesson.input).removesuffix(mark_of(origin_of(lesson), source_of(lesson)))


def source_of(lesson: Lesson) -> str:
    return str(lesson.metadata.get(MADE_FOR, ""))


def mark_of(origin: str | None, source: str) -> str:
    """What follows the question in a lesson's input, if another lesson has the bare question."""
    return f" ({source or origin})"


class Questions:
    """The task's lessons, by their questions."""

    def __init__(self, connection: Connection, task: Task) -> None:
        self._lessons: dict[str, list[Lesson]] = defaultdict(list)
        for lesson in lessons.where(connection, task):
            self._lessons[question_key(question_of(lesson))].append(lesson)

    def find(self, question: str, origin: str, source: str) -> Lesson | None:
        own = self._lessons[question_key(question)]
        return next((one for one in own[::-1] if (origin_of(one), source_of(one)) == (origin, source)), None)

    def input_for(self, question: str, origin: str, source: str) -> str:
        """That of the lesson to replace, or else one that no lesson has."""
        if earlier := self.find(question, origin, source):
            return str(earlier.input)
        is_taken = Example(question).lesson_id in {one.id for one in self._lessons[question_key(question)]}
        return question + mark_of(origin, source) * is_taken
