"""Rows without labels, which the classifier may learn the shape of the data from. They are never lessons."""

import json
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import Connection, bindparam, delete, exists, func, insert, select, update

from mentee.example import Example, Input
from mentee.masking import would_mask
from mentee.memory import tasks
from mentee.memory.db.schema import lessons, unlabelled
from mentee.memory.forgetting import tombstones
from mentee.task import Task

MAX_ROWS = 4000
"""More would slow every fit and add little, so the oldest go beyond this."""


@dataclass(frozen=True)
class UnlabelledRow:
    key: int
    id: str
    """The id that its lesson would have."""
    input: Input
    metadata: Sequence[Mapping[str, Any]]
    """That of every row that had this text: two customers may have sent the same."""
    vector: NDArray[np.float32] | None


def add(connection: Connection, task: Task, examples: Sequence[Example]) -> int:
    """Keep those that are not kept already, lessons or forgotten. Returns how many that is."""
    new = {example.lesson_id: example for example in examples}
    metadata: dict[str, list[Mapping[str, Any]]] = defaultdict(list)
    for example in examples:
        metadata[example.lesson_id].append(example.metadata_with_id)
    for row in list(each(connection, task)):
        if new.pop(row.id, None):
            merged = _distinct([*row.metadata, *metadata[row.id]])
            if merged != row.metadata:
                connection.execute(
                    update(unlabelled).where(unlabelled.c.key == row.key).values(metadata=merged)
                )
    for id in connection.scalars(select(lessons.c.id).where(lessons.c.task == task.key)):
        new.pop(id, None)
    for id in tombstones.among(connection, task, list(new)):
        del new[id]
    if not new:
        return 0
    rows = [
        {"task": task.key, "id": id, "input": example.input, "metadata": _distinct(metadata[id])}
        for id, example in new.items()
    ]
    connection.execute(insert(unlabelled), rows)
    its_own = unlabelled.c.task == task.key
    newest_first = select(unlabelled.c.key).where(its_own).order_by(unlabelled.c.key.desc())
    last_too_many = connection.scalar(newest_first.offset(MAX_ROWS).limit(1))
    if last_too_many is not None:
        connection.execute(delete(unlabelled).where(its_own, unlabelled.c.key <= last_too_many))
    tasks.change(connection, task)
    return len(new)


def each(connection: Connection, task: Task, without_lessons: bool = False) -> Iterator[UnlabelledRow]:
    """`without_lessons` leaves out the rows that have been given a label since."""
    query = select(unlabelled).where(unlabelled.c.task == task.key).order_by(unlabelled.c.key)
    if without_lessons:
        query = query.where(~exists().where(lessons.c.task == task.key, lessons.c.id == unlabelled.c.id))
    for row in connection.execute(query):
        vector = None if row.vector is None else np.frombuffer(row.vector, "<f4")
        yield UnlabelledRow(row.key, row.id, row.input, row.metadata, vector)


def count(connection: Connection, task: Task) -> int:
    return connection.scalar(select(func.count()).where(unlabelled.c.task == task.key)) or 0


def save_vectors(
    connection: Connection, task: Task, keys: Sequence[int], vectors: NDArray[np.float32]
) -> None:
    """Nothing is saved if the task has switched embedder since it was read."""
    if not tasks.has_same_epoch(connection, task):
        return
    statement = (
        update(unlabelled).where(unlabelled.c.key == bindparam("row")).values(vector=bindparam("data"))
    )
    pairs = zip(keys, vectors, strict=True)
    connection.execute(
        statement, [{"row": key, "data": vector.astype("<f4").tobytes()} for key, vector in pairs]
    )


def remove(connection: Connection, task: Task, ids: Collection[str]) -> int:
    """Returns how many of these were kept."""
    removed = 0
    for batch in tasks.in_batches(list(ids)):
        statement = delete(unlabelled).where(unlabelled.c.task == task.key, unlabelled.c.id.in_(batch))
        removed += connection.execute(statement).rowcount
    return removed


def holds_masked(input: Input, metadata: Sequence[Mapping[str, Any]], masks: Sequence[str]) -> bool:
    return would_mask(Example(input, metadata={"all": metadata}), masks)


def _distinct(metadata: Sequence[Mapping[str, Any]]) -> list[Mapping[str, Any]]:
    return list({json.dumps(entry, sort_keys=True): entry for entry in metadata}.values())
