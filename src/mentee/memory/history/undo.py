"""Takes back a change. Where a later change has touched the same thing, that stays, and is named."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from sqlalchemy import Connection, Row, delete, select, update

from mentee.errors import InputError
from mentee.example import Example, checked_label, tags_of
from mentee.masking import masked
from mentee.memory import lessons, tasks
from mentee.memory.altering import alter
from mentee.memory.db import schema
from mentee.memory.db.schema import change_lessons, labellings
from mentee.memory.forgetting import removal, tombstones
from mentee.memory.guidance import rule_tree, versions
from mentee.memory.history import changes
from mentee.memory.history.changes import Change, Recording
from mentee.memory.history.undo_edits import undo_edit
from mentee.memory.labels import reworded
from mentee.memory.records import Lesson
from mentee.memory.serving import served_answers
from mentee.task import Task
from mentee.util.text import counted, excerpt

_ALTERING = ("added", "relabelled")
_DECIDING = (*_ALTERING, "repeated")


@dataclass(frozen=True)
class Undone:
    """What `undo` did.

    Attributes:
        change: The change that was taken back.
        removed: The number of lessons that it had added, and that are gone.
        restored: The number of lessons that have their earlier label and critique again.
        conflicts: A sentence for each thing that stays as it is, because a later change touched it too.
    """

    change: Change
    removed: int = 0
    restored: int = 0
    conflicts: tuple[str, ...] = ()

    def __str__(self) -> str:
        change = self.change
        lines = [f"Undid change {change.number} ({change.kind}: {change.summary})."]
        if self.removed or self.restored:
            lines.append(f"Removed {counted(self.removed, 'lesson')}, and restored {self.restored:,}.")
        return "\n".join(lines)


@dataclass
class _Plan:
    to_remove: list[int] = field(default_factory=list)
    to_restore: dict[int, Mapping[str, Any]] = field(default_factory=dict)
    labellings_to_delete: list[int] = field(default_factory=list)
    conflicts: dict[int, int] = field(default_factory=dict)
    """The number of the later change, by the lesson's key."""
    outranked: dict[int, list[int]] = field(default_factory=dict)


def undo_change(connection: Connection, task: Task, number: int | None, author: str | None = None) -> Undone:
    change = changes.to_undo(connection, task, number)
    query = select(change_lessons).where(change_lessons.c.change == change.key)
    entries = connection.execute(query.order_by(change_lessons.c.key)).all()
    plan = _plan(connection, change, [entry for entry in entries if entry.effect != "merged"])
    conflicts = [
        f"Lesson {lesson.id} stays as it is, because change {plan.conflicts[key]} labelled it too."
        for key, lesson in lessons.by_keys(connection, list(plan.conflicts)).items()
    ]
    conflicts += [
        f"Change {number} gave lesson {lesson.id} a label that this one outranked. Learn that file again."
        for key, lesson in lessons.by_keys(connection, list(plan.outranked)).items()
        for number in plan.outranked[key]
    ]
    invalid = _undo_lessons(connection, task, change, plan)
    first_answers = {
        entry.lesson: entry.before["first_answer"] for entry in entries if entry.effect == "merged"
    }
    for edit in reversed(change.edits):
        conflicts += undo_edit(connection, task.name, edit, first_answers)
        _hand_on_description(connection, change, edit.get("description", {}))
    if plan.to_remove or plan.to_restore or any("labels" in edit for edit in change.edits):
        conflicts += _undo_what_was_derived(connection, task, change, set(plan.to_remove), invalid)
    recording = Recording("undo", author)
    recording.add_edit(connection, tasks.require(connection, task.name), {"undoes": change.number})
    connection.execute(delete(change_lessons).where(change_lessons.c.change == change.key))
    connection.execute(
        update(schema.changes).where(schema.changes.c.key == change.key).values(undone_by=recording.number)
    )
    undone = replace(changes.as_change(change), undone_by=recording.number)
    return Undone(undone, len(plan.to_remove), len(plan.to_restore), tuple(conflicts))


