"""Served answers that wait for feedback, and each day's count of reviews and spending."""

import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import ColumnElement, Connection, delete, exists, func, insert, select, update

from mentee.errors import NotFound
from mentee.example import Input, LabelValue, tags_of
from mentee.kinds import has_written_labels
from mentee.memory import tasks
from mentee.memory.db import schema
from mentee.memory.db.schema import answers, days, lessons
from mentee.memory.forgetting import tombstones
from mentee.memory.records import now
from mentee.task import Task
from mentee.util.text import excerpt, storable

ID_PREFIX = "answer-"


@dataclass(frozen=True)
class KeptAnswer:
    id: str
    question: str
    input: Input
    options: Sequence[str] | None
    metadata: Mapping[str, Any]
    label: LabelValue | None
    confidence: float | None
    likely: Sequence[LabelValue]
    """These are the likeliest labels, which a reviewer is offered first."""
    expires: float
    decided_by: str | None
    revision: int | None


_COLUMNS = [answers.c[name] for name in KeptAnswer.__dataclass_fields__]


def keep(
    connection: Connection, task: Task, made: Sequence[tuple[int, KeptAnswer]], max_answers: int
) -> None:
    """Store answers, and drop the oldest beyond `max_answers`. A forgotten input is not stored again.

    Each comes with the revision that it was asked at. What was under way during a forgetting is dropped.
    """
    epoch = connection.scalar(select(schema.tasks.c.epoch).where(schema.tasks.c.key == task.key)) or 0
    new = [answer for revision, answer in made if revision >= epoch]
    forgotten = tombstones.among(connection, task, [answer.question for answer in new])
    rows = [vars(answer) | {"task": task.key} for answer in new if answer.question not in forgotten]
    if rows:
        connection.execute(insert(answers), rows)
    newest_first = select(answers.c.key).where(answers.c.task == task.key).order_by(answers.c.key.desc())
    last = connection.scalar(newest_first.offset(max_answers).limit(1))
    if last is not None:
        connection.execute(delete(answers).where(answers.c.task == task.key, answers.c.key <= last))


def expire(connection: Connection) -> None:
    connection.execute(delete(answers).where(answers.c.expires < time.time()))


def require(connection: Connection, id: str) -> tuple[str, KeptAnswer]:
    """Return the name of an answer's task, and the answer."""
    is_live = (answers.c.id == storable(id)) & (answers.c.expires >= time.time())
    row = connection.execute(
        select(schema.tasks.c.name, *_COLUMNS).join_from(answers, schema.tasks).where(is_live)
    ).first()
    if row is None:
        raise NotFound(
            f"The answer '{excerpt(id)}' is not kept, or no longer.",
            "Send a correction with its input instead.",
        )
    return row[0], KeptAnswer(*row[1:])


def waiting(connection: Connection, task: Task, limit: int) -> tuple[list[KeptAnswer], int]:
    """Return an answer for each input that no person has labelled, least confident first, and a total."""
    is_reviewed = exists().where(
        lessons.c.task == task.key, lessons.c.id == answers.c.question, lessons.c.source != "file"
    )
    is_open = (answers.c.task == task.key) & (answers.c.expires >= time.time()) & ~is_reviewed
    newest = select(func.max(answers.c.key)).where(is_open).group_by(answers.c.question)
    query = select(*_COLUMNS).where(answers.c.key.in_(newest))
    found = connection.execute(
        query.order_by(func.coalesce(answers.c.confidence, 0), answers.c.key).limit(limit)
    )
    total = connection.scalar(select(func.count(answers.c.question.distinct())).where(is_open))
    return [KeptAnswer(*row) for row in found], total or 0


def note_review(connection: Connection, task: Task, answer: KeptAnswer, agreed: bool) -> None:
    undo_reviews(connection, task, answer.question)
    connection.execute(
        update(answers).where(answers.c.id == answer.id).values(reviewed_on=today(), agreed=agreed)
    )
    count(connection, task, today(), reviewed=1, agreed=int(agreed))


def undo_reviews(connection: Connection, task: Task, question: str) -> None:
    is_reviewed = (
        (answers.c.task == task.key) & (answers.c.question == question) & answers.c.reviewed_on.is_not(None)
    )
    for day, agreed in connection.execute(
        select(answers.c.reviewed_on, answers.c.agreed).where(is_reviewed)
    ).all():
        count(connection, task, day, reviewed=-1, agreed=-int(agreed))
    connection.execute(update(answers).where(is_reviewed).values(reviewed_on=None, agreed=None))


def questions_of(connection: Connection, task: Task, ids: Collection[str]) -> set[str]:
    query = select(answers.c.id, answers.c.question).where(
        answers.c.task == task.key, answers.c.id.in_(list(map(storable, ids)))
    )
    found = {row.id: row.question for row in connection.execute(query)}
    if unknown := set(ids) - found.keys():
        raise NotFound(
            f"Task '{task.name}' keeps no answer '{excerpt(min(unknown))}'.", "It may have expired."
        )
    return set(found.values())


def all_of(connection: Connection, task: Task) -> list[KeptAnswer]:
    return [
        KeptAnswer(*row) for row in connection.execute(select(*_COLUMNS).where(answers.c.task == task.key))
    ]


def metadata_of(connection: Connection, task: Task) -> dict[str, Mapping[str, Any]]:
    """Return the metadata of each answer, by its id."""
    return {
        row.id: row.metadata
        for row in connection.execute(
            select(answers.c.id, answers.c.metadata).where(answers.c.task == task.key)
        )
    }


def forget(connection: Connection, task: Task, ids: Collection[str], questions: Collection[str]) -> int:
    """Delete these answers and all to these questions. The others lose any label that the task has lost.

    A record or a text may quote any lesson, so all of those go with any question.
    """
    current, is_written = tasks.require(connection, task.name), has_written_labels(task.kind)
    removed = []
    for answer in all_of(connection, task):
        may_quote = is_written and bool(questions) and answer.label is not None
        if answer.id in ids or answer.question in questions or may_quote:
            removed.append(answer.id)
        elif not (is_written or answer.options):
            values: dict[str, Any] = {"likely": list(filter(current.label_for, answer.likely))}
            if answer.label is not None and not all(map(current.label_for, tags_of(answer.label))):
                values |= {"label": None, "confidence": None}
            if values != {"likely": answer.likely}:
                connection.execute(update(answers).where(answers.c.id == answer.id).values(values))
    remove(connection, removed)
    tombstones.leave(connection, task, removed)
    return len(removed)


def remove(connection: Connection, ids: Sequence[str]) -> None:
    for batch in tasks.in_batches(ids):
        connection.execute(delete(answers).where(answers.c.id.in_(batch)))


def count(connection: Connection, task: Task, day: str, **amounts: float) -> None:
    sums: dict[str, ColumnElement[Any]] = {name: days.c[name] + amount for name, amount in amounts.items()}
    updated = connection.execute(update(days).where(days.c.task == task.key, days.c.day == day).values(sums))
    if not updated.rowcount:
        connection.execute(insert(days).values(task=task.key, day=day, **amounts))


def history(connection: Connection, task: Task) -> list[dict[str, Any]]:
    columns = (column for column in days.c if column.name not in ("key", "task"))
    query = select(*columns).where(days.c.task == task.key).order_by("day")
    return [dict(row) for row in connection.execute(query).mappings()]


def today() -> str:
    return now()[:10]
