"""A copy of a task that never had some of its lessons, to test on them."""

from collections.abc import Iterator, Sequence
from typing import Any

from sqlalchemy import Connection

from mentee.memory import lessons, tasks
from mentee.memory.db.base import Database
from mentee.memory.export import export_task
from mentee.memory.importer import import_task, read_records
from mentee.memory.records import Lesson
from mentee.task import Task


def copy_without(
    connection: Connection, task: Task, held_out: Sequence[Lesson], rules: Sequence[str], target: Database
) -> None:
    """Copy a task without some lessons, and with these rules in place of its guidance.

    A critique saw only its own lesson, so it is kept. The import drops the trials that lack a lesson.
    """
    absent = {lesson.id for lesson in held_out}

    def records() -> Iterator[dict[str, Any]]:
        for record in export_task(connection, task):
            is_training_lesson = record["kind"] == "lesson" and record["id"] not in absent
            if is_training_lesson or record["kind"] in ("task", "trial"):
                yield record
        pinned = [{"text": text, "pinned": True} for text in rules]
        yield {"kind": "guidance", "task": task.name, "rules": pinned}

    keys = {lesson.id: lesson.key for lesson in lessons.where(connection, task)}
    vectors = lessons.vectors(connection, list(keys.values()))
    with target.write() as copy:
        import_task(copy, task.name, read_records(records(), None)[task.name])
        new_keys = {
            keys[lesson.id]: lesson.key for lesson in lessons.where(copy, tasks.require(copy, task.name))
        }
        embedded = [key for key in new_keys if key in vectors]
        if embedded:
            lessons.save_vectors(
                copy, [new_keys[key] for key in embedded], [vectors[key] for key in embedded]
            )