def undo_last_label(connection: Connection, task: Task, wanted: str) -> Lesson | None:
    """Take back the last label that a person gave. Returns the lesson, unless that label had created it."""
    lesson = lessons.require(connection, task, wanted)
    history = select(labellings).where(labellings.c.lesson == lesson.key).order_by("at", "key")
    given = connection.execute(history).all()
    by_people = [entry for entry in given if entry.source != "file"]
    if not by_people:
        raise InputError(f"Nobody has corrected lesson {lesson.id}, so there is nothing to undo.")
    logged = select(schema.changes.c.number, change_lessons.c.labellings).join(change_lessons)
    logged = logged.where(change_lessons.c.lesson == lesson.key, schema.changes.c.kind == "correction")
    numbers = [number for number, keys in connection.execute(logged) if by_people[-1].key in keys]
    if not numbers or undo_change(connection, task, numbers[0]).conflicts:
        _undo_from_history(connection, tasks.require(connection, task.name), lesson, given)
    return lessons.by_keys(connection, [lesson.key]).get(lesson.key)


def _plan(connection: Connection, change: Row[Any], entries: Sequence[Row[Any]]) -> _Plan:
    """A later change of the same lesson takes over this one's part, so that undoing it too undoes both."""
    by_lesson = defaultdict(list)
    for entry in entries:
        by_lesson[entry.lesson].append(entry)
    others = _entries_of_other_changes(connection, change, list(by_lesson))
    plan = _Plan()
    for key, own in by_lesson.items():
        first = next((entry for entry in own if entry.effect in _ALTERING), own[0])
        is_altering = first.effect in _ALTERING
        given = [labelling for entry in own for labelling in entry.labellings]
        later = [entry for entry in others[key] if entry.key > first.key]
        heirs = [entry for entry in later if entry.effect in _DECIDING or not is_altering]
        if later and not heirs:
            plan.outranked[key] = [entry.number for entry in later]
        if heirs:
            values = {"labellings": [*given, *heirs[0].labellings]}
            if is_altering:
                values |= {"effect": first.effect, "before": first.before}
                plan.conflicts[key] = heirs[0].number
            connection.execute(
                update(change_lessons).where(change_lessons.c.key == heirs[0].key).values(values)
            )
        elif first.effect == "added":
            plan.to_remove.append(key)
        else:
            plan.labellings_to_delete += given
            if is_altering:
                plan.to_restore[key] = first.before
    return plan


def _entries_of_other_changes(
    connection: Connection, change: Row[Any], keys: Sequence[int]
) -> dict[int, list[Row[Any]]]:
    query = select(change_lessons, schema.changes.c.number).join(schema.changes)
    query = query.where(change_lessons.c.change != change.key, change_lessons.c.effect != "merged")
    found = defaultdict(list)
    for batch in tasks.in_batches(keys):
        in_batch = query.where(change_lessons.c.lesson.in_(batch)).order_by(change_lessons.c.key)
        for entry in connection.execute(in_batch):
            found[entry.lesson].append(entry)
    return found


def _undo_lessons(connection: Connection, task: Task, change: Row[Any], plan: _Plan) -> set[int]:
    """Returns the chunks that were distilled from what is undone."""
    removed = list(lessons.by_keys(connection, plan.to_remove).values())
    relabelled = lessons.by_keys(connection, list(plan.to_restore))
    if change.kind == "correction":
        for lesson in (*removed, *relabelled.values()):
            served_answers.undo_reviews(connection, task, lesson.id)
    for batch in tasks.in_batches(plan.labellings_to_delete):
        connection.execute(delete(labellings).where(labellings.c.key.in_(batch)))
    task = tasks.add_labels(
        connection, task, (checked_label(old["label"]) for old in plan.to_restore.values())
    )
    alter(connection, task, {key: _restored(task, before) for key, before in plan.to_restore.items()})
    invalid = rule_tree.invalidate(connection, task, set(relabelled), read_after=change.revision)
    invalid |= _remove(connection, task, removed)
    tasks.drop_unused_labels(connection, task, (lesson.label for lesson in relabelled.values()))
    return invalid


