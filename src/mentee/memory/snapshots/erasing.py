"""Takes what is forgotten out of a task's snapshots."""

from collections.abc import Collection, Iterator
from typing import Any

from sqlalchemy import Connection, Row, delete, select, update

from mentee.example import Tag, label_key, tags_of
from mentee.memory import lessons, tasks
from mentee.memory.db import schema
from mentee.memory.db.schema import snapshot_lessons, snapshots
from mentee.memory.forgetting.lost_labels import Traces
from mentee.memory.guidance import rewrites, versions
from mentee.memory.snapshots import store
from mentee.memory.transfer.export_format import FrozenTask, LessonRecord
from mentee.task import Task


def earlier_forms(connection: Connection, task: Task) -> Iterator[LessonRecord]:
    """Yield the lessons that snapshots have their own copies of."""
    query = select(snapshot_lessons.c.record).join(snapshots)
    query = query.where(snapshots.c.task == task.key, snapshot_lessons.c.record.is_not(None))
    return map(LessonRecord.model_validate, connection.scalars(query).all())


def holding(connection: Connection, task: Task, ids: set[str]) -> list[str]:
    """Return the names of the snapshots that have one of these lessons."""
    live = lessons.by_ids(connection, task, list(ids))
    names = []
    for snapshot in store.rows_of(connection, task):
        own = store.own_lessons(connection, snapshot)
        if any(own[id] if id in own else id in live and live[id].key <= snapshot.last_lesson for id in ids):
            names.append(snapshot.name)
    return names


def erase_lessons(
    connection: Connection, task: Task, ids: set[str], tags: Collection[Tag], traces: Traces | None
) -> None:
    """`tags` are the labels that these lessons had, and `traces` finds those that the task has lost."""
    for snapshot in store.rows_of(connection, task, with_candidates=True):
        is_own = snapshot_lessons.c.snapshot == snapshot.key
        for batch in tasks.in_batches(list(ids)):
            connection.execute(delete(snapshot_lessons).where(is_own, snapshot_lessons.c.id.in_(batch)))
        if traces:
            _erase_traces(connection, snapshot, traces)
        _save(connection, snapshot, _without(connection, task, snapshot, ids, tags))


def erase_rule(connection: Connection, task: Task, text: str) -> None:
    for snapshot in store.rows_of(connection, task, with_candidates=True):
        frozen = FrozenTask.model_validate(snapshot.frozen)
        rules = [rule for rule in frozen.rules if rule.text != text]
        if rules != frozen.rules:
            _save(connection, snapshot, frozen.model_copy(update={"rules": rules}))
            tasks.change(connection, task, forgot_at=schema.tasks.c.revision + 1)


def _erase_traces(connection: Connection, snapshot: Row[Any], traces: Traces) -> None:
    is_own = snapshot_lessons.c.snapshot == snapshot.key
    copies = select(snapshot_lessons.c.id, snapshot_lessons.c.record).where(is_own)
    for id, record in connection.execute(copies).all():
        if erased := record and traces.to_erase(record):
            connection.execute(
                update(snapshot_lessons)
                .where(is_own, snapshot_lessons.c.id == id)
                .values(record=record | erased)
            )


def _without(
    connection: Connection, task: Task, snapshot: Row[Any], ids: set[str], tags: Collection[Tag]
) -> FrozenTask:
    frozen = FrozenTask.model_validate(snapshot.frozen)
    frozen = frozen.model_copy(update=rewrites.description_without(frozen, ids))
    at_risk = {label_key(tag) for tag in tags if not task.label_for(tag)}
    if at_risk:
        remaining = store.each_lesson(connection, task, snapshot)
        at_risk -= {label_key(tag) for lesson in remaining for tag in tags_of(lesson.label)}
    labels = [
        label
        for label in frozen.labels
        if at_risk.isdisjoint(map(label_key, (label.value, *label.former_values)))
    ]
    # Every prompt listed the labels, so with one of them goes all that a model wrote from several lessons.
    keeps_labels = len(labels) == len(frozen.labels)
    sources = {
        chunk: behind for chunk, behind in frozen.sources.items() if keeps_labels and ids.isdisjoint(behind)
    }
    # A rule that is pinned in the task stays there to be checked, and goes from here when it goes from there.
    pinned = {rule.text for rule in versions.latest(connection, task).rules if rule.pinned}
    rules = [
        rule for rule in frozen.rules if rule.chunk is None or rule.chunk in sources or rule.text in pinned
    ]
    trials = [
        trial
        for trial in frozen.trials
        if ids.isdisjoint((trial.lesson, *trial.sources))
        and at_risk.isdisjoint(label_key(tag) for label, _ in trial.shares for tag in tags_of(label))
    ]
    return frozen.model_copy(
        update={"labels": tuple(labels), "sources": sources, "rules": rules, "trials": trials}
    )


def _save(connection: Connection, snapshot: Row[Any], frozen: FrozenTask) -> None:
    connection.execute(
        update(snapshots).where(snapshots.c.key == snapshot.key).values(frozen=frozen.model_dump(mode="json"))
    )
