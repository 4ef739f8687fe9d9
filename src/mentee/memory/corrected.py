"""Which lesson each correction in the log was about."""

from collections.abc import Sequence

from sqlalchemy import Connection, select

from mentee.memory import lessons, tasks
from mentee.memory.db.schema import change_lessons, changes
from mentee.memory.records import Lesson
from mentee.task import Task


def lessons_corrected(connection: Connection, task: Task, numbers: Sequence[int]) -> dict[int, Lesson]:
    """Return the lessons by the number of their change. One that was undone or forgotten has none."""
    query = select(changes.c.number, change_lessons.c.lesson).join(change_lessons)
    query = query.where(changes.c.task == task.key, changes.c.kind == "correction")
    keys = {
        number: key
        for batch in tasks.in_batches(numbers)
        for number, key in connection.execute(query.where(changes.c.number.in_(batch)))
    }
    found = lessons.by_keys(connection, list(keys.values()))
    return {number: found[key] for number, key in keys.items()}
