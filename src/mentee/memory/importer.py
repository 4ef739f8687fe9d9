"""Adds exported records to a memory. A new task arrives whole; one that exists gains what it lacks."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from sqlalchemy import Connection, insert, select, update

from mentee.errors import InputError
from mentee.example import LabelValue, checked_label, label_key
from mentee.kinds import ADVICE, KINDS, infer_kind
from mentee.masking import checked_masks, masked
from mentee.memory import advice, lessons, studied, tasks, teaching, tombstones, unlabelled
from mentee.memory.db import schema
from mentee.memory.export_format import (
    LessonRecord,
    TaskRecord,
)
from mentee.memory.import_derived import import_guidance, import_trials
from mentee.memory.import_records import TaskImport, example_of
from mentee.memory.records import Labelling, Lesson, Source, now
from mentee.task import Task

log = logging.getLogger(__name__)


def import_task(connection: Connection, name: str, content: TaskImport) -> Counter[teaching.Outcome]:
    task = _task_for(connection, name, content)
    outcomes: Counter[teaching.Outcome] = Counter()
    own_values = _renamed_elsewhere(task, content)
    keys: dict[str | None, int] = {}
    forgotten = tombstones.among(connection, task, list(content.lessons))
    forgotten -= lessons.by_ids(connection, task, list(forgotten)).keys()
    forgotten = advice.descendants(forgotten, {id: one.drew_on for id, one in content.advice_details.items()})
    for some in tasks.in_batches(list(content.lessons)):
        existing = lessons.by_ids(connection, task, some)
        outcomes["forgotten"] += len(forgotten.intersection(some))
        records = {
            id: (record := content.lessons[id]).model_copy(
                update={"label": own_values.get(record.label, record.label)}
            )
            for id in some
            if id not in forgotten
        }
        fates = {id: _outcome(connection, task, record, existing.get(id)) for id, record in records.items()}
        outcomes.update(fates.values())
        given = (records[id].label for id, fate in fates.items() if fate in ("added", "relabelled"))
        task = tasks.add_labels(connection, task, given)
        for id in (id for id in records if id in existing):
            _merge_lesson(connection, task, records[id], existing[id], fates[id])
        new = _add_lessons(connection, task, {id: records[id] for id in records if id not in existing})
        keys |= {records[id].id: new.get(id) or existing[id].key for id in records}
        for id in new.keys() & content.advice_details.keys():
            advice.save_details(connection, task, id, content.advice_details[id])
    studied.mark(connection, task, content.studied)
    import_trials(connection, task, content, keys)
    task = replace(task, revision=tasks.change(connection, task))
    import_guidance(connection, task, content, keys)
    tombstones.add(connection, task, content.forgotten)
    unlabelled.add(connection, task, [masked(row, task.settings.mask) for row in content.unlabelled])
    if content.forgotten:
        _point_out_forgotten(connection, task)
    return +outcomes


def _renamed_elsewhere(task: Task, content: TaskImport) -> dict[LabelValue, LabelValue]:
    """The export's labels that this task still knows by a former name."""
    unknown = (
        label
        for label in (content.header.labels if content.header else ())
        if not task.label_for(label.value)
    )
    return {
        label.value: own.value
        for label in unknown
        for former in label.former_values
        if (own := task.label_for(former))
    }


def _point_out_forgotten(connection: Connection, task: Task) -> None:
    ids = [lesson.id for lesson in lessons.where(connection, task)]
    if still_here := sorted(tombstones.among(connection, task, ids)):
        log.warning(
            "The export has forgotten lessons that are still here; an import never deletes. To forget them: "
            "mentee memory forget --task %s %s",
            task.name,
            " ".join(still_here),
        )


def _task_for(connection: Connection, name: str, content: TaskImport) -> Task:
    kinds: set[str] = {
        ADVICE.name if id in content.advice_details else infer_kind([example_of(record)]).name
        for id, record in content.lessons.items()
    }
    task = tasks.find(connection, name)
    stated = ([task.kind] if task else []) + ([content.header.task_kind] if content.header else [])
    suited = {other for kind in stated for other in KINDS[kind].converts_to}
    kinds = (kinds - suited) | set(stated)
    masks = checked_masks((task or content.header or TaskRecord()).settings.mask)
    if any(
        masked(example, masks) != example for example in map(example_of, content.lessons.values()) if masks
    ):
        raise InputError(
            f"Task '{name}' masks personal data that these lessons hold. Use 'mentee learn' instead."
        )
    if len(kinds) > 1:
        raise InputError(
            f"Task '{name}' cannot hold {' and '.join(sorted(kinds))}. Import into another --task."
        )
    header = content.header or TaskRecord()
    if task is None:
        task = tasks.create(connection, name, kinds.pop() if kinds else "labels", header.settings)
        revision = max([header.revision, *(label.id for label in header.labels)])
        ids = {label.id for label in header.labels if 0 < label.id < 2**31}
        if not len(ids) == len({label_key(label.value) for label in header.labels}) == len(header.labels):
            raise InputError(f"The labels of task '{name}' need distinct values and distinct, positive ids.")
        tasks.with_labels(task, (checked_label(label.value) for label in header.labels))  # Checks the limits.
        tasks.change(connection, task, instruction=header.instruction, revision=revision)
        if header.labels:
            tasks.insert_labels(connection, task, header.labels)
        return tasks.require(connection, name)
    described = [
        label
        for label in header.labels
        if label.description and not any(map(task.label_for, (label.value, *label.former_values)))
    ]
    task = tasks.add_labels(connection, task, (label.value for label in described))
    for label in header.labels:
        if (own := task.label_for(label.value)) and label.description and not own.description:
            its_row = (schema.labels.c.task == task.key) & (schema.labels.c.id == own.id)
            connection.execute(update(schema.labels).where(its_row).values(description=label.description))
    tasks.change(connection, task, instruction=task.instruction or header.instruction)
    return tasks.require(connection, name)


