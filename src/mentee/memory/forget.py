"""Removes lessons or a task, with all that was derived from them, down to the bytes.

Rows go in one transaction, which also notes what is left to wipe. If the process dies before the wiping,
the next one to open the memory finishes it.
"""

import re
import secrets
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from sqlalchemy import Connection, delete, select

from mentee.errors import InputError, NotFound, StoreError
from mentee.example import Example, field_text, tags_of
from mentee.kinds import KINDS
from mentee.masking import masked
from mentee.memory import (
    advice,
    chunks,
    fits,
    inbox,
    jobs,
    lessons,
    states,
    tasks,
    tombstones,
    unlabelled,
    versions,
)
from mentee.memory.answering_journal import forget_replies
from mentee.memory.db import migrations, schema
from mentee.memory.db.base import Database
from mentee.memory.learning_journal import drop_all_replies, drop_distilling_replies, drop_replies
from mentee.memory.records import Lesson
from mentee.memory.scratch import forget_copies
from mentee.memory.search import ivf
from mentee.task import Task
from mentee.util.text import excerpt, name_key
from mentee.util.wording import worded

_TO_WIPE = "to wipe "


@dataclass(frozen=True)
class Forgotten:
    """What a call to `forget` or `forget_all` removed.

    Attributes:
        lessons: The number of lessons.
        rules: How many rules the current guidance lost. Distilling again draws new ones from what remains.
        pinned_rules_to_check: Rules that stem from a forgotten lesson, and stay because they are pinned.
        edited_advice_to_check: The ids of advice that was drawn from forgotten advice, and stays because a
            person edited it.
        answers: The number of answers that a server had stored for review.
        unlabelled: The number of rows that were stored without a label.
    """

    lessons: int
    rules: int = 0
    pinned_rules_to_check: tuple[str, ...] = ()
    edited_advice_to_check: tuple[str, ...] = ()
    answers: int = 0
    unlabelled: int = 0


def forget_lessons(database: Database, name: str, ids: Sequence[str], where: Mapping[str, Any]) -> Forgotten:
    with database.write() as connection:
        task = tasks.require(connection, name)
        answer_ids = [id for id in ids if id.startswith(inbox.ID_PREFIX)]
        questions = inbox.questions_of(connection, task, answer_ids)
        row_metadata = [
            (row.id, entry) for row in unlabelled.each(connection, task) for entry in row.metadata
        ]
        chosen, matching_rows = _named(
            connection, task, [id for id in ids if id not in answer_ids], row_metadata
        )
        chosen += lessons.by_ids(connection, task, list(questions)).values()
        has_files = jobs.has_files(connection, task)
        matching_answers: set[str] = set()
        if where:
            _refuse_masked(task, where)
            answer_metadata = inbox.metadata_of(connection, task)
            elsewhere = [*answer_metadata.values(), *(metadata for _, metadata in row_metadata)]
            if has_files:  # A file's columns are not known here, so any name may be one of them.
                elsewhere.append(where)
            chosen += matching(connection, task, where, elsewhere)
            matching_answers = {id for id, metadata in answer_metadata.items() if _matches(metadata, where)}
            matching_rows |= {id for id, metadata in row_metadata if _matches(metadata, where)}
        distinct = {lesson.key: lesson for lesson in chosen}
        questions |= {lesson.id for lesson in chosen}
        forgotten = withdraw(connection, task, list(distinct.values()), for_good=True)
        answer_count = inbox.forget(connection, task, matching_answers, questions)
        row_count = _forget_unlabelled(
            connection, task, (matching_rows | questions) & dict(row_metadata).keys()
        )
        forgotten = replace(forgotten, answers=answer_count, unlabelled=row_count)
        has_removed = forgotten.lessons or forgotten.answers or forgotten.unlabelled or has_files
        if has_removed or where:  # Another server may hold matching answers that it has not yet written.
            tasks.change(connection, task, forgot_at=schema.tasks.c.revision + 1)
        if has_removed:
            jobs.forget_files(connection, task)
            _note_to_wipe(connection, task)
    finish_wiping(database)
    return forgotten


