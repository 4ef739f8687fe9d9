"""Takes back the last label that a person gave a lesson."""

from sqlalchemy import Connection, delete, select, update

from mentee.errors import InputError
from mentee.memory import forget, inbox, lessons, tasks
from mentee.memory.db import schema
from mentee.memory.records import Lesson
from mentee.task import Task


def undo(connection: Connection, task: Task, wanted: str) -> Lesson | None:
    """Return the lesson as it was before, or None if that label had created it."""
    lesson, table = lessons.require(connection, task, wanted), schema.labellings
    given = connection.execute(select(table).where(table.c.lesson == lesson.key).order_by("at", "key")).all()
    by_people = [entry for entry in given if entry.source != "file"]
    if not by_people:
        raise InputError(f"Nobody has corrected lesson {lesson.id}, so there is nothing to undo.")
    inbox.undo_reviews(connection, task, lesson.id)
    if len(given) == 1:
        forget.withdraw(connection, task, [lesson], for_good=given[0].revived)
        return None
    connection.execute(delete(table).where(table.c.key == by_people[-1].key))
    earlier = by_people[:-1] or [entry for entry in given if entry.source == "file"]
    restored = earlier[-1]
    task = tasks.add_labels(connection, task, [restored.label])
    values = {"label": task.spelt(restored.label), "source": restored.source, "note": restored.note}
    if (values["label"], restored.note) != (lesson.label, lesson.note):
        values |= {"critique": None, "critic": None}
    update_lesson = update(schema.lessons).where(schema.lessons.c.key == lesson.key)
    connection.execute(update_lesson.values(**values, revision=tasks.change(connection, task)))
    tasks.drop_unused_labels(connection, task, [lesson.label])
    return lessons.require(connection, task, lesson.id)
