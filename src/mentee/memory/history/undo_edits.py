"""Takes back an edit of a task's description, labels or rules, as far as it still stands."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

from sqlalchemy import Connection, delete, insert, select

from mentee.example import LabelValue, Tag, checked_label, label_key, map_tags, tags_of
from mentee.kinds import kind_of
from mentee.memory import lessons, tasks, unlabelled
from mentee.memory.altering import alter
from mentee.memory.db import schema
from mentee.memory.guidance import versions
from mentee.memory.guidance.versions import MAX_RULES
from mentee.memory.history import edits
from mentee.memory.history.edits import Edit, LabelRow
from mentee.memory.labels import reworded
from mentee.task import Task
from mentee.util.text import excerpt

_Pair = Sequence[LabelRow | None]


def undo_edit(connection: Connection, name: str, edit: Edit, first_answers: Mapping[int, Any]) -> list[str]:
    """Returns the conflicts. `first_answers` are those that a merge has changed, by their lessons' keys."""
    conflicts = []
    if "description" in edit:
        conflicts += _undo_description(connection, name, edit["description"])
    if "labels" in edit:
        conflicts += _undo_labels(connection, tasks.require(connection, name), edit["labels"], first_answers)
    task = tasks.require(connection, name)
    if "guidance" in edit:
        conflicts += _undo_guidance(connection, task, *edit["guidance"])
    if "unlabelled" in edit:
        unlabelled.remove_between(connection, task, *edit["unlabelled"])
        tasks.change(connection, task, index_epoch=schema.tasks.c.index_epoch + 1)
    return conflicts


def _undo_description(connection: Connection, name: str, pairs: Mapping[str, Sequence[Any]]) -> list[str]:
    task, current = tasks.require(connection, name), edits.state_of(connection, name).description
    earlier = {part: before for part, (before, after) in pairs.items() if current[part] == after}
    if lessons.count(connection, task):  # Those that stay need their kind and their columns.
        if task.holds_advice or earlier.get("kind") not in kind_of(task).converts_to:
            earlier.pop("kind", None)
        if "input_columns" in pairs and not pairs["input_columns"][0]:
            pairs = {
                part: pair for part, pair in pairs.items() if part not in ("input_columns", "label_column")
            }
            earlier = {part: value for part, value in earlier.items() if part in pairs}
    settings = replace(task.settings, **{part: earlier[part] for part in edits.SETTINGS if part in earlier})
    values = {part: value for part, value in earlier.items() if part not in edits.SETTINGS}
    if "embedded_fields" in earlier:
        lessons.clear_vectors(connection, task)
        values["index_epoch"] = schema.tasks.c.index_epoch + 1
    tasks.change(connection, task, settings=settings, **values)
    return [
        f"The task keeps its {part.replace('_', ' ')}, which a later change set."
        for part in pairs
        if part not in earlier
    ]


def _undo_labels(
    connection: Connection, task: Task, pairs: Sequence[_Pair], first_answers: Mapping[int, Any]
) -> list[str]:
    rows = dict(edits.state_of(connection, task.name).labels)
    conflicts = []
    for before, after in pairs:
        if after:
            conflicts += _undo_label(task, rows, before, after)
    for before, after in pairs:
        if before and not after:
            conflicts += _bring_back(rows, before)
    _keep_names_in_use(connection, task, rows)
    connection.execute(delete(schema.labels).where(schema.labels.c.task == task.key))
    if rows:
        connection.execute(insert(schema.labels), [row | {"task": task.key} for row in rows.values()])
    undone = replace(tasks.require(connection, task.name), revision=tasks.change(connection, task))
    if any(before and (not after or before["name"] != after["name"]) for before, after in pairs):
        _respell_lessons(connection, task, undone, first_answers)
    tasks.drop_unused_labels(connection, undone, [row["value"] for pair in pairs for row in pair if row])
    return conflicts


def _undo_label(task: Task, rows: dict[int, LabelRow], before: LabelRow | None, after: LabelRow) -> list[str]:
    holder = task.label_for(after["value"])  # It may have been renamed or merged since.
    if holder is None:
        return []
    before = before or after | {"description": None, "former_values": [], "is_declared": False}
    row = rows[holder.id]
    changed = [part for part in after if part != "former_values" and repr(before[part]) != repr(after[part])]
    standing = [part for part in changed if holder.id == after["id"] and row[part] == after[part]]
    conflict = f"The label '{excerpt(holder.name)}' stays as a later change left it."
    if "value" in changed and ("value" not in standing or task.label_for(before["value"]) != holder):
        return [conflict]
    gained = [value for value in after["former_values"] if value not in before["former_values"]]
    lost = [value for value in before["former_values"] if value not in after["former_values"]]
    former = [value for value in row["former_values"] if value not in gained] + lost
    rows[holder.id] = row | {part: before[part] for part in standing} | {"former_values": former}
    return [conflict] if "description" in changed and "description" not in standing else []


