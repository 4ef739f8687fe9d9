"""The one store of what is derived from lessons: states, trials, fits, the student, rules and paid replies.

Only `put` adds to it, and `invalidate` follows its lineage for forgetting and undoing alike.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from sqlalchemy import ColumnElement, Connection, delete, func, insert, select, update

from mentee.memory import tasks
from mentee.memory.db import schema
from mentee.memory.db.schema import derived, derived_from
from mentee.task import Task, TaskVersion

Kind = Literal["state", "rest", "trial", "fit", "chunk", "reply", "student", "asked"]


@dataclass(frozen=True)
class Item:
    kind: Kind
    name: str | None = ""
    """A newer item of this kind, name and lesson replaces it. One with no name is never replaced."""
    lesson: int | None = None
    """The lesson whose input it is about, and which it goes with."""
    basis: str | None = None
    """A hash of what it was made under. It is stale wherever that hash is now another."""
    about: Any = None
    payload: bytes | None = b""
    """None once it is invalid. Only a chunk then stays, as the record of its sources."""
    revision: int = 0
    """The task's, when the sources were read."""
    key: int = 0


@dataclass
class Lineage:
    """The lessons and the other items that an item was made from."""

    lessons: list[int] = field(default_factory=list)
    parts: list[int] = field(default_factory=list)
    is_whole_task: bool = False


WHOLE_TASK = Lineage(is_whole_task=True)
FROM_WHOLE_TASK = derived.c.key.in_(
    select(derived_from.c.derived).where(derived_from.c.lesson.is_(None), derived_from.c.part.is_(None))
)


def put(connection: Connection, item: Item, sources: Lineage, seen: TaskVersion) -> int | None:
    """Store an item and return its key, or None if a source has gone since the task was `seen`.

    What was paid for, and lists its sources, outlasts the forgetting of others. A state does not,
    since its prompt lists the labels, nor does a rest, since the embedder may have changed.
    """
    epoch = connection.scalar(select(schema.tasks.c.epoch).where(schema.tasks.c.key == seen.key))
    if epoch is None or (epoch != seen.epoch and (sources.is_whole_task or item.kind in ("state", "rest"))):
        return None
    needed = Lineage([*sources.lessons, *filter(None, [item.lesson])], sources.parts)
    if item.payload is not None and not are_intact(connection, needed):
        return None
    if item.name is not None:
        is_same = (derived.c.name == item.name) & (derived.c.lesson == item.lesson)
        connection.execute(
            delete(derived).where(derived.c.task == seen.key, derived.c.kind == item.kind, is_same)
        )
    values = {name: value for name, value in vars(item).items() if name != "key"}
    values |= {"task": seen.key, "revision": seen.revision}
    key: int = connection.execute(insert(derived).returning(derived.c.key), values).scalar_one()
    edges = [(lesson, None) for lesson in dict.fromkeys(sources.lessons)]
    others = [(None, None)] if sources.is_whole_task else [(None, part) for part in sources.parts]
    if rows := [{"derived": key, "lesson": lesson, "part": part} for lesson, part in (*edges, *others)]:
        connection.execute(insert(derived_from), rows)
    return key


def get(connection: Connection, task: Task, kind: Kind, *conditions: ColumnElement[bool]) -> list[Item]:
    """Return the task's items of one kind, oldest first."""
    columns = (derived.c[name] for name in Item.__dataclass_fields__)
    query = select(*columns).where(of(task, kind), *conditions)
    return [Item(*row) for row in connection.execute(query.order_by(derived.c.key))]


def lineages(connection: Connection, task: Task, kind: Kind) -> dict[int, Lineage]:
    """Return the sources of the task's items of one kind, by their keys."""
    found: dict[int, Lineage] = defaultdict(Lineage)
    query = select(derived_from).join(derived, derived.c.key == derived_from.c.derived).where(of(task, kind))
    for edge in connection.execute(query.order_by(derived_from.c.key)):
        if edge.lesson:
            found[edge.derived].lessons.append(edge.lesson)
        elif edge.part:
            found[edge.derived].parts.append(edge.part)
        else:
            found[edge.derived].is_whole_task = True
    return found


def invalidate(
    connection: Connection, task: Task, lessons: Collection[int], read_after: int = -1
) -> set[int]:
    """Remove all that stems from these lessons or from the whole task, and return the keys of those items.

    With `read_after`, a revision, only what the lessons held after it counts. A new epoch begins.
    """
    has_read = select(derived.c.key).where(derived.c.revision > read_after)
    has_read = has_read.join(derived_from, derived.c.key == derived_from.c.derived)
    of_the_task = select(derived.c.key).where(derived.c.task == task.key, FROM_WHOLE_TASK)
    # A reply, which was paid for, has read nothing of the task but lessons.
    found = set(connection.scalars(of_the_task if lessons else of_the_task.where(derived.c.kind != "reply")))
    found |= tasks.select_among(connection, has_read, derived_from.c.lesson, lessons)
    invalid: set[int] = set()
    while found := found - invalid:
        invalid |= found
        found = tasks.select_among(connection, select(derived_from.c.derived), derived_from.c.part, found)
    for batch in tasks.in_batches(list(invalid)):
        connection.execute(delete(derived).where(derived.c.key.in_(batch), derived.c.kind != "chunk"))
        connection.execute(update(derived).where(derived.c.key.in_(batch)).values(payload=None, basis=None))
    tasks.begin_epoch(connection, task)
    return invalid


def are_intact(connection: Connection, sources: Lineage) -> bool:
    def has_all(keys: Sequence[int], column: ColumnElement[int], *conditions: ColumnElement[bool]) -> bool:
        count = select(func.count()).where(*conditions)
        batches = tasks.in_batches(list(set(keys)))
        return all(connection.scalar(count.where(column.in_(batch))) == len(batch) for batch in batches)

    is_valid = derived.c.payload.is_not(None)
    return has_all(sources.lessons, schema.lessons.c.key) and has_all(sources.parts, derived.c.key, is_valid)


def drop(connection: Connection, task: Task, kind: Kind, *conditions: ColumnElement[bool]) -> None:
    """Delete items that nothing else was made from."""
    connection.execute(delete(derived).where(of(task, kind), *conditions))


def drop_keys(connection: Connection, keys: Iterable[int]) -> None:
    for batch in tasks.in_batches(list(keys)):
        connection.execute(delete(derived).where(derived.c.key.in_(batch)))


def of(task: Task, kind: Kind) -> ColumnElement[bool]:
    return (derived.c.task == task.key) & (derived.c.kind == kind)
