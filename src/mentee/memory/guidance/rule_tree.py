"""The tree that guidance is distilled through.

A chunk at level 0 holds the rules drawn from some lessons; a chunk above it merges several from below. A
replaced chunk stays for as long as a rule stems from it, because it records that rule's sources.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from sqlalchemy import ColumnElement, Connection, delete, func, insert, select, update

from mentee.memory.db import schema
from mentee.memory.db.schema import chunk_lessons, chunks
from mentee.memory.tasks import in_batches
from mentee.task import Task

CONTRAST = -1
"""The level of the chunks that contrast two labels. They stand beside the tree, and are never merged."""


@dataclass(frozen=True)
class Chunk:
    level: int
    position: int
    fingerprint: str | None
    """A hash of all that its prompt held, which tells whether it must be redone."""
    rules: tuple[str, ...] | None
    lessons: tuple[int, ...] = ()
    parts: tuple[int, ...] = ()
    is_current: bool = True
    key: int = 0


def load(connection: Connection, task: Task) -> dict[int, Chunk]:
    members = defaultdict(list)
    links = (
        select(chunk_lessons).join(chunks).where(chunks.c.task == task.key).order_by(chunk_lessons.c.lesson)
    )
    for chunk, lesson in connection.execute(links):
        members[chunk].append(lesson)
    return {
        row.key: Chunk(
            row.level,
            row.position,
            row.fingerprint,
            None if row.rules is None else tuple(row.rules),
            tuple(members[row.key]),
            tuple(row.parts),
            row.is_current,
            row.key,
        )
        for row in connection.execute(select(chunks).where(chunks.c.task == task.key).order_by(chunks.c.key))
    }


def save(connection: Connection, task: Task, chunk: Chunk) -> Chunk | None:
    """Make it the current chunk at its position. Returns None if one of its lessons was just forgotten."""
    if not has_all_sources(connection, chunk):
        return None
    at_position = (
        (chunks.c.task == task.key) & (chunks.c.level == chunk.level) & (chunks.c.position == chunk.position)
    )
    connection.execute(update(chunks).where(at_position).values(is_current=False))
    return add(connection, task, chunk)


def add(connection: Connection, task: Task, chunk: Chunk) -> Chunk:
    values = {name: value for name, value in vars(chunk).items() if name not in ("key", "lessons")}
    key = connection.execute(
        insert(chunks).values(task=task.key, revision=task.revision, **values).returning(chunks.c.key)
    ).scalar_one()
    if chunk.lessons:
        connection.execute(
            insert(chunk_lessons), [{"chunk": key, "lesson": lesson} for lesson in chunk.lessons]
        )
    return replace(chunk, key=key)


def has_all_sources(connection: Connection, chunk: Chunk) -> bool:
    lessons_left = select(func.count()).where(schema.lessons.c.key.in_(chunk.lessons))
    return connection.scalar(lessons_left) == len(chunk.lessons) and are_intact(connection, chunk.parts)


def count_undistilled(connection: Connection, task: Task) -> int:
    """Count the critiques that no current chunk has seen as they now are."""
    lessons = schema.lessons
    intact = _of_the_tree(task) & chunks.c.is_current & chunks.c.rules.is_not(None)
    seen = select(chunk_lessons.c.lesson).join(chunks).where(intact, chunks.c.revision >= lessons.c.revision)
    is_seen = seen.where(chunk_lessons.c.lesson == lessons.c.key).correlate(lessons).exists()
    unseen = select(func.count()).where(lessons.c.task == task.key, lessons.c.critique.is_not(None), ~is_seen)
    return connection.scalar(unseen) or 0


def are_intact(connection: Connection, keys: Sequence[int]) -> bool:
    intact = select(func.count()).where(chunks.c.key.in_(keys), chunks.c.rules.is_not(None))
    return connection.scalar(intact) == len(keys)


def below(tree: Mapping[int, Chunk], keys: Iterable[int]) -> set[int]:
    """Return these chunks and all that were merged into them."""
    found: set[int] = set()
    waiting = list(keys)
    while waiting:
        key = waiting.pop()
        if key in tree and key not in found:
            found.add(key)
            waiting += tree[key].parts
    return found


def lessons_behind(tree: Mapping[int, Chunk], key: int) -> list[int]:
    return sorted({lesson for part in below(tree, [key]) for lesson in tree[part].lessons})


def invalidate(connection: Connection, task: Task, lesson_keys: set[int], read_after: int = -1) -> set[int]:
    """Erase the rules of every chunk that stems from these lessons, and return those chunks.

    With `read_after`, a revision, only what the lessons held after it counts.
    """
    invalid: set[int] = set()
    newer = set(
        connection.scalars(
            select(chunks.c.key).where(chunks.c.task == task.key, chunks.c.revision > read_after)
        )
    )
    for chunk in sorted(load(connection, task).values(), key=lambda chunk: chunk.level):
        has_read_one = chunk.key in newer and not lesson_keys.isdisjoint(chunk.lessons)
        if has_read_one or invalid.intersection(chunk.parts):
            invalid.add(chunk.key)
    for batch in in_batches(list(invalid)):
        connection.execute(update(chunks).where(chunks.c.key.in_(batch)).values(rules=None, fingerprint=None))
    return invalid


def make_current(connection: Connection, task: Task, root: int) -> None:
    """Go back to an earlier tree, so that distilling need not pay for its chunks again."""
    connection.execute(update(chunks).where(_of_the_tree(task)).values(is_current=False))
    for batch in in_batches(list(below(load(connection, task), [root]))):
        connection.execute(update(chunks).where(chunks.c.key.in_(batch)).values(is_current=True))


def mark_outdated(connection: Connection, task: Task) -> None:
    """Have every chunk distilled again. The guidance stands until that is done."""
    connection.execute(update(chunks).where(chunks.c.task == task.key).values(is_current=False))


def contrast_keys(connection: Connection, task: Task) -> set[int]:
    query = select(chunks.c.key).where(chunks.c.task == task.key, chunks.c.level == CONTRAST)
    return set(connection.scalars(query))


def prune(connection: Connection, task: Task) -> None:
    tree = load(connection, task)
    in_rules = select(schema.rules.c.chunk).join(schema.versions).where(schema.versions.c.task == task.key)
    current = (key for key, chunk in tree.items() if chunk.is_current)
    needed = below(tree, [*connection.scalars(in_rules.distinct()), *current])
    for batch in in_batches([key for key in tree if key not in needed]):
        connection.execute(delete(chunks).where(chunks.c.key.in_(batch)))


def _of_the_tree(task: Task) -> ColumnElement[bool]:
    return (chunks.c.task == task.key) & (chunks.c.level != CONTRAST)