def _remove(connection: Connection, task: Task, chosen: Sequence[Lesson]) -> set[int]:
    """A lesson that had been forgotten before it was added counts as forgotten again."""
    ids = {lesson.key: lesson.id for lesson in chosen}
    revived = select(labellings.c.lesson).where(labellings.c.revived).distinct()
    for batch in tasks.in_batches(list(ids)):
        keys = connection.scalars(revived.where(labellings.c.lesson.in_(batch))).all()
        tombstones.leave(connection, task, [ids[key] for key in keys])
    return removal.remove_lessons(connection, task, chosen)


def _restored(task: Task, before: Mapping[str, Any]) -> dict[str, Any]:
    """Labels may have been renamed or merged since, and masks added."""
    label, critique = task.spelt(checked_label(before["label"])), before["critique"]
    values = {**before, "label": label}
    if before["first_answer"] is not None:
        values["first_answer"] = task.spelt(checked_label(before["first_answer"]))
    if critique:
        reason = reworded(critique["global_reason"], checked_label(critique["correct_answer"]), label)
        values["critique"] = critique | {"correct_answer": label, "global_reason": reason}
    note = masked(Example("", note=before["note"]), task.settings.mask).note
    if note != before["note"]:
        values |= {"note": note, "critique": None, "critic": None}
    return values


def _hand_on_description(
    connection: Connection, change: Row[Any], pairs: Mapping[str, Sequence[Any]]
) -> None:
    """Undoing the next change of the same thing must not bring back what this one had set."""
    table, waiting = schema.changes, dict(pairs)
    later = select(table.c.key, table.c.edits).where(
        table.c.task == change.task, table.c.number > change.number, table.c.undone_by.is_(None)
    )
    for key, edits in connection.execute(later.order_by(table.c.number)).all() if waiting else ():
        for description in (edit.get("description", {}) for edit in edits):
            for part in description.keys() & waiting.keys():
                description[part][0] = waiting.pop(part)[0]
                connection.execute(update(table).where(table.c.key == key).values(edits=edits))


def _undo_what_was_derived(
    connection: Connection, before: Task, change: Row[Any], removed: set[int], invalid: set[int]
) -> list[str]:
    """Returns a sentence for each pinned rule that stays without its lessons."""
    task = tasks.require(connection, before.name)
    lost = {label.value for label in before.labels if not task.label_for(label.value)}
    answered = lessons.where(connection, task, schema.lessons.c.first_answer.is_not(None)) if lost else ()
    stale = [lesson.key for lesson in answered if lost.intersection(tags_of(lesson.first_answer or ()))]
    alter(connection, task, {key: {"first_answer": None} for key in stale})
    rules_lost, pinned = removal.drop_derived(connection, task, removed, invalid)
    if rules_lost:
        versions.publish_last_intact(connection, task, f"undid change {change.number}")
    return [
        f"The rule '{excerpt(rule)}' stems from what was undone, and stays because it is pinned."
        for rule in pinned
    ]


def _undo_from_history(connection: Connection, task: Task, lesson: Lesson, given: Sequence[Row[Any]]) -> None:
    """For a label that the log cannot take back alone. The earlier critique is not in the history."""
    served_answers.undo_reviews(connection, task, lesson.id)
    if len(given) == 1:
        removal.drop_derived(connection, task, {lesson.key}, _remove(connection, task, [lesson]))
        return
    *earlier, last = [entry for entry in given if entry.source != "file"]
    connection.execute(delete(labellings).where(labellings.c.key == last.key))
    restored = (earlier or [entry for entry in given if entry.source == "file"])[-1]
    task = tasks.add_labels(connection, task, [restored.label])
    values = {"label": task.spelt(restored.label), "source": restored.source, "note": restored.note}
    if (values["label"], restored.note) != (lesson.label, lesson.note):
        values |= {"critique": None, "critic": None}
    alter(connection, task, {lesson.key: values})
    tasks.drop_unused_labels(connection, task, [lesson.label])