def _bring_back(rows: dict[int, LabelRow], merged: LabelRow) -> list[str]:
    taken = {label_key(value) for row in rows.values() for value in (row["value"], *row["former_values"])}
    if label_key(merged["value"]) in taken:
        return [f"The label '{excerpt(merged['name'])}' stays merged, because another now has that name."]
    former = [value for value in merged["former_values"] if label_key(value) not in taken]
    rows[merged["id"]] = merged | {"former_values": former}
    return []


def _keep_names_in_use(connection: Connection, task: Task, rows: dict[int, LabelRow]) -> None:
    """If lessons were taught under a label's new name, that name goes on meaning it."""
    given = select(schema.labellings.c.label).join(schema.lessons).where(schema.lessons.c.task == task.key)
    in_use = {label_key(tag) for label in connection.scalars(given.distinct()) for tag in tags_of(label)}
    known = {label_key(value) for row in rows.values() for value in (row["value"], *row["former_values"])}
    for label in task.labels:
        if label_key(label.value) in in_use - known:
            row = rows[label.id]
            rows[label.id] = row | {"former_values": [*row["former_values"], label.value]}


def _respell_lessons(connection: Connection, old: Task, new: Task, first_answers: Mapping[int, Any]) -> None:
    """A lesson's history says which of two merged labels it was given."""
    values_by_id = {label.id: label.value for label in new.labels}

    def renamed(tag: Tag) -> Tag:
        label = old.label_for(tag)
        return values_by_id.get(label.id, tag) if label else tag

    def respelt(label: LabelValue) -> LabelValue:
        return new.spelt(map_tags(label, lambda tag: tag if new.label_for(tag) else renamed(tag)))

    all_lessons = list(lessons.where(connection, old))
    histories = lessons.histories(connection, [lesson.key for lesson in all_lessons])
    values = {}
    for lesson in all_lessons:
        label = respelt(lessons.given_label(old, lesson, histories[lesson.key]))
        first = lesson.first_answer
        unmerged = first_answers.get(lesson.key)
        if unmerged is not None and old.spelt(checked_label(unmerged)) == first:
            first = checked_label(unmerged)
        first = None if first is None else respelt(first)
        if repr((label, first)) != repr((lesson.label, lesson.first_answer)):
            critique = lesson.critique and asdict(lesson.critique) | {
                "correct_answer": label,
                "global_reason": reworded(lesson.critique.global_reason, lesson.label, label),
            }
            values[lesson.key] = {"label": label, "first_answer": first, "critique": critique}
    alter(connection, new, values)


def _undo_guidance(connection: Connection, task: Task, old_number: int, new_number: int) -> list[str]:
    """Forgetting has removed its rules from both versions, so none of them can return."""
    old = versions.numbered(connection, task, old_number).rules if old_number else ()
    new, current = (
        versions.numbered(connection, task, new_number).rules,
        versions.latest(connection, task).rules,
    )
    # A pinned rule that outlived its lesson is in the newest version only, which does not make it new.
    outliving = versions.outliving_rules(connection, new)
    added = [rule for rule in new if rule not in old and rule not in outliving]
    removed = [rule for rule in old if rule not in new]
    altered = [rule for rule in added if rule not in current]
    if altered and removed:
        return [f"The rule '{excerpt(altered[0].text)}' is not put back, because a later change replaced it."]
    rules = [rule for rule in current if rule not in added]
    for rule in removed:
        if rule.text not in (other.text for other in rules):
            rules.insert(old.index(rule), rule)
    if len(rules) > MAX_RULES:
        return [f"The rules stay as they are, because guidance holds at most {MAX_RULES}."]
    if tuple(rules) != current:
        versions.append(connection, task, rules, f"undid version {new_number}")
    return [
        f"The rule '{excerpt(rule.text)}' was edited or removed by a later change, which stays."
        for rule in altered
        if rule.pinned
    ]
