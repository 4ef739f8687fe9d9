"""The salted hashes that forgotten lessons leave, so that learning the same file does not bring them back."""

import hashlib
import secrets
from collections.abc import Sequence

from sqlalchemy import Connection, delete, insert, select

from mentee.memory.db.schema import forgotten
from mentee.memory.tasks import in_batches
from mentee.task import Task


def among(connection: Connection, task: Task, lesson_ids: Sequence[str]) -> set[str]:
    found: set[str] = set()
    for salt in _salts(connection, task):
        for batch in in_batches(lesson_ids):
            ids = {_digest(salt, lesson_id): lesson_id for lesson_id in batch}
            query = select(forgotten.c.digest).where(forgotten.c.task == task.key, forgotten.c.salt == salt)
            found.update(
                ids[digest] for digest in connection.scalars(query.where(forgotten.c.digest.in_(ids)))
            )
    return found


def leave(connection: Connection, task: Task, lesson_ids: Sequence[str]) -> None:
    if not lesson_ids:
        return
    salt = next(iter(_salts(connection, task)), None) or secrets.token_hex(16)
    add(connection, task, [(salt, _digest(salt, lesson_id)) for lesson_id in lesson_ids])


def lift(connection: Connection, task: Task, lesson_ids: Sequence[str]) -> None:
    for salt in _salts(connection, task):
        for batch in in_batches([_digest(salt, lesson_id) for lesson_id in lesson_ids]):
            connection.execute(
                delete(forgotten).where(forgotten.c.task == task.key, forgotten.c.digest.in_(batch))
            )


def all_of(connection: Connection, task: Task) -> list[tuple[str, str]]:
    query = select(forgotten.c.salt, forgotten.c.digest).where(forgotten.c.task == task.key)
    return [(salt, digest) for salt, digest in connection.execute(query.order_by("digest"))]


def add(connection: Connection, task: Task, hashes: Sequence[tuple[str, str]]) -> None:
    if new := set(hashes).difference(all_of(connection, task)):
        connection.execute(
            insert(forgotten), [{"task": task.key, "salt": salt, "digest": digest} for salt, digest in new]
        )


def _salts(connection: Connection, task: Task) -> list[str]:
    """A task has one salt of its own, and those that came with imports."""
    return list(connection.scalars(select(forgotten.c.salt).where(forgotten.c.task == task.key).distinct()))


def _digest(salt: str, lesson_id: str) -> str:
    return hashlib.sha256(f"{salt} {lesson_id}".encode()).hexdigest()
