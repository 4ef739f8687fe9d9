"""Removes lessons or a task, with all that was derived from them, from the log and from every snapshot."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from itertools import chain, permutations
from typing import Any

from sqlalchemy import Connection, delete, select

from mentee.errors import InputError, NotFound
from mentee.example import Example, Tag, label_text, tags_of
from mentee.kinds import lists_labels
from mentee.masking import would_mask
from mentee.memory import lessons, tasks, unlabelled
from mentee.memory.agent import advice, episodes
from mentee.memory.db import properties, schema
from mentee.memory.db.base import Database
from mentee.memory.derived import items, students
from mentee.memory.forgetting import lost_labels, removal, tombstones, wiping
from mentee.memory.guidance import rewrites, rule_tree, versions
from mentee.memory.guidance.wording import with_new_name
from mentee.memory.history import changes, erasing
from mentee.memory.metadata import Where, id_keys, value_key
from mentee.memory.records import Lesson
from mentee.memory.serving import jobs, served_answers
from mentee.memory.snapshots import store
from mentee.memory.unlabelled import UnlabelledRow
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
    served_answers.close_audits(connection, task, selection.questions)
    forgotten = _forget_questions(connection, task, selection.questions)
    answers = served_answers.forget(connection, task, selection.answers, selection.questions)
    rows = _forget_unlabelled(connection, task, selection.unlabelled | selection.questions)
    had_student = selection != Selection() and _drop_students(connection, task)
    has_removed = had_student or forgotten.lessons or answers or rows or jobs.ids_with_files(connection, task)
    if has_removed or selection.is_by_metadata:  # Another server may hold answers that it has not written.
        tasks.begin_epoch(connection, task)
    # What an earlier format undid matches nothing, but its bytes may still be in a journal.
    if has_removed or changes.has_final_undo(connection, task):
        jobs.forget_files(connection, task)
        wiping.note_due(connection, task)
    return replace(forgotten, answers=answers, unlabelled=rows)


def _drop_students(connection: Connection, task: Task) -> bool:
    """Whatever is forgotten may have been among the rows that taught one. Returns whether there was any."""
    return sum(students.drop(connection, each) for each in store.with_copies(connection, task)) > 0


def forget_task(database: Database, name: str, dry_run: bool = False) -> Forgotten:
    with _forgetting(database, dry_run) as connection:
        task = tasks.require(connection, name)
        tombstones.leave_for_task(connection, task)
        return remove_task(connection, task)


def remove_task(connection: Connection, task: Task) -> Forgotten:
    """Delete a task with all that it has. The caller finishes the wiping once the transaction is over."""
    forgotten = Forgotten(
        lessons.count(connection, task),
        len(versions.latest(connection, task).rules),
        unlabelled=unlabelled.count(connection, task),
        snapshots=tuple(snapshot.name for snapshot in store.all_of(connection, task)),
    )
    properties.put(connection, tombstones.former_names(task), None)
    connection.execute(delete(schema.tasks).where(schema.tasks.c.key == task.key))
    wiping.note_due(connection, task)
    return forgotten


def forget_rule(database: Database, name: str, number: int, version: int | None) -> None:
    with _forgetting(database) as connection:
        task = tasks.require(connection, name)
        text = versions.numbered_or_latest(connection, task, version).rule(number).text
        forget_wordings(connection, task, _under_every_name(task, text))


def forget_wordings(connection: Connection, task: Task, wordings: set[str]) -> None:
    """Wipe rules from every version. The caller finishes the wiping once the transaction is over."""
    tombstones.leave(connection, task, map(tombstones.of_rule, wordings))
    for wording in wordings:
        versions.erase_wording(connection, task, wording)
        _erase_in_snapshots(connection, task, wording)
    if wordings:
        _drop_students(connection, task)
        tasks.begin_epoch(connection, task)  # A student may be learning from the rule just now.
    wiping.note_due(connection, task)


def _under_every_name(task: Task, rule: str) -> set[str]:
    """Renaming a label rewords the rules that open with it, and earlier versions keep the old wording."""
    names = ((label.name, label.value, *label.former_values) for label in task.labels)
    pairs = (pair for known in names for pair in permutations(known, 2))
    return {rule, *(with_new_name(rule, label_text(old), label_text(new)) for old, new in pairs)}


def release_pinned_rules(connection: Connection, task: Task, before: versions.Version) -> bool:
    """After an edit, remove any rule that had outlived its lesson only by being pinned.

    Returns whether a wiping is due.
    """
    invalid = {rule.chunk for rule in versions.outliving_rules(connection, before.rules) if rule.chunk}
    versions.remove_rules_from(connection, task, invalid)
    current = {rule.text for rule in versions.latest(connection, task).rules}
    released = [rule.text for rule in before.rules if rule.chunk in invalid and rule.text not in current]
    if released:
        forget_wordings(connection, task, set(released))
    return bool(released)


def _erase_in_snapshots(connection: Connection, task: Task, rule: str) -> None:
    """A snapshot that never had the rule is left as it is, with its fit."""
    for copy in store.copies(connection, task).values():
        in_chunks = (
            text for chunk in rule_tree.load(connection, copy).values() for text in chunk.rules or ()
        )
        if rule in (*in_chunks, *(known.text for known in versions.latest(connection, copy).rules)):
            versions.erase_wording(connection, copy, rule)


@contextmanager
def _forgetting(database: Database, dry_run: bool = False) -> Iterator[Connection]:
    with database.write() as connection:
        yield connection
        if dry_run:
            connection.rollback()
            return
    wiping.finish(database)


def _outside_by_id(connection: Connection, task: Task) -> dict[str, Selection]:
    """What kept answers, unlabelled rows and the agent's lessons hold under each id."""
    found: dict[str, Selection] = defaultdict(Selection)
    for id, given in erasing.labellings(connection, task):
        for key in (id, *id_keys(given.metadata, given.user_id)):
            found[key].questions.add(id)

    for id, metadata in served_answers.metadata_of(connection, task).items():
        for key in id_keys(metadata):
            found[key].answers.add(id)
    for row in _unlabelled_rows(connection, task):
        for key in (key for metadata in row.metadata for key in id_keys(metadata)):
            found[key].unlabelled.add(row.id)
    if task.holds_advice:
        for question_id, id in episodes.by_question_id(connection, task):
            found[value_key(question_id)].questions.add(id)
    return found


