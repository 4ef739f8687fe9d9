"""Takes a person's note off a lesson. Teaching cannot, since a label without a note keeps the old one."""

from sqlalchemy import Connection

from mentee.example import Example
from mentee.memory import lessons, teaching
from mentee.memory.altering import alter
from mentee.memory.changes import Recording
from mentee.memory.records import Lesson
from mentee.memory.teaching import LabelSource
from mentee.task import Task


def clear_note(connection: Connection, task: Task, wanted: str) -> Lesson:
    """It is logged as a correction. The critique goes too, since it was written from the note."""
    lesson = lessons.require(connection, task, wanted)
    if lesson.note is None:
        return lesson
    without_note = Example(lesson.input, lesson.label, lesson.options)
    with Recording("correction").teaching(connection, task, [lesson.id]):
        alter(connection, task, {lesson.key: {"note": None, "critique": None, "critic": None}})
        teaching.teach(connection, task, {lesson.id: [without_note]}, LabelSource("correction"))
    return lessons.require(connection, task, lesson.id)
