"""A copy of a task that never had some of its lessons, to test on them."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from sqlalchemy import Connection

from mentee.example import Example
from mentee.memory import lessons, tasks, unlabelled
from mentee.memory.db.base import Database
from mentee.memory.derived import states
from mentee.memory.guidance import rewrites
from mentee.memory.records import Lesson
from mentee.memory.transfer.export import export_task
from mentee.memory.transfer.export_reader import read_records
from mentee.memory.transfer.importer import import_task
from mentee.task import Task


def copy_without(
    connection: Connection, task: Task, held_out: Sequence[Lesson], rules: Sequence[str], target: Database
) -> None:
    """Copy a task without some lessons, and with these rules in place of its guidance.

    A critique saw only its own lesson, so it is kept. The import drops the trials that lack a lesson.
    What `improve` wrote from one of them gives way to the text that it had replaced.
    """
    absent = {lesson.id for lesson in held_out}

    def records() -> Iterator[dict[str, Any]]:
        for record in export_task(connection, task):
            is_training_lesson = record["kind"] == "lesson" and record["id"] not in absent
            is_unlabelled = (
                record["kind"] == "unlabelled" and Example(record["input"]).lesson_id not in absent
            )
            if is_training_lesson or is_unlabelled or record["kind"] in ("task", "trial"):
                yield record
        pinned = [{"text": text, "pinned": True} for text in rules]
        yield {"kind": "guidance", "task": task.name, "rules": pinned}

    keys = {lesson.id: lesson.key for lesson in lessons.where(connection, task)}
    vectors = lessons.vectors(connection, list(keys.values()))
    with target.write() as copy:
        import_task(copy, task.name, read_records(records(), None)[task.name])
        if task.settings.rewrites:
            rewrites.save(copy, rewrites.without_lessons(tasks.require(copy, task.name), absent))
        new_keys = {
            keys[lesson.id]: lesson.key for lesson in lessons.where(copy, tasks.require(copy, task.name))
        }
        _copy_derived(connection, task, copy, new_keys)
        embedded = [key for key in new_keys if key in vectors]
        if embedded:
            lessons.save_vectors(
                copy, [new_keys[key] for key in embedded], [vectors[key] for key in embedded]
            )


def _copy_derived(connection: Connection, task: Task, copy: Connection, new_keys: dict[int, int]) -> None:
    """A hidden state, and an unlabelled row's vector, come from their own text and from no label."""
    copied = tasks.require(copy, task.name)
    basis = states.commonest_basis(connection, task)
    if basis:
        hidden = states.load(connection, task, basis)
        states.save(copy, copied, basis, {new_keys[key]: hidden[key] for key in new_keys if key in hidden})
    vectors = {row.id: row.vector for row in unlabelled.each(connection, task) if row.vector is not None}
    rows = [row for row in unlabelled.each(copy, copied) if row.id in vectors]
    if rows:
        unlabelled.save_vectors(
            copy, copied, [row.key for row in rows], np.stack([vectors[row.id] for row in rows])
        )