def _select_by_id(
    connection: Connection, task: Task, id: str, found: Selection, selection: Selection
) -> None:
    if id.startswith(served_answers.ID_PREFIX):
        selection.questions |= served_answers.questions_of(connection, task, [id])
        return
    for each in store.with_copies(connection, task):
        with suppress(NotFound):
            found.questions.add(lessons.require(connection, each, id).id)
    if found == Selection():
        lessons.require(connection, task, id)  # It says that there is none.
    selection.questions |= found.questions
    selection.answers |= found.answers
    selection.unlabelled |= found.unlabelled


def _select_by_metadata(
    connection: Connection, task: Task, conditions: Mapping[str, Any], selection: Selection
) -> None:
    if would_mask(Example("", metadata=conditions), task.settings.mask):
        raise InputError(
            f"Task '{task.name}' masks such values, so nothing is stored under that one.",
            "Forget by another id, or search the lessons for their text.",
        )
    where = Where(conditions)
    for each in store.with_copies(connection, task):
        found = lessons.by_keys(connection, list(where.lesson_keys(connection, each)))
        selection.questions |= {lesson.id for lesson in found.values()}
    logged, served = erasing.labellings(connection, task), served_answers.metadata_of(connection, task)
    rows = _unlabelled_rows(connection, task)
    selection.questions |= {id for id, given in logged if where.matches(given.metadata, given.user_id)}
    selection.answers |= {id for id, metadata in served.items() if where.matches(metadata)}
    selection.unlabelled |= {row.id for row in rows for metadata in row.metadata if where.matches(metadata)}
    # The columns of an uploaded file, or of one that an earlier format undid, are not known here.
    if not (jobs.ids_with_files(connection, task) or changes.has_final_undo(connection, task)):
        where.refuse_unknown_names()


