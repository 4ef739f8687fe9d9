"""Puts a task into a wanted state, and drops what was derived from the state that it leaves."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from sqlalchemy import Connection, delete, insert, select

from mentee.example import Tag, checked_label, map_tags, tags_of
from mentee.memory import lessons, tasks, unlabelled
from mentee.memory.agent import advice
from mentee.memory.altering import alter
from mentee.memory.db import schema
from mentee.memory.derived import items
from mentee.memory.forgetting import removal, tombstones
from mentee.memory.guidance.wording import reworded
from mentee.memory.history import states
from mentee.memory.history.states import Setup, State
from mentee.memory.records import Lesson
from mentee.memory.serving import served_answers
from mentee.task import Task

_CHANGEABLE = ("label", "source", "note", *states.ORIGIN, *states.REVIEW)


def put_setup(connection: Connection, task: Task, current: Setup, wanted: Setup) -> Task:
    """Give the task these settings, labels and unlabelled rows, and return it as it then is."""
    if wanted["row"] != current["row"]:
        stale = [id for id, row in current["row"].items() if wanted["row"].get(id) != row]
        unlabelled.remove(connection, task, stale)
        new = {id: row for id, row in wanted["row"].items() if current["row"].get(id) != row}
        forgotten = tombstones.among(connection, task, list(new))
        _insert(connection, task, schema.unlabelled, [new[id] for id in new if id not in forgotten])
    labels = wanted["label"].values()
    if repr(wanted["label"]) != repr(current["label"]):
        connection.execute(delete(schema.labels).where(schema.labels.c.task == task.key))
        _insert(connection, task, schema.labels, labels)
    values = {name: setting["value"] for name, setting in wanted["setting"].items()}
    settings = replace(
        task.settings,
        **{name: values[name] for name in states.SETTINGS},
        parents={str(label["id"]): label["parent"] for label in labels if label["parent"]},
        targets={str(label["id"]): label["targets"] for label in labels if label["targets"]},
    )
    if wanted["setting"]["embedded_fields"] != current["setting"]["embedded_fields"]:
        lessons.clear_vectors(connection, task)
    kind = values["kind"] or task.kind
    tasks.change(connection, task, kind=kind, instruction=values["instruction"], settings=settings)
    return tasks.require(connection, task.name)


def put_lessons(
    connection: Connection, earlier: Task, wanted: Mapping[str, State | None], since: int
) -> tuple[int, list[str]]:
    """Make these lessons as wanted, under the labels that `put_setup` has left. None removes one.

    `earlier` is the task before that, and what was distilled up to the revision `since` stands.
    Returns how many rules the guidance lost, and the pinned ones that stay without their lessons.
    """
    task = tasks.require(connection, earlier.name)
    present = {id: _respelt(earlier, task, state) for id, state in wanted.items() if state}
    task = tasks.add_labels(connection, task, (state["label"] for state in present.values()))
    current = lessons.by_ids(connection, task, list(wanted))
    _write_lessons(connection, task, present, current)
    relabelled = {
        lesson.key
        for id, lesson in current.items()
        if id in present
        if present[id]["note"] != lesson.note or earlier.spelt(present[id]["label"]) != lesson.label
    }
    removed = [lesson for id, lesson in current.items() if id not in present]
    invalid = items.invalidate(connection, task, relabelled, read_after=since)
    invalid |= removal.remove_lessons(connection, task, removed)
    edited = {label.value for label in set(task.labels) - set(earlier.labels)}
    tasks.drop_unused_labels(connection, task, edited | {lesson.label for lesson in current.values()})
    return _drop_derived(connection, earlier, invalid)


def _write_lessons(
    connection: Connection, task: Task, wanted: Mapping[str, State], current: Mapping[str, Lesson]
) -> None:
    altered: dict[int, State] = {}
    rewritten = [id for id in wanted if id not in current]
    for id, now in states.lesson_states(connection, task, [id for id in wanted if id in current]).items():
        now["label"] = current[id].label
        values = {name: wanted[id][name] for name in _CHANGEABLE if repr(wanted[id][name]) != repr(now[name])}
        altered |= {current[id].key: values} if values else {}
        rewritten += [id] if wanted[id]["history"] != now["history"] else []
    alter(connection, task, altered)
    revision = tasks.change(connection, task)
    new = [
        state | {"words": lessons.words_of(state["input"], state["options"]), "revision": revision}
        for id, state in wanted.items()
        if id not in current
    ]
    _insert(connection, task, schema.lessons, new)
    stored = lessons.by_ids(connection, task, rewritten)
    for batch in tasks.in_batches([lesson.key for lesson in stored.values()]):
        connection.execute(delete(schema.labellings).where(schema.labellings.c.lesson.in_(batch)))
    history = [given | {"lesson": stored[id].key} for id in stored for given in wanted[id]["history"]]
    _insert(connection, task, schema.labellings, history)
    for id in (id for id in stored if id not in current and wanted[id]["details"]):
        advice.save_details(connection, task, id, advice.Advice.of(stored[id]).details)


def _respelt(earlier: Task, task: Task, state: State) -> State:
    """Return a lesson's state with its labels as the task spells them, after any renaming or merging."""

    def spelt(tag: Tag) -> Tag:
        return known.value if (known := task.successor_of(tag, earlier)) else tag

    label = map_tags(checked_label(state["label"]), spelt)
    first, critique = state["first_answer"], state["critique"]
    if critique:
        reason = reworded(critique["global_reason"], checked_label(critique["correct_answer"]), label)
        critique = critique | {"correct_answer": label, "global_reason": reason}
    first = None if first is None else map_tags(checked_label(first), spelt)
    return state | {"label": label, "first_answer": first, "critique": critique}


def _drop_derived(connection: Connection, earlier: Task, invalid: set[int]) -> tuple[int, list[str]]:
    task = tasks.require(connection, earlier.name)
    lost = {label.value for label in earlier.labels if not task.label_for(label.value)}
    answered = lessons.where(connection, task, schema.lessons.c.first_answer.is_not(None)) if lost else ()
    named = {row.key: tags_of(row.first_answer) for row in answered if row.first_answer is not None}
    alter(connection, task, {key: {"first_answer": None} for key in named if lost.intersection(named[key])})
    return removal.drop_derived(connection, task, invalid)


def drop_answers(connection: Connection, earlier: Task, after: int | None) -> int:
    """Drop the unchecked answers after this key, and any label that has gone. Returns how many answers."""
    table = schema.answers
    is_unchecked = (table.c.task == earlier.key) & table.c.reviewed_on.is_(None) & table.c.label.is_not(None)
    ids = (
        ()
        if after is None
        else connection.scalars(select(table.c.id).where(is_unchecked, table.c.key > after))
    )
    return served_answers.forget(connection, earlier, set(ids), ())


def _insert(connection: Connection, task: Task, table: Any, found: Iterable[State]) -> None:
    owned = (state | {"task": task.key} for state in found)
    if rows := [{name: value for name, value in state.items() if name in table.c} for state in owned]:
        connection.execute(insert(table), rows)
