"""The salted hashes that forgetting leaves, so that no file, import or restore brings back what it took.

A hash stands for the id of a lesson, a row or a kept answer, for a rule's wording, or for a whole task. They
are kept under a hash of the task's name, so they outlive the task, and under those of its former names.
"""

import hashlib
import json
import secrets
from collections.abc import Iterable, Sequence
from dataclasses import replace

from sqlalchemy import ColumnElement, Connection, delete, insert, select

from mentee.example import Example
from mentee.masking import masked
from mentee.memory import lessons, tasks
from mentee.memory.db import properties
from mentee.memory.db.schema import forgotten
from mentee.messages import Fix, Term, notify
from mentee.task import Task

Hash = tuple[str, str]
"""A salt and a digest."""

OVERRIDE = Term("override=True", "--override")


def say_left_out(what: str) -> None:
    notify(f"Left out as forgotten: {what}.", Fix("To bring it back, add {}.", OVERRIDE))


def of_rule(wording: str) -> str:
    return f"rule {wording}"


def among(connection: Connection, task: Task, ids: Sequence[str]) -> set[str]:
    found: set[str] = set()
    for salt in _salts(connection, task):
        query = select(forgotten.c.digest).where(_is_of(task), forgotten.c.salt == salt)
        digests = {_digest(salt, id): id for id in ids}
        found |= {digests[one] for one in tasks.select_among(connection, query, forgotten.c.digest, digests)}
    return found


def rules_among(connection: Connection, task: Task, wordings: Iterable[str]) -> set[str]:
    by_id = {of_rule(wording): wording for wording in wordings}
    return {by_id[id] for id in among(connection, task, list(by_id))}


def masked_since(connection: Connection, task: Task, rows: Iterable[Example]) -> set[str]:
    """Return the ids that these unmasked rows have now, if they were forgotten under fewer masks."""
    masks = task.settings.mask
    if not (masks and _salts(connection, task)):
        return set()
    current: dict[str, str] = {}
    for row in map(task.match_fields, rows):
        if (id := masked(row, masks).lesson_id) != row.lesson_id:
            # Masks are only ever appended, so these are all the ids that it has had.
            current |= {masked(row, masks[:count]).lesson_id: id for count in range(len(masks))}
    ids = {current[earlier] for earlier in among(connection, task, list(current))}
    return ids - lessons.by_ids(connection, task, list(ids)).keys()


def leave(connection: Connection, task: Task, ids: Iterable[str]) -> None:
    salt = next(iter(_salts(connection, task)), None) or secrets.token_hex(16)
    add(connection, task, [(salt, _digest(salt, id)) for id in ids])


def lift(connection: Connection, task: Task, ids: Sequence[str]) -> None:
    for named in under_each_name(connection, task):
        for salt in _salts(connection, named):
            for batch in tasks.in_batches([_digest(salt, id) for id in ids]):
                connection.execute(delete(forgotten).where(_is_of(named), forgotten.c.digest.in_(batch)))


def lift_for_lessons(connection: Connection, task: Task) -> list[str]:
    """Remove the hashes that came from elsewhere for lessons which the task has, and return their ids."""
    ids = sorted(among(connection, task, [lesson.id for lesson in lessons.each(connection, task)]))
    lift(connection, task, ids)
    return ids


def under_each_name(connection: Connection, task: Task) -> list[Task]:
    """Return the task under its name, and under those that older exports and backups may know it by."""
    former = json.loads(properties.get(connection, former_names(task)) or "[]")
    return [task, *(replace(task, name=name) for name in former if not tasks.state(connection, name))]


def former_names(task: Task) -> str:
    """Return the name of the property that lists them."""
    return f"former names of task {task.key}"


def follow_renaming(connection: Connection, task: Task, new_name: str) -> None:
    names = [named.name for named in under_each_name(connection, task)]
    properties.put(connection, former_names(task), json.dumps(names))
    add(connection, replace(task, name=new_name), all_of(connection, task))
    lift_for_lessons(connection, replace(task, name=new_name))


def of_task(task: Task) -> str:
    return f"task {task.name}"


def leave_for_task(connection: Connection, task: Task) -> None:
    """Mark that a whole task was forgotten. The salt is new, so only later copies have the mark."""
    salt = secrets.token_hex(16)
    names = under_each_name(connection, task)
    add(connection, task, [(salt, _digest(salt, of_task(named))) for named in names])


def task_marks(task: Task, hashes: Iterable[Hash]) -> set[Hash]:
    """Return those that `leave_for_task` left. A copy of the task that lacks one was made before that."""
    return {(salt, digest) for salt, digest in hashes if digest == _digest(salt, of_task(task))}


def all_of(connection: Connection, task: Task) -> list[Hash]:
    query = select(forgotten.c.salt, forgotten.c.digest).where(_is_of(task))
    return [(salt, digest) for salt, digest in connection.execute(query.order_by("digest"))]


def add(connection: Connection, task: Task, hashes: Iterable[Hash]) -> None:
    given = set(hashes)
    for named in under_each_name(connection, task) if given else ():
        if new := given.difference(all_of(connection, named)):
            rows = [{"owner": _owner(named), "salt": salt, "digest": digest} for salt, digest in new]
            connection.execute(insert(forgotten), rows)


def of_memory(connection: Connection) -> set[tuple[str, ...]]:
    """Return every hash with its owner, for `add_to_memory`."""
    return set(map(tuple, connection.execute(select(forgotten))))


def add_to_memory(connection: Connection, owned: set[tuple[str, ...]]) -> None:
    if new := owned - of_memory(connection):
        connection.execute(
            insert(forgotten), [dict(zip(forgotten.c.keys(), row, strict=True)) for row in new]
        )


def _salts(connection: Connection, task: Task) -> list[str]:
    """A task has one salt of its own, and those that came with imports."""
    return list(connection.scalars(select(forgotten.c.salt).where(_is_of(task)).distinct()))


def _is_of(task: Task) -> ColumnElement[bool]:
    return forgotten.c.owner == _owner(task)


def _owner(task: Task) -> str:
    return _digest("task", task.name)[:16]


def _digest(salt: str, id: str) -> str:
    return hashlib.sha256(f"{salt} {id}".encode()).hexdigest()