def _named(
    connection: Connection,
    task: Task,
    ids: Sequence[str],
    row_metadata: Sequence[tuple[str, Mapping[str, Any]]],
) -> tuple[list[Lesson], set[str]]:
    """The lessons with these ids, and the unlabelled rows with those that no lesson has."""
    chosen, rows = [], set()
    for id in ids:
        try:
            chosen.append(lessons.require(connection, task, id))
        except NotFound:
            found = {row for row, metadata in row_metadata if _matches(metadata, {"id": id})}
            if not found:
                raise
            rows |= found
    return chosen, rows


def _forget_unlabelled(connection: Connection, task: Task, ids: set[str]) -> int:
    if ids:
        unlabelled.remove(connection, task, ids)
        tombstones.leave(connection, task, sorted(ids - tombstones.among(connection, task, list(ids))))
        fits.forget(connection, task, ())
        tasks.change(connection, task, index_epoch=schema.tasks.c.index_epoch + 1)
    return len(ids)


def forget_task(database: Database, name: str) -> Forgotten:
    with database.write() as connection:
        task = tasks.require(connection, name)
        rules = versions.latest(connection, task).rules
        forgotten = Forgotten(
            lessons.count(connection, task), len(rules), unlabelled=unlabelled.count(connection, task)
        )
        connection.execute(delete(schema.tasks).where(schema.tasks.c.key == task.key))
        _note_to_wipe(connection, task)
    finish_wiping(database)
    return forgotten


def release_pinned_rules(connection: Connection, task: Task, before: versions.Version) -> None:
    """After an edit, wipe any rule that had outlived its lesson only by being pinned."""
    invalid = {
        rule.chunk for rule in before.rules if rule.chunk and not chunks.are_intact(connection, [rule.chunk])
    }
    if invalid:
        versions.remove_rules_from(connection, task, invalid)
        current = {rule.text for rule in versions.latest(connection, task).rules}
        if any(rule.chunk in invalid and rule.text not in current for rule in before.rules):
            _note_to_wipe(connection, task)


def matching(
    connection: Connection, task: Task, where: Mapping[str, Any], elsewhere: Iterable[Mapping[str, Any]] = ()
) -> list[Lesson]:
    """Return the lessons that were ever given this metadata: two customers may have sent the same text."""
    given = select(schema.labellings).join(schema.lessons).where(schema.lessons.c.task == task.key)
    keys: set[int] = set()
    names = {name_key(name) for metadata in elsewhere for name in metadata}
    for row in connection.execute(given):
        metadata = {"id": row.user_id} | row.metadata
        names.update(map(name_key, metadata))
        if _matches(metadata, where):
            keys.add(row.lesson)
    unknown = set(map(name_key, where)) - names
    if names and unknown:  # A misspelt name must not pass for an erasure.
        raise InputError(
            f"No lesson has '{min(unknown)}' in its metadata. They have: "
            f"{excerpt(', '.join(sorted(names)), 200)}."
        )
    return sorted(lessons.by_keys(connection, list(keys)).values(), key=lambda lesson: lesson.key)


def _refuse_masked(task: Task, where: Mapping[str, Any]) -> None:
    asked = Example("", metadata=where)
    if masked(asked, task.settings.mask) != asked:
        raise InputError(
            f"Task '{task.name}' masks such values, so nothing is stored under that one. "
            "Forget by another id, or search the lessons for their text."
        )


def _matches(metadata: Mapping[str, Any], where: Mapping[str, Any]) -> bool:
    normalised = {name_key(name): field_text(value).strip() for name, value in metadata.items()}
    return all(normalised.get(name_key(name)) == field_text(value).strip() for name, value in where.items())


