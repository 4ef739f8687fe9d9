"""Deletes lessons and what was derived from them. Forgetting and undoing both go through here."""

from collections.abc import Sequence

from sqlalchemy import Connection, delete

from mentee.memory import tasks
from mentee.memory.db import schema
from mentee.memory.derived import fits
from mentee.memory.derived.learning_journal import drop_distilling_replies, drop_replies
from mentee.memory.guidance import rewrites, rule_tree, versions
from mentee.memory.records import Lesson
from mentee.memory.search import ivf
from mentee.task import Task


def remove_lessons(connection: Connection, task: Task, chosen: Sequence[Lesson]) -> set[int]:
    """Returns the chunks that were distilled from them. Pass those to `drop_derived`."""
    if not chosen:
        return set()
    keys = [lesson.key for lesson in chosen]
    invalid = rule_tree.invalidate(connection, task, set(keys))
    rewrites.forget(connection, task, [lesson.id for lesson in chosen])
    drop_replies(connection, keys)
    ivf.forget(connection, task, keys)
    drop_distilling_replies(connection, task)
    for batch in tasks.in_batches(keys):
        connection.execute(delete(schema.lessons).where(schema.lessons.c.key.in_(batch)))
    tasks.drop_unused_labels(connection, task, (lesson.label for lesson in chosen))
    return invalid


def drop_derived(
    connection: Connection, task: Task, keys: set[int], invalid: set[int]
) -> tuple[int, list[str]]:
    """Drop the fit, the trials that drew on these lessons, and the rules of these chunks.

    Returns how many rules the guidance lost, and the pinned ones that stay for the user to check.
    """
    fits.forget(connection, task, keys)
    lost = versions.remove_rules_from(connection, task, invalid)
    tasks.change(connection, task, index_epoch=schema.tasks.c.index_epoch + 1)
    return lost
