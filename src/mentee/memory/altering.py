"""Alters stored lessons."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from sqlalchemy import Connection, update

from mentee.example import LabelValue
from mentee.memory import lessons, tasks
from mentee.memory.db import schema
from mentee.memory.records import Critique, Lesson
from mentee.task import Task


def alter(connection: Connection, task: Task, values: Mapping[int, Mapping[str, Any]]) -> None:
    """Give each lesson, by its key, new values for some of its columns."""
    if not values:
        return
    revision, table = tasks.change(connection, task), schema.lessons
    for key, columns in values.items():
        connection.execute(update(table).where(table.c.key == key).values(**columns, revision=revision))


def save_review(
    connection: Connection,
    task: Task,
    lesson: Lesson,
    first_answer: LabelValue | None,
    critique: Critique | None,
    critic: str | None,
) -> bool:
    """Store a first answer and a critique. Returns False if the lesson was just forgotten or relabelled."""
    current = lessons.by_keys(connection, [lesson.key]).get(lesson.key)
    if current is None or repr((current.label, current.note)) != repr((lesson.label, lesson.note)):
        return False
    review = {"first_answer": first_answer, "critique": critique and asdict(critique), "critic": critic}
    alter(connection, task, {lesson.key: review})
    return True