def finish_wiping(database: Database) -> None:
    with database.read() as connection:
        notes = connection.execute(select(schema.facts).where(schema.facts.c.name.startswith(_TO_WIPE))).all()
    if not notes:
        return
    try:
        for note in notes:
            forget_replies(database.id, note.value)
            forget_copies(database.id, note.value)
        with database.write() as connection:  # The notes name their tasks, and must not outlast the wiping.
            for note in notes:
                migrations.set_fact(connection, note.name, "")
        database.scrub()
    except StoreError as error:
        raise StoreError(
            f"What was forgotten is out of use, but its bytes are not wiped yet. {error} "
            + worded(
                "Opening this memory again finishes the wiping.",
                "The next command that opens this memory finishes the wiping.",
            )
        ) from error
    with database.write() as connection:
        for note in notes:
            migrations.set_fact(connection, note.name, None)


def withdraw(
    connection: Connection, task: Task, chosen: Sequence[Lesson], for_good: bool = False
) -> Forgotten:
    """Take lessons out of use, with all that was drawn from them."""
    if not chosen:
        return Forgotten(0)
    advice_to_check: list[str] = []
    if KINDS[task.kind].holds_advice:
        chosen, advice_to_check = advice.with_descendants(connection, task, chosen)
    keys = [lesson.key for lesson in chosen]
    invalid = chunks.invalidate(connection, task, set(keys))
    drop_replies(connection, keys)
    ivf.forget(connection, task, keys)
    drop_distilling_replies(connection, task)
    for batch in tasks.in_batches(keys):
        connection.execute(delete(schema.lessons).where(schema.lessons.c.key.in_(batch)))
    if for_good:
        tombstones.leave(connection, task, [lesson.id for lesson in chosen])
    tasks.drop_unused_labels(connection, task, (lesson.label for lesson in chosen))
    invalid |= _erase_traces_of_dropped_labels(connection, task)
    fits.forget(connection, task, set(keys))
    rules_lost, to_check = versions.remove_rules_from(connection, task, invalid)
    tasks.change(connection, task, index_epoch=task.index_epoch + 1)
    return Forgotten(len(chosen), rules_lost, tuple(to_check), tuple(advice_to_check))


def _erase_traces_of_dropped_labels(connection: Connection, before: Task) -> set[int]:
    """A label may be a customer's name. Other lessons lose the first answers and critiques that give it."""
    task = tasks.require(connection, before.name)
    dropped = [label for label in before.labels if not task.label_for(label.value)]
    if not dropped:
        return set()
    values = [label.value for label in dropped]
    mention = re.compile("|".join(rf"(?<!\w){re.escape(label.name)}(?!\w)" for label in dropped), re.I)
    touched = set()
    for lesson in list(lessons.where(connection, task)):
        reasons = f"{lesson.critique.local_reason} {lesson.critique.global_reason}" if lesson.critique else ""
        answers_dropped_label = lesson.first_answer is not None and any(
            tag in values for tag in tags_of(lesson.first_answer)
        )
        mentions_dropped_label = mention.search(reasons) is not None
        if answers_dropped_label or mentions_dropped_label:
            first_answer = None if answers_dropped_label else lesson.first_answer
            critique, critic = (None, None) if mentions_dropped_label else (lesson.critique, lesson.critic)
            lessons.save_review(connection, task, lesson, first_answer, critique, critic)
            touched.add(lesson.key)
    drop_all_replies(connection, task)
    states.drop_all(connection, task)
    return chunks.invalidate(connection, task, touched)


def forget_rule(database: Database, name: str, number: int, version: int | None) -> None:
    with database.write() as connection:
        task = tasks.require(connection, name)
        shown = versions.numbered_or_latest(connection, task, version)
        versions.erase_wording(connection, task, shown.rule(number).text)
        _note_to_wipe(connection, task)
    finish_wiping(database)


def _note_to_wipe(connection: Connection, task: Task) -> None:
    migrations.set_fact(connection, _TO_WIPE + secrets.token_hex(8), task.name)
