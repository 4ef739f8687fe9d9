"""Served answers that wait for feedback, and the order in which Review shows them."""

import time
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count, islice
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import ColumnElement, Connection, delete, func, insert, select, update

from mentee.errors import NotFound
from mentee.example import Example, Input, LabelValue, map_tags, tags_of
from mentee.kinds import has_written_labels
from mentee.memory import lessons, tasks
from mentee.memory.db import schema
from mentee.memory.db.schema import answers
from mentee.memory.forgetting import tombstones
from mentee.memory.search.exact import decode_vectors
from mentee.memory.serving import audits, counts
from mentee.memory.serving.counts import Tally
from mentee.task import Task
from mentee.util.text import excerpt, storable

ID_PREFIX = "answer-"

_CARDS_TO_AN_AUDIT = 3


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
    unfamiliar: bool
    audit: bool
    """Whether it was drawn at random. In Review, whether it is shown for that reason."""


@dataclass(frozen=True)
class NewAnswer:
    answer: KeptAnswer
    asked_at: int
    """The task's revision. What was under way during a forgetting is dropped."""
    hour: str
    vector: NDArray[np.float32] | None


_COLUMNS = [answers.c[name] for name in KeptAnswer.__dataclass_fields__]


def keep(connection: Connection, task: Task, made: Sequence[NewAnswer], max_answers: int) -> None:
    """Store answers, and drop the oldest beyond `max_answers`. A forgotten input is not stored again."""
    forgotten = tombstones.among(connection, task, [new.answer.question for new in made])
    rows = [
        vars(new.answer)
        | {"task": task.key, "hour": new.hour}
        | {"vector": None if new.vector is None else new.vector.astype("<f4").tobytes()}
        for new in made
        if new.asked_at >= task.epoch and new.answer.question not in forgotten
    ]
    if rows:
        connection.execute(insert(answers), rows)
    newest_first = select(answers.c.key).where(answers.c.task == task.key).order_by(answers.c.key.desc())
    last = connection.scalar(newest_first.offset(max_answers).limit(1))
    if last is not None:
        _delete(connection, task, answers.c.key <= last)


def expire(connection: Connection) -> None:
    has_expired = answers.c.expires < time.time()
    for key in connection.scalars(select(answers.c.task).where(has_expired).distinct()).all():
        if task := tasks.by_key(connection, key):
            _delete(connection, task, has_expired)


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


def count_waiting(connection: Connection, task: Task) -> int:
    return connection.scalar(select(func.count(answers.c.question.distinct())).where(_is_open(task))) or 0


def waiting(connection: Connection, task: Task, limit: int) -> list[KeptAnswer]:
    """Return an answer for each input that no person has labelled: the least sure, mixed with audits."""
    first = select(func.min(answers.c.id)).where(audits.is_waiting(task)).group_by(answers.c.question)
    in_turn = select(*_COLUMNS).where(answers.c.id.in_(first)).order_by(answers.c.id).limit(limit)
    drawn = (KeptAnswer(*row) for row in connection.execute(in_turn).all())
    on_offer = select(answers.c.question).where(audits.is_waiting(task), audits.is_on_offer())
    newest = select(func.max(answers.c.key)).where(_is_open(task)).group_by(answers.c.question)
    others = select(*_COLUMNS).where(answers.c.key.in_(newest), answers.c.question.not_in(on_offer))
    others = others.order_by(func.coalesce(answers.c.confidence, 0), answers.c.key).limit(limit)
    doubtful = (replace(KeptAnswer(*row), audit=False) for row in connection.execute(others).all())

    def mixed() -> Iterator[KeptAnswer]:
        # The places go by how many were labelled, or an audit would move back at each reload.
        seen: set[str] = set()
        for place in count(lessons.count(connection, task, lessons.IS_CORRECTED) + 1):
            queues = (doubtful, drawn) if place % _CARDS_TO_AN_AUDIT else (drawn, doubtful)
            answer = next((one for queue in queues for one in queue if one.question not in seen), None)
            if answer is None:
                return
            seen.add(answer.question)
            yield answer

    return list(islice(mixed(), limit))


