"""Removes lessons or a task, with all that was derived from them, down to the bytes.

Rows go in one transaction, which also notes what is left to wipe. If the process dies before the wiping,
the next one to open the memory finishes it.
"""

import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, delete, select

from mentee.errors import StoreError
from mentee.example import field_text
from mentee.memory import chunks, lessons, migrations, schema, tasks, tombstones, versions
from mentee.memory.answering_journal import forget_replies
from mentee.memory.database import Database
from mentee.memory.learning_journal import drop_replies
from mentee.memory.records import Lesson, Task

_TO_WIPE = "to wipe "


@dataclass(frozen=True)
class Forgotten:
    lessons: int
    rules: int = 0
    """How many the current guidance lost. Distilling again draws new ones from the lessons that remain."""
    pinned_rules_to_check: tuple[str, ...] = ()
    """They stem from a forgotten lesson, and stay only because they are pinned."""


def forget_lessons(database: Database, name: str, ids: Sequence[str], where: Mapping[str, Any]) -> Forgotten:
    with database.write() as connection:
        task = tasks.require(connection, name)
        chosen = [lessons.require(connection, task, id) for id in ids]
        chosen += matching(connection, task, where) if where else []
        forgotten = _remove(connection, task, list({lesson.key: lesson for lesson in chosen}.values()))
    finish_wiping(database)
    return forgotten


def forget_task(database: Database, name: str) -> Forgotten:
    with database.write() as connection:
        task = tasks.require(connection, name)
        forgotten = Forgotten(lessons.count(connection, task), len(versions.latest(connection, task).rules))
        connection.execute(delete(schema.tasks).where(schema.tasks.c.key == task.key))
        _note_to_wipe(connection, task)
    finish_wiping(database)
    return forgotten


def release_pinned_rules(connection: Connection, task: Task, before: versions.Version) -> None:
    """After an edit: a rule that outlived its lesson only by being pinned now goes for good."""
    spoiled = {
        rule.chunk for rule in before.rules if rule.chunk and not chunks.are_intact(connection, [rule.chunk])
    }
    if spoiled:
        versions.remove_rules_from(connection, task, spoiled)
        standing = {rule.text for rule in versions.latest(connection, task).rules}
        if any(rule.chunk in spoiled and rule.text not in standing for rule in before.rules):
            _note_to_wipe(connection, task)


def matching(connection: Connection, task: Task, where: Mapping[str, Any]) -> list[Lesson]:
    """Lessons that were ever given this metadata: two customers may have sent the same text."""
    wanted = {name: field_text(value).strip() for name, value in where.items()}
    given = select(schema.labellings.c.lesson, schema.labellings.c.metadata).join(schema.lessons)
    keys = {
        key
        for key, metadata in connection.execute(given.where(schema.lessons.c.task == task.key))
        if all(
            name in metadata and field_text(metadata[name]).strip() == text for name, text in wanted.items()
        )
    }
    return sorted(lessons.by_keys(connection, list(keys)).values(), key=lambda lesson: lesson.key)


def finish_wiping(database: Database) -> None:
    with database.read() as connection:
        notes = connection.execute(select(schema.facts).where(schema.facts.c.name.startswith(_TO_WIPE))).all()
    if not notes:
        return
    try:
        for note in notes:
            forget_replies(database.id, note.value)
        with database.write() as connection:  # The notes name their tasks, and must not outlast the wiping.
            for note in notes:
                migrations.set_fact(connection, note.name, "")
        database.scrub()
    except StoreError as error:
        raise StoreError(
            f"What was forgotten is out of use, but its bytes are not wiped yet. {error} "
            "The next command that opens this memory finishes the wiping."
        ) from error
    with database.write() as connection:
        for note in notes:
            migrations.set_fact(connection, note.name, None)


def _remove(connection: Connection, task: Task, chosen: Sequence[Lesson]) -> Forgotten:
    if not chosen:
        return Forgotten(0)
    keys = [lesson.key for lesson in chosen]
    rules_lost, to_check = versions.remove_rules_from(
        connection, task, chunks.spoil(connection, task, set(keys))
    )
    drop_replies(connection, keys)
    for some in tasks.in_batches(keys):
        connection.execute(delete(schema.lessons).where(schema.lessons.c.key.in_(some)))
    tombstones.leave(connection, task, [lesson.id for lesson in chosen])
    tasks.drop_unused_labels(connection, task, (lesson.label for lesson in chosen))
    tasks.change(connection, task, index_epoch=task.index_epoch + 1)
    _note_to_wipe(connection, task)
    return Forgotten(len(chosen), rules_lost, tuple(to_check))


def _note_to_wipe(connection: Connection, task: Task) -> None:
    migrations.set_fact(connection, _TO_WIPE + secrets.token_hex(8), task.name)
