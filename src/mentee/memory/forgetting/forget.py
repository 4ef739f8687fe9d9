"""Removes lessons or a task, with all that was derived from them, from the log and from every snapshot."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import permutations
from typing import Any

from sqlalchemy import Connection, delete, select

from mentee.errors import InputError, NotFound
from mentee.example import Example, Tag, checked_label, tags_of
from mentee.kinds import lists_labels
from mentee.masking import masked
from mentee.memory import lessons, tasks, unlabelled
from mentee.memory.agent import advice, worked_examples
from mentee.memory.db import schema
from mentee.memory.db.base import Database
from mentee.memory.forgetting import lost_labels, removal, tombstones, wiping
from mentee.memory.guidance import versions
from mentee.memory.history import changes
from mentee.memory.labels import reworded
from mentee.memory.metadata import Where, id_keys, value_key
from mentee.memory.serving import jobs, served_answers
from mentee.memory.snapshots import erasing, store
from mentee.task import Task


@dataclass(frozen=True)
class Forgotten:
    """What a call to `forget` or `forget_all` removed, or in a dry run would remove.

    Attributes:
        lessons: The number of lessons, including any that only a snapshot had.
        rules: How many rules the current guidance lost. Distilling again draws new ones from what remains.
        pinned_rules_to_check: Rules that stem from a forgotten lesson, and stay because they are pinned.
        edited_advice_to_check: The ids of advice that was drawn from forgotten advice, and stays because a
            person edited it.
        answers: The number of answers that a server had stored for review.
        unlabelled: The number of rows that were stored without a label.
        critiques: The number of other lessons that lost their critique, because it named a label that went.
        snapshots: The names of the snapshots that lost something.
        ids: The ids of the lessons. They are left out for a whole task.
    """

    lessons: int
    rules: int = 0
    pinned_rules_to_check: tuple[str, ...] = ()
    edited_advice_to_check: tuple[str, ...] = ()
    answers: int = 0
    unlabelled: int = 0
    critiques: int = 0
    snapshots: tuple[str, ...] = ()
    ids: tuple[str, ...] = field(default=(), compare=False)


@dataclass
class Selection:
    """What is to be forgotten, by id."""

    questions: set[str] = field(default_factory=set)
    """Everything with one of these inputs goes: its lesson, its kept answers and its unlabelled row."""
    answers: set[str] = field(default_factory=set)
    unlabelled: set[str] = field(default_factory=set)
    is_by_metadata: bool = False


def forget_lessons(
    database: Database, name: str, ids: Sequence[str], where: Mapping[str, Any], dry_run: bool = False
) -> Forgotten:
    with _forgetting(database, dry_run) as connection:
        task = tasks.require(connection, name)
        selection = Selection(is_by_metadata=bool(where))
        elsewhere = _outside_by_id(connection, task) if ids else {}
        for id in ids:
            _select_by_id(connection, task, id, elsewhere.get(value_key(id), Selection()), selection)
        if where:
            _select_by_metadata(connection, task, where, selection)
        return forget_selection(connection, task, selection)


def forget_selection(connection: Connection, task: Task, selection: Selection) -> Forgotten:
    """The caller finishes the wiping once the transaction is over."""
    forgotten = _forget_questions(connection, task, selection.questions)
    answers = served_answers.forget(connection, task, selection.answers, selection.questions)
    rows = _forget_unlabelled(connection, task, selection.unlabelled | selection.questions)
    has_removed = forgotten.lessons or answers or rows or jobs.has_files(connection, task)
    if has_removed or selection.is_by_metadata:  # Another server may hold answers that it has not written.
        tasks.change(connection, task, forgot_at=schema.tasks.c.revision + 1)
    # What was undone matches nothing now, but its bytes may still be in a journal or the write-ahead log.
    if has_removed or changes.has_undone(connection, task):
        jobs.forget_files(connection, task)
        changes.forget_authors(connection, task)
        wiping.note_due(connection, task)
    return replace(forgotten, answers=answers, unlabelled=rows)


def forget_task(database: Database, name: str, dry_run: bool = False) -> Forgotten:
    with _forgetting(database, dry_run) as connection:
        task = tasks.require(connection, name)
        forgotten = Forgotten(
            lessons.count(connection, task),
            len(versions.latest(connection, task).rules),
            unlabelled=unlabelled.count(connection, task),
            snapshots=tuple(snapshot.name for snapshot in store.all_of(connection, task)),
        )
        connection.execute(delete(schema.tasks).where(schema.tasks.c.key == task.key))
        wiping.note_due(connection, task)
        return forgotten


def forget_rule(database: Database, name: str, number: int, version: int | None) -> None:
    with _forgetting(database) as connection:
        task = tasks.require(connection, name)
        text = versions.numbered_or_latest(connection, task, version).rule(number).text
        for wording in _under_every_name(task, text):
            versions.erase_wording(connection, task, wording)
            erasing.erase_rule(connection, task, wording)
        wiping.note_due(connection, task)


def _under_every_name(task: Task, rule: str) -> set[str]:
    """Renaming a label rewords the rules that open with it, and earlier versions keep the old wording."""
    names = ((label.name, label.value, *label.former_values) for label in task.labels)
    pairs = (pair for known in names for pair in permutations(known, 2))
    return {rule, *(reworded(rule, old, new) for old, new in pairs)}


def release_pinned_rules(connection: Connection, task: Task, before: versions.Version) -> bool:
    """After an edit, remove any rule that had outlived its lesson only by being pinned.

    Returns whether a wiping is due.
    """
    invalid = {rule.chunk for rule in versions.outliving_rules(connection, before.rules) if rule.chunk}
    versions.remove_rules_from(connection, task, invalid)
    current = {rule.text for rule in versions.latest(connection, task).rules}
    released = [rule.text for rule in before.rules if rule.chunk in invalid and rule.text not in current]
    for text in released:
        erasing.erase_rule(connection, task, text)
        wiping.note_due(connection, task)
    return bool(released)


@contextmanager
def _forgetting(database: Database, dry_run: bool = False) -> Iterator[Connection]:
    with database.write() as connection:
        yield connection
        if dry_run:
            connection.rollback()
            return
    wiping.finish(database)


def _outside_by_id(connection: Connection, task: Task) -> dict[str, Selection]:
    """What snapshots, kept answers, unlabelled rows and the agent's worked examples hold under each id."""
    found: dict[str, Selection] = defaultdict(Selection)
    for record in erasing.earlier_forms(connection, task):
        given = (key for entry in record.history for key in id_keys(entry.metadata, entry.user_id))
        for key in (record.id or "", *given):
            found[key].questions.add(record.id or "")
    for id, metadata in served_answers.metadata_of(connection, task).items():
        for key in id_keys(metadata):
            found[key].answers.add(id)
    for row in unlabelled.each(connection, task):
        for key in (key for metadata in row.metadata for key in id_keys(metadata)):
            found[key].unlabelled.add(row.id)
    if task.holds_advice:
        for question_id, id in worked_examples.by_question_id(connection, task):
            found[value_key(question_id)].questions.add(id)
    return found