def unplaced(
    connection: Connection, task: Task, start: str, limit: int
) -> tuple[list[Example], NDArray[np.float32] | None]:
    """Return the newest inputs since this hour that were unfamiliar or in doubt, with their vectors."""
    is_wanted = _is_open(task) & answers.c.vector.is_not(None) & (answers.c.hour >= start)
    newest = select(func.max(answers.c.key)).where(is_wanted).group_by(answers.c.question)
    query = select(answers).where(answers.c.key.in_(newest)).order_by(answers.c.key.desc()).limit(limit)
    rows = connection.execute(query).all()
    rows = [row for row in rows if len(row.vector) == len(rows[0].vector)]  # Snapshots' embedders may differ.
    examples = [Example(row.input, options=row.options, id=row.id) for row in rows]
    return examples, decode_vectors([row.vector for row in rows]) if rows else None


def note_review(connection: Connection, task: Task, answer: KeptAnswer, agreed: bool) -> None:
    undo_reviews(connection, task, answer.question)
    hour = counts.this_hour()
    connection.execute(
        update(answers).where(answers.c.id == answer.id).values(reviewed_on=hour, agreed=agreed)
    )
    counts.add(connection, task, hour, Tally(Counter(reviewed=1, agreed=int(agreed))))


def undo_reviews(connection: Connection, task: Task, question: str) -> None:
    is_reviewed = (
        (answers.c.task == task.key) & (answers.c.question == question) & answers.c.reviewed_on.is_not(None)
    )
    for hour, agreed in connection.execute(
        select(answers.c.reviewed_on, answers.c.agreed).where(is_reviewed)
    ).all():
        counts.add(connection, task, hour, Tally(Counter(reviewed=-1, agreed=-int(agreed))))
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
    """Delete these answers and all to these questions. The others follow the labels from `task` to now.

    A record or a text may quote any lesson, so all of those go with any question.
    """
    current, is_written = tasks.require(connection, task.name), has_written_labels(task.kind)
    removed = []
    for answer in all_of(connection, task):
        may_quote = is_written and bool(questions) and answer.label is not None
        if answer.id in ids or answer.question in questions or may_quote:
            removed.append(answer.id)
        elif not (is_written or answer.options):
            values = _followed(answer, task, current)
            if values != {"label": answer.label, "likely": answer.likely}:
                connection.execute(update(answers).where(answers.c.id == answer.id).values(values))
    remove(connection, current, removed)
    counts.follow_labels(connection, task, current)
    tombstones.leave(connection, task, removed)
    return len(removed)


def close_audits(connection: Connection, task: Task, questions: Collection[str]) -> None:
    """Keep the verdicts on these inputs' answers, whose lessons are about to be forgotten."""
    for batch in tasks.in_batches(list(questions)):
        audits.close(connection, task, answers.c.question.in_(batch))


def remove(connection: Connection, task: Task, ids: Sequence[str]) -> None:
    for batch in tasks.in_batches(ids):
        _delete(connection, task, answers.c.id.in_(batch))


def _followed(answer: KeptAnswer, earlier: Task, task: Task) -> dict[str, Any]:
    """Return the answer's labels under names that the task still knows."""
    tags = () if answer.label is None else tags_of(answer.label)
    found = {tag: task.successor_of(tag, earlier) for tag in (*tags, *answer.likely)}
    now: dict[Any, Any] = {
        tag: tag if task.label_for(tag) else label.value for tag, label in found.items() if label
    }
    likely = [now[tag] for tag in answer.likely if tag in now]
    if answer.label is None:
        return {"label": None, "likely": likely}
    if now.keys() >= set(tags):
        return {"label": map_tags(answer.label, now.__getitem__), "likely": likely}
    return {"label": None, "confidence": None, "likely": likely}


def _delete(connection: Connection, task: Task, condition: ColumnElement[bool]) -> None:
    audits.close(connection, task, condition)
    connection.execute(delete(answers).where(answers.c.task == task.key, condition))


def _is_open(task: Task) -> ColumnElement[bool]:
    return (answers.c.task == task.key) & (answers.c.expires >= time.time()) & ~audits.IS_LABELLED
