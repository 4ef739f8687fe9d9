"""A task's student. It stems from rows that are not kept, so any forgetting ends it."""

from typing import Any

from sqlalchemy import Connection, select

from mentee.memory import tasks
from mentee.memory.db.schema import derived, lessons
from mentee.memory.derived import items
from mentee.memory.derived.items import WHOLE_TASK, Item
from mentee.task import Task


def key(connection: Connection, task: Task) -> int | None:
    """The key of the stored student, which is another once it has been made again."""
    found: int | None = connection.scalar(select(derived.c.key).where(items.of(task, "student")))
    return found


def load(connection: Connection, task: Task) -> Item | None:
    return next(iter(items.get(connection, task, "student")), None)


def may_stand(connection: Connection, task: Task) -> bool:
    """Whether nothing has been forgotten or masked since this revision of the task."""
    is_whole = tasks.has_same_epoch(connection, task)
    return is_whole and tasks.reread(connection, task).settings.mask == task.settings.mask


def save(connection: Connection, task: Task, about: Any, head: bytes) -> None:
    """Store the student of this revision, if it may stand."""
    if may_stand(connection, task):
        items.put(connection, Item("student", about=about, payload=head), WHOLE_TASK, task.version)


def drop(connection: Connection, task: Task) -> bool:
    """Returns whether there was one."""
    had_one = key(connection, task) is not None
    items.drop(connection, task, "student")
    return had_one


def lessons_since(connection: Connection, task: Task, revision: int) -> set[int]:
    """The keys of the lessons that were added or changed after this revision."""
    newer = select(lessons.c.key).where(lessons.c.task == task.key, lessons.c.revision > revision)
    return set(connection.scalars(newer))