def _forget_questions(connection: Connection, task: Task, questions: set[str]) -> Forgotten:
    chosen = list(lessons.by_ids(connection, task, list(questions)).values())
    advice_to_check: list[str] = []
    if chosen and task.holds_advice:
        chosen, advice_to_check = advice.with_descendants(connection, task, chosen)
    copies = store.copies(connection, task)
    frozen = {
        name: list(found.values())
        for name, copy in copies.items()
        if (found := lessons.by_ids(connection, copy, list(questions)))
    }
    every_form = [*chosen, *chain(*frozen.values())]
    ids = sorted({lesson.id for lesson in every_form})
    undone = erasing.labellings(connection, task) if task.kind == "record" else ()
    labels = [*(lesson.label for lesson in every_form), *(one.label for id, one in undone if id in questions)]
    logged = erasing.forget_lessons(connection, task, {*ids, *questions})
    if not (ids := sorted({*ids, *logged})):
        return Forgotten(0)
    tags = _tags_ever_given(connection, {lesson.key for lesson in every_form}).union(*logged.values())
    tags |= {tag for lesson in every_form for tag in tags_of(lesson.label)}
    tombstones.leave(connection, task, ids)
    rules, critiques, to_check = _remove(connection, task, chosen, tags)
    # A pinned rule stays in the task to be checked, and in a snapshot only for as long as there.
    pinned = {rule.text for rule in versions.latest(connection, task).rules if rule.pinned}
    for name, own in frozen.items():
        for text in set(_remove(connection, copies[name], own, tags)[2]) - pinned:
            versions.erase_wording(connection, copies[name], text)
    for each in (task, *copies.values()):
        rewrites.forget(connection, each, ids)
        lost_labels.erase_fields(connection, tasks.reread(connection, each), labels)
    return Forgotten(
        len(ids),
        rules,
        tuple(to_check),
        tuple(advice_to_check),
        critiques=critiques,
        snapshots=tuple(frozen),
        ids=tuple(ids),
    )


def _remove(
    connection: Connection, task: Task, chosen: Sequence[Lesson], tags: set[Tag]
) -> tuple[int, int, list[str]]:
    """Take lessons that had these labels out of a task or a snapshot's copy.

    Returns how many rules and other critiques went with them, and the pinned rules that stay.
    """
    invalid = removal.remove_lessons(connection, task, chosen)
    task = tasks.reread(connection, task)
    lost = [tag for tag in tags if lists_labels(task) and not task.label_for(tag)]
    erased = lost_labels.erase_in_lessons(connection, task, lost)
    if lost:
        lost_labels.erase_in_log(connection, task, lost_labels.Traces(connection, task, lost))
    rules, _ = removal.drop_derived(connection, task, invalid | erased.chunks)
    outliving = versions.outliving_rules(connection, versions.latest(connection, task).rules)
    return rules, erased.critiques, [rule.text for rule in outliving]


def _tags_ever_given(connection: Connection, keys: set[int]) -> set[Tag]:
    given = select(schema.labellings.c.label).distinct()
    labels = tasks.select_among(connection, given, schema.labellings.c.lesson, keys)
    return {tag for label in labels for tag in tags_of(label)}


def _unlabelled_rows(connection: Connection, task: Task) -> Iterator[UnlabelledRow]:
    for each in store.with_copies(connection, task):
        yield from unlabelled.each(connection, each)
    yield from (UnlabelledRow(0, **row, vector=None) for row in erasing.rows(connection, task))


def _forget_unlabelled(connection: Connection, task: Task, candidates: set[str]) -> int:
    ids = candidates & {row.id for row in _unlabelled_rows(connection, task)}
    erasing.forget_lessons(connection, task, ids, "row")
    tombstones.leave(connection, task, sorted(ids))
    for each in store.with_copies(connection, task):
        if unlabelled.remove(connection, each, ids):
            items.invalidate(connection, each, ())
    return len(ids)
