"""Corrections of the agent's answers, stored beside its advice.

The question is the lesson's input and the right answer is its label. So a correction is listed, exported and
forgotten by the same code as any lesson.
"""

from collections.abc import Sequence

from sqlalchemy import Connection

from mentee.example import Example
from mentee.masking import masked
from mentee.memory import guide, lessons, teaching
from mentee.memory.agent import advice
from mentee.memory.agent.advice import CORRECTION, AdviceDetails, is_correction
from mentee.memory.history.changes import Recording
from mentee.memory.records import Lesson
from mentee.task import Task
from mentee.util.text import question_key


def all_of(connection: Connection, task: Task) -> list[Lesson]:
    return list(filter(is_correction, lessons.where(connection, task, lessons.IS_CORRECTED)))


def add(
    connection: Connection, task: Task, given: Example, author: str | None, masks: Sequence[str]
) -> Lesson:
    """Store a correction, in place of any earlier one of that question. `masks` join the task's own."""
    task = guide.save(connection, task, guide.Guide(mask=list(masks)))
    hidden = masked(given, task.settings.mask, label_too=True)
    key = question_key(str(hidden.input))
    earlier = [lesson.input for lesson in all_of(connection, task) if question_key(str(lesson.input)) == key]
    example = Example(
        earlier[-1] if earlier else hidden.input,
        hidden.label,
        note=hidden.note,
        metadata={**hidden.metadata, "origin": CORRECTION},
    )
    id = example.lesson_id
    source = teaching.LabelSource("correction", author)
    teaching.teach_and_log(connection, task, {id: [example]}, source, Recording("correction", author))
    advice.save_details(connection, task, id, AdviceDetails(CORRECTION))
    return lessons.require(connection, task, id)