def _outcome(
    connection: Connection, task: Task, record: LessonRecord, lesson: Lesson | None
) -> teaching.Outcome:
    """A correction outranks a file, and between equals the newer stands, so an old export undoes nothing."""
    if lesson is None:
        return "added"
    label = teaching.label_in(task, example_of(record), lesson)
    own = lessons.histories(connection, [lesson.key])[lesson.key]
    theirs = _standing(task, record.history, label, record.source)
    ours = _standing(task, own, lesson.label, lesson.source)
    rank, own_rank = record.source != "file", lesson.source != "file"
    is_newer = not (theirs and ours) or theirs.at > ours.at
    wins = theirs not in own and (rank > own_rank or (rank == own_rank and is_newer))
    if label != lesson.label:
        return "relabelled" if wins else "outranked"
    return "relabelled" if wins and (rank > own_rank or record.note not in (None, lesson.note)) else "known"


def _standing(
    task: Task, history: Sequence[Labelling], label: LabelValue, source: Source
) -> Labelling | None:
    """The entry that gave a lesson the label that it has. Later ones may have been outranked."""
    label_source = (
        one for one in history if one.source == source and label in (one.label, task.spelt(one.label))
    )
    return max(label_source, key=lambda one: one.at, default=None)


def _add_lessons(connection: Connection, task: Task, records: dict[str, LessonRecord]) -> dict[str, int]:
    """Returns their keys."""
    if not records:
        return {}
    table, revision = schema.lessons, _next_revision(connection, task)
    labels = {id: task.spelt(record.label) for id, record in records.items()}
    rows = [
        {"task": task.key, "id": id, "revision": revision, "words": lessons.words_of(one.input, one.options)}
        | one.model_dump(include={"input", "options", "user_id", "metadata", "source", "note"})
        | {"label": labels[id]}
        | _review(one, labels[id])
        for id, one in records.items()
    ]
    connection.execute(insert(table), rows)
    added = select(table.c.id, table.c.key).where(table.c.task == task.key, table.c.id.in_(records))
    keys = {row.id: row.key for row in connection.execute(added)}
    connection.execute(
        insert(schema.labellings),
        [
            vars(given) | {"lesson": keys[id]}
            for id, one in records.items()
            for given in _history(one, labels[id])
        ],
    )
    return keys


def _merge_lesson(
    connection: Connection, task: Task, record: LessonRecord, lesson: Lesson, outcome: teaching.Outcome
) -> None:
    label = teaching.label_in(task, example_of(record), lesson)
    values: dict[str, Any] = {"revision": _next_revision(connection, task)}
    if outcome == "relabelled":
        values |= _review(record, label) | {"label": label, "source": record.source, "note": record.note}
    elif outcome == "known" and record.critique and not lesson.critique and record.note == lesson.note:
        values |= _review(record, label)
    connection.execute(update(schema.lessons).where(schema.lessons.c.key == lesson.key).values(values))
    own = lessons.histories(connection, [lesson.key])[lesson.key]
    given = record.history if outcome == "known" else _history(record, label)
    if new := [vars(one) | {"lesson": lesson.key} for one in given if one not in own]:
        connection.execute(insert(schema.labellings), new)


def _review(record: LessonRecord, label: LabelValue) -> dict[str, Any]:
    critique = record.critique and vars(record.critique) | {"correct_answer": label}
    return {"first_answer": record.first_answer, "critique": critique, "critic": record.critic}


def _history(record: LessonRecord, label: LabelValue) -> list[Labelling]:
    return record.history or [
        Labelling(label, record.source, now(), None, record.note, record.user_id, record.metadata)
    ]


def _next_revision(connection: Connection, task: Task) -> int:
    state = tasks.state(connection, task.name)
    assert state
    return state[1] + 1
