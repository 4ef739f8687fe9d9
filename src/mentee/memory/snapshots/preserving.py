"""Copy on write. A snapshot shares each lesson with its task, and gets a copy just before it changes."""

from collections.abc import Sequence
from dataclasses import asdict

from sqlalchemy import Connection, insert, select

from mentee.memory import lessons, tasks
from mentee.memory.db.schema import snapshot_lessons, snapshots
from mentee.task import Task


def preserve(connection: Connection, task: Task, keys: Sequence[int]) -> None:
    """Give the snapshots their own copies of lessons that are about to change. Forgetting skips this."""
    sharing = connection.execute(
        select(snapshots.c.key, snapshots.c.last_lesson).where(snapshots.c.task == task.key)
    ).all()
    newest = max((snapshot.last_lesson for snapshot in sharing), default=0)
    for batch in tasks.in_batches([key for key in keys if key <= newest]):
        found, histories = lessons.by_keys(connection, batch), lessons.histories(connection, batch)
        ids = [lesson.id for lesson in found.values()]
        copied = select(snapshot_lessons.c.snapshot, snapshot_lessons.c.id).where(
            snapshot_lessons.c.snapshot.in_([snapshot.key for snapshot in sharing]),
            snapshot_lessons.c.id.in_(ids),
        )
        has_copy = set(map(tuple, connection.execute(copied)))
        rows = [
            {
                "snapshot": snapshot.key,
                "id": lesson.id,
                "lesson": key,
                "record": lesson.to_dict() | {"history": list(map(asdict, histories[key]))},
            }
            for key, lesson in found.items()
            for snapshot in sharing
            if key <= snapshot.last_lesson and (snapshot.key, lesson.id) not in has_copy
        ]
        if rows:
            connection.execute(insert(snapshot_lessons), rows)
