"""Snapshots in an export. Each is written as its differences from the exported task."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from itertools import islice

from sqlalchemy import Connection, func, insert, select

from mentee.example import checked_label, tags_of
from mentee.memory import lessons, unlabelled
from mentee.memory.db import schema
from mentee.memory.db.schema import snapshot_lessons
from mentee.memory.forgetting import tombstones
from mentee.memory.forgetting.lost_labels import Traces
from mentee.memory.snapshots import erasing, store
from mentee.memory.transfer.export_format import (
    FrozenTask,
    LessonRecord,
    SnapshotLessonRecord,
    SnapshotRecord,
)
from mentee.messages import notify
from mentee.task import Task

Differences = Mapping[str, LessonRecord | None]


def export_snapshots(connection: Connection, task: Task) -> Iterator[SnapshotRecord | SnapshotLessonRecord]:
    for row in store.rows_of(connection, task):
        rows_before = select(func.count()).where(
            schema.unlabelled.c.task == task.key, schema.unlabelled.c.key <= row.last_unlabelled
        )
        yield SnapshotRecord(
            name=row.name,
            at=row.at,
            rank=row.rank,
            unlabelled=connection.scalar(rows_before) or 0,
            frozen=FrozenTask.model_validate(row.frozen),
        )
        own = select(snapshot_lessons.c.id, snapshot_lessons.c.record).where(
            snapshot_lessons.c.snapshot == row.key
        )
        later = select(schema.lessons.c.id).where(
            schema.lessons.c.task == task.key, schema.lessons.c.key > row.last_lesson
        )
        differences = dict.fromkeys(connection.scalars(later)) | {
            row.id: row.record for row in connection.execute(own)
        }
        for id in sorted(differences):
            yield SnapshotLessonRecord(snapshot=row.name, id=id, lesson=differences[id])


def import_snapshots(
    connection: Connection,
    task: Task,
    records: Sequence[SnapshotRecord],
    differences: Mapping[str, Differences],
    exported: Mapping[str, LessonRecord],
) -> None:
    """Add an export's snapshots, once its lessons are in. A task that has snapshots keeps its latest."""
    existing = {row.name: row.at for row in store.rows_of(connection, task)}
    new = [record for record in records if record.name not in existing]
    for record in records:
        if existing.get(record.name, record.at) != record.at:
            notify(f"Task '{task.name}' has another snapshot called '{record.name}', and keeps it.")
    forgotten: list[LessonRecord] = []
    for record in new:
        wanted = {**exported, **differences.get(record.name, {})}
        forgotten += _add(
            connection,
            task,
            record,
            {id: lesson.model_copy(update={"id": id}) for id, lesson in wanted.items() if lesson},
        )
    for record in sorted([] if existing else new, key=lambda record: record.rank):
        store.make_latest(connection, task, record.name)
    if forgotten:
        tags = {tag for lesson in forgotten for tag in tags_of(checked_label(lesson.label))}
        lost = [tag for tag in tags if task.labels and not task.label_for(tag)]
        traces = Traces(connection, task, lost) if lost else None
        erasing.erase_lessons(connection, task, {lesson.id or "" for lesson in forgotten}, tags, traces)


def _add(
    connection: Connection, task: Task, record: SnapshotRecord, wanted: Mapping[str, LessonRecord]
) -> list[LessonRecord]:
    """Add one snapshot, and return the lessons that it leaves out because this task has forgotten them."""
    live = {lesson.id: lesson for lesson in lessons.each(connection, task)}
    forgotten = tombstones.among(connection, task, [id for id in wanted if id not in live])
    shared = {
        id
        for id in wanted.keys() & live.keys()
        if store.as_lesson(wanted[id]) == replace(live[id], details=None)
    }
    last_lesson = max((live[id].key for id in shared), default=0)
    last_unlabelled = max(
        (row.key for row in islice(unlabelled.each(connection, task), record.unlabelled)), default=0
    )
    key = store.add(connection, task, record.name, record.at, record.frozen, last_lesson, last_unlabelled)
    rows: list[dict[str, object]] = [
        {"id": id, "lesson": None, "record": None}
        for id, lesson in live.items()
        if lesson.key <= last_lesson and id not in wanted
    ]
    rows += [
        {
            "id": id,
            "lesson": live[id].key if id in live else None,
            "record": store.as_lesson(lesson).to_dict() | {"history": list(map(asdict, lesson.given))},
        }
        for id, lesson in wanted.items()
        if id not in shared and id not in forgotten
    ]
    if rows:
        connection.execute(insert(snapshot_lessons), [row | {"snapshot": key} for row in rows])
    return [wanted[id] for id in forgotten]
