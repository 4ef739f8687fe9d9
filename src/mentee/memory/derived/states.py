"""The embedded model's hidden state for each lesson. It is derived, and goes when its lesson does."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import Connection, delete, func, insert, select

from mentee.memory import tasks
from mentee.memory.db.schema import lessons, states
from mentee.task import Task

_STORED_AS = "<f2"


def load(connection: Connection, task: Task, basis: str) -> dict[int, NDArray[np.float32]]:
    """The states that were made under this basis, by their lessons' keys."""
    query = select(states.c.lesson, states.c.state).join(lessons)
    rows = connection.execute(query.where(lessons.c.task == task.key, states.c.basis == basis))
    return {key: np.frombuffer(state, _STORED_AS).astype(np.float32) for key, state in rows}


def commonest_basis(connection: Connection, task: Task) -> str | None:
    query = select(states.c.basis).join(lessons).where(lessons.c.task == task.key).group_by(states.c.basis)
    basis: str | None = connection.scalar(query.order_by(func.count().desc(), states.c.basis).limit(1))
    return basis


def save(connection: Connection, task: Task, basis: str, new: Mapping[int, NDArray[np.float32]]) -> None:
    """Nothing is saved if something was forgotten since `task` was read, as its prompt may have held that."""
    current = tasks.by_key(connection, task.key)
    if current is None or (current.key, current.index_epoch) != (task.key, task.index_epoch):
        return
    present = list(connection.scalars(select(lessons.c.key).where(lessons.c.key.in_(new))))
    connection.execute(delete(states).where(states.c.lesson.in_(present)))
    rows = [
        {"lesson": key, "basis": basis, "state": new[key].astype(_STORED_AS).tobytes()} for key in present
    ]
    if rows:
        connection.execute(insert(states), rows)


def rounded(vectors: NDArray[np.float32]) -> NDArray[np.float32]:
    """States as they will be once stored, so that a fit does not depend on whether they were."""
    return vectors.astype(_STORED_AS).astype(np.float32)


def drop_all(connection: Connection, task: Task) -> None:
    """For when what is forgotten was in every lesson's prompt, as a label's name or a rule is."""
    own_lessons = select(lessons.c.key).where(lessons.c.task == task.key)
    connection.execute(delete(states).where(states.c.lesson.in_(own_lessons)))
