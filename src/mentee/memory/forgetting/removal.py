"""Deletes lessons and what was derived from them. Forgetting and undoing both go through here."""

from collections.abc import Sequence

from sqlalchemy import Connection, delete

from mentee.memory import tasks
from mentee.memory.db import schema
from mentee.memory.derived import fits, items
from mentee.memory.guidance import versions
from mentee.memory.records import Lesson
from mentee.memory.search import ivf
from mentee.task import Task


def remove_lessons(connection: Connection, task: Task, chosen: Sequence[Lesson]) -> set[int]:
    """Delete the lessons, and return the keys of what was derived from them. Pass those to `drop_derived`."""
    keys = [lesson.key for lesson in chosen]
    invalid = items.invalidate(connection, task, keys)
    if chosen:
        ivf.forget(connection, task, keys)
    for batch in tasks.in_batches(keys):
        connection.execute(delete(schema.lessons).where(schema.lessons.c.key.in_(batch)))
    tasks.drop_unused_labels(connection, task, (lesson.label for lesson in chosen))
    return invalid


def drop_derived(connection: Connection, task: Task, invalid: set[int]) -> tuple[int, list[str]]:
    """Drop the rules of these chunks, and the trials that name a label which has gone.

    Returns how many rules the guidance lost, and the pinned ones that stay for the user to check.
    """
    fits.drop_trials_of_lost_labels(connection, task)
    return versions.remove_rules_from(connection, task, invalid)