def _select_by_id(
    connection: Connection, task: Task, id: str, found: Selection, selection: Selection
) -> None:
    if id.startswith(served_answers.ID_PREFIX):
        selection.questions |= served_answers.questions_of(connection, task, [id])
        return
    try:
        found.questions.add(lessons.require(connection, task, id).id)
    except NotFound:
        if found == Selection():
            raise
    _extend(selection, found)


def _select_by_metadata(
    connection: Connection, task: Task, conditions: Mapping[str, Any], selection: Selection
) -> None:
    asked = Example("", metadata=conditions)
    if masked(asked, task.settings.mask) != asked:
        raise InputError(
            f"Task '{task.name}' masks such values, so nothing is stored under that one.",
            "Forget by another id, or search the lessons for their text.",
        )
    where = Where(conditions)
    found = lessons.by_keys(connection, list(where.lesson_keys(connection, task)))
    selection.questions |= {lesson.id for lesson in found.values()}
    _extend(selection, _outside_the_lessons(connection, task, where))
    # The columns of an uploaded file, or of one that was undone, are not known here.
    if not (jobs.has_files(connection, task) or changes.has_undone(connection, task)):
        where.refuse_unknown_names()


def _outside_the_lessons(connection: Connection, task: Task, where: Where) -> Selection:
    return Selection(
        questions={
            record.id or ""
            for record in erasing.earlier_forms(connection, task)
            for given in record.history
            if where.matches(given.metadata, given.user_id)
        },
        answers={
            id for id, given in served_answers.metadata_of(connection, task).items() if where.matches(given)
        },
        unlabelled={row.id for row in unlabelled.each(connection, task) if where.any_matches(row.metadata)},
    )


def _extend(selection: Selection, more: Selection) -> None:
    selection.questions |= more.questions
    selection.answers |= more.answers
    selection.unlabelled |= more.unlabelled


def _forget_questions(connection: Connection, task: Task, questions: set[str]) -> Forgotten:
    chosen = list(lessons.by_ids(connection, task, list(questions)).values())
    advice_to_check: list[str] = []
    if chosen and task.holds_advice:
        chosen, advice_to_check = advice.with_descendants(connection, task, chosen)
    earlier = [record for record in erasing.earlier_forms(connection, task) if record.id in questions]
    ids = {lesson.id for lesson in chosen} | {record.id or "" for record in earlier}
    if not ids:
        return Forgotten(0)
    keys = {lesson.key for lesson in chosen}
    tags = _tags_ever_given(connection, keys) | {tag for lesson in chosen for tag in tags_of(lesson.label)}
    tags |= {tag for record in earlier for tag in tags_of(checked_label(record.label))}
    snapshots = erasing.holding(connection, task, ids)
    invalid = removal.remove_lessons(connection, task, chosen)
    tombstones.leave(connection, task, sorted(ids))
    task = tasks.require(connection, task.name)
    lost = [tag for tag in tags if lists_labels(task) and not task.label_for(tag)]
    erased = lost_labels.erase_in_lessons(connection, task, lost)
    mentions = lost_labels.Traces(connection, task, lost) if lost else None
    if mentions:
        lost_labels.erase_in_log(connection, task, mentions)
    erasing.erase_lessons(connection, task, ids, tags, mentions)
    rules, _ = removal.drop_derived(connection, task, keys, invalid | erased.chunks)
    to_check = [
        rule.text for rule in versions.outliving_rules(connection, versions.latest(connection, task).rules)
    ]
    return Forgotten(
        len(ids),
        rules,
        tuple(to_check),
        tuple(advice_to_check),
        critiques=erased.critiques,
        snapshots=tuple(snapshots),
        ids=tuple(sorted(ids)),
    )


def _tags_ever_given(connection: Connection, keys: set[int]) -> set[Tag]:
    given = select(schema.labellings.c.label).distinct()
    return {
        tag
        for batch in tasks.in_batches(list(keys))
        for label in connection.scalars(given.where(schema.labellings.c.lesson.in_(batch)))
        for tag in tags_of(label)
    }


def _forget_unlabelled(connection: Connection, task: Task, candidates: set[str]) -> int:
    ids = candidates & {row.id for row in unlabelled.each(connection, task)}
    if ids:
        unlabelled.remove(connection, task, ids)
        tombstones.leave(connection, task, sorted(ids))
        removal.drop_derived(connection, task, set(), set())
    return len(ids)
