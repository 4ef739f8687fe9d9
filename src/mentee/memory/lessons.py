"""Queries that read lessons, and those that give them their vectors."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import takewhile
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import (
    BigInteger,
    ColumnElement,
    Connection,
    Row,
    Text,
    bindparam,
    cast,
    delete,
    func,
    literal_column,
    or_,
    select,
    type_coerce,
    update,
)

from mentee.errors import InputError, NotFound
from mentee.example import Input, LabelValue, as_text, checked_label, tags_of
from mentee.memory import tasks
from mentee.memory.db.schema import answers, indexes, labellings, lessons, unlabelled
from mentee.memory.derived import items
from mentee.memory.records import Critique, Labelling, Lesson, Source
from mentee.memory.search.exact import decode_vectors
from mentee.messages import Fix, Term
from mentee.task import Task
from mentee.util.text import storable

Conditions = list[ColumnElement[bool]]

_COLUMNS = [column for column in lessons.c if column.name not in ("vector", "words")]

HAS_CRITIQUE = lessons.c.critique.is_not(None)
IS_UNREVIEWED = lessons.c.critic.is_(None)
IS_CORRECTED = lessons.c.source != literal_column("'file'")  # Spelt out, so that its index is used.
LACKS_VECTOR = lessons.c.vector.is_(None)


def where(
    connection: Connection, task: Task, *conditions: ColumnElement[bool], limit: int | None = None
) -> Iterator[Lesson]:
    query = select(*_COLUMNS).where(lessons.c.task == task.key, *conditions).order_by(lessons.c.key)
    return map(_lesson, connection.execute(query.limit(limit)))


def each(connection: Connection, task: Task) -> Iterator[Lesson]:
    """Yield lessons a page at a time, since a driver may hold a whole result in memory."""
    last = 0
    while found := list(where(connection, task, lessons.c.key > last, limit=2000)):
        yield from found
        last = found[-1].key


def page(
    connection: Connection, task: Task, conditions: Conditions, limit: int, offset: int, newest_first: bool
) -> list[Lesson]:
    query = select(*_COLUMNS).where(lessons.c.task == task.key, *conditions).limit(limit).offset(offset)
    order = lessons.c.key.desc() if newest_first else lessons.c.key
    return list(map(_lesson, connection.execute(query.order_by(order))))


def count(connection: Connection, task: Task, *conditions: ColumnElement[bool]) -> int:
    return int(connection.scalar(select(func.count()).where(lessons.c.task == task.key, *conditions)) or 0)


def count_by_label(connection: Connection, task: Task) -> dict[LabelValue, int]:
    query = select(lessons.c.label, func.count()).where(lessons.c.task == task.key).group_by(lessons.c.label)
    counts: Counter[LabelValue] = Counter()
    for label, number in connection.execute(query.order_by(func.min(lessons.c.key))):
        counts.update(dict.fromkeys(tags_of(label), number))
    return counts


def by_ids(connection: Connection, task: Task, ids: Sequence[str]) -> dict[str, Lesson]:
    query = select(*_COLUMNS).where(lessons.c.task == task.key)
    results = (connection.execute(query.where(lessons.c.id.in_(batch))) for batch in tasks.in_batches(ids))
    found = {row.id: row for rows in results for row in rows}
    return {id: _lesson(found[id]) for id in ids if id in found}


def by_keys(connection: Connection, keys: Sequence[int]) -> dict[int, Lesson]:
    query = select(*_COLUMNS).order_by(lessons.c.key)
    results = (connection.execute(query.where(lessons.c.key.in_(batch))) for batch in tasks.in_batches(keys))
    return {row.key: _lesson(row) for rows in results for row in rows}


def require(connection: Connection, task: Task, wanted: str) -> Lesson:
    """Find a lesson by its id, or else by the id that the user gave it."""
    wanted = storable(wanted)
    if found := by_ids(connection, task, [wanted]):
        return found[wanted]
    user_ids: list[str | int] = [wanted]
    if re.fullmatch("0|-?[1-9][0-9]{0,99}", wanted):
        user_ids += [int(wanted), f"{wanted}.0"]  # The second is how pandas saves it.
    given = select(labellings.c.lesson).where(labellings.c.user_id.in_(user_ids))
    matches = list(where(connection, task, lessons.c.key.in_(given), limit=5))
    if len(matches) == 1:
        return matches[0]
    if matches:
        choices = ", ".join(lesson.id for lesson in matches)
        raise InputError(
            f"Several lessons were given the id '{wanted}'.", f"Use one of their own ids: {choices}."
        )
    listing = Fix(
        "{} shows the ids.",
        Term("task.lessons()", "'mentee memory list'"),
        client="It may have been removed.",
    )
    raise NotFound(f"Task '{task.name}' has no lesson '{wanted}'.", listing)


def critiqued(connection: Connection, task: Task) -> list[Lesson]:
    return list(where(connection, task, HAS_CRITIQUE))


def count_critiqued(connection: Connection, task: Task) -> int:
    return count(connection, task, HAS_CRITIQUE)


def unreviewed_corrections(connection: Connection, task: Task) -> list[Lesson]:
    return list(where(connection, task, IS_CORRECTED, IS_UNREVIEWED))


def count_changed_since(connection: Connection, task: Task, revision: int) -> int:
    return count(connection, task, lessons.c.revision > revision)


def unembedded_keys(connection: Connection, task: Task, among: Sequence[int] | None = None) -> list[int]:
    query = select(lessons.c.key).where(lessons.c.task == task.key, LACKS_VECTOR).order_by("key")
    if among is not None:
        query = query.where(lessons.c.key.in_(among))
    return list(connection.scalars(query))


def sample_keys(connection: Connection, task: Task, limit: int) -> list[int]:
    """Return up to `limit` keys: the corrections, then a sample that changes little as lessons are added."""
    scattered = (cast(lessons.c.key, BigInteger) * 2654435761) % 4294967291
    query = select(lessons.c.key).where(lessons.c.task == task.key).order_by(scattered).limit(limit)
    corrections_first = [*connection.scalars(query.where(IS_CORRECTED)), *connection.scalars(query)]
    return list(dict.fromkeys(corrections_first))[:limit]


def sample_by_id(connection: Connection, task: Task, limit: int) -> list[int]:
    """Return up to `limit` keys, of the same lessons in every copy of the task. An id hashes the input."""
    query = select(lessons.c.key).where(lessons.c.task == task.key).order_by(lessons.c.id)
    return list(connection.scalars(query.limit(limit)))


def of_each_label(connection: Connection, task: Task) -> list[int]:
    """Return the keys of a lesson or two for each label, which a sample may lack if it is rare."""
    first, last = func.min(lessons.c.key), func.max(lessons.c.key)
    query = select(lessons.c.label, first, last).order_by(first)
    rows = connection.execute(query.where(lessons.c.task == task.key).group_by(lessons.c.label))
    by_tag = {tag: keys for label, *keys in rows for tag in tags_of(label)}
    return [key for keys in by_tag.values() for key in keys]


def vectors(connection: Connection, keys: Sequence[int]) -> dict[int, NDArray[np.float32]]:
    """Return the vector of each of these lessons that has one."""
    query = select(lessons.c.key, lessons.c.vector).where(~LACKS_VECTOR).order_by(lessons.c.key)
    rows = [
        row
        for batch in tasks.in_batches(keys)
        for row in connection.execute(query.where(lessons.c.key.in_(batch)))
    ]
    decoded = decode_vectors([row.vector for row in rows]) if rows else ()
    return {row.key: vector for row, vector in zip(rows, decoded, strict=True)}


def embedded_after(
    connection: Connection, task: Task, key: int, limit: int
) -> tuple[list[int], NDArray[np.float32]]:
    """Return the next keys and their vectors, up to the first lesson that has none."""
    query = select(lessons.c.key, lessons.c.vector).where(lessons.c.task == task.key, lessons.c.key > key)
    rows = connection.execute(query.order_by(lessons.c.key).limit(limit)).all()
    found = list(takewhile(lambda row: row.vector is not None, rows))
    decoded = decode_vectors([row.vector for row in found]) if found else np.empty((0, 0), np.float32)
    return [row.key for row in found], decoded


def corrected(connection: Connection, task: Task, ids: Sequence[str]) -> dict[str, Lesson]:
    found = (where(connection, task, IS_CORRECTED, lessons.c.id.in_(part)) for part in tasks.in_batches(ids))
    return {lesson.id: lesson for part in found for lesson in part}


def matching(connection: Connection, task: Task, query: str, label: LabelValue | None = None) -> Conditions:
    """Select by label, and by words of the input, the note or the label.

    Parts of words match too, since some scripts have no spaces.
    """

    def holds(word: str) -> ColumnElement[bool]:
        # SQLite lowers only ASCII, and the note and the label are not stored folded.
        others = (func.lower(column) for column in (lessons.c.note, type_coerce(lessons.c.label, Text)))
        texts = [func.replace(column, "’", "'") for column in (lessons.c.words, *others)]
        named = [one.value for one in task.labels if one.name != str(one.value) and word in _folded(one.name)]
        return or_(
            *(text.contains(form, autoescape=True) for text in texts for form in {word, word.capitalize()}),
            *(tasks.has_tag(connection, task, value) for value in named[:20]),
        )

    conditions = list(map(holds, _folded(storable(query[:1000])).replace("’", "'").split()[:32]))
    return conditions if label is None else [*conditions, tasks.has_tag(connection, task, task.spelt(label))]


def words_of(value: Input, options: Sequence[str] | None) -> str:
    return _folded("\n".join([as_text(value), *(options or ())]))


def histories(connection: Connection, keys: Sequence[int]) -> dict[int, list[Labelling]]:
    found: dict[int, list[Labelling]] = {key: [] for key in keys}
    query = select(labellings.c.lesson, *(labellings.c[name] for name in Labelling.__dataclass_fields__))
    query = query.order_by(labellings.c.at, labellings.c.key)
    for batch in tasks.in_batches(keys):
        for lesson, *given in connection.execute(query.where(labellings.c.lesson.in_(batch))):
            found[lesson].append(Labelling(*given))
    return found


def deciding_entry(
    task: Task, history: Sequence[Labelling], label: LabelValue, source: Source
) -> Labelling | None:
    """Return the entry that gave a lesson the label that it has. Later ones may have been outranked."""
    entries = (
        entry
        for entry in reversed(history)
        if entry.source == source and label in (entry.label, task.spelt(entry.label))
    )
    return max(entries, key=lambda entry: entry.at, default=None)


def save_vectors(connection: Connection, keys: Sequence[int], vectors: Iterable[NDArray[np.float32]]) -> None:
    statement = update(lessons).where(lessons.c.key == bindparam("lesson")).values(vector=bindparam("data"))
    rows = [
        {"lesson": key, "data": row.astype("<f4").tobytes()} for key, row in zip(keys, vectors, strict=True)
    ]
    connection.execute(statement, rows)


def clear_vectors(connection: Connection, task: Task) -> None:
    """Drop the task's vectors, and the fit and the index that were made from them."""
    items.drop(connection, task, "fit")
    items.drop(connection, task, "rest")
    tasks.begin_epoch(connection, task)
    connection.execute(delete(indexes).where(indexes.c.task == task.key))
    for table in (lessons, unlabelled, answers):
        connection.execute(update(table).where(table.c.task == task.key).values(vector=None))


def first_embedded(connection: Connection, task: Task) -> tuple[Lesson, NDArray[np.float32]] | None:
    row = connection.execute(
        select(lessons).where(lessons.c.task == task.key, ~LACKS_VECTOR).limit(1)
    ).first()
    if row is None:
        return None
    return _lesson(row), np.frombuffer(row.vector, "<f4", len(row.vector) // 4)


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()


def _critique(stored: dict[str, Any] | None) -> Critique | None:
    if not stored:
        return None
    return Critique(checked_label(stored["correct_answer"]), stored["local_reason"], stored["global_reason"])


def _lesson(row: Row[Any]) -> Lesson:
    return Lesson(
        id=row.id,
        input=row.input,
        label=row.label,
        options=row.options and tuple(row.options),
        first_answer=row.first_answer,
        critique=_critique(row.critique),
        critic=row.critic,
        source=row.source,
        note=row.note,
        user_id=row.user_id,
        metadata=row.metadata,
        details=row.details,
        key=row.key,
    )
