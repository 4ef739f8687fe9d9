"""The embedded model's hidden state for each lesson."""

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import Connection, func, select

from mentee.memory import tasks
from mentee.memory.db.schema import derived
from mentee.memory.derived import items
from mentee.memory.derived.items import Item, Lineage
from mentee.task import Task

_STORED_AS = "<f2"


def load(connection: Connection, task: Task, basis: str) -> dict[int, NDArray[np.float32]]:
    """The states that were made under this basis, by their lessons' keys."""
    found = items.get(connection, task, "state", derived.c.basis == basis)
    return {
        item.lesson or 0: np.frombuffer(item.payload or b"", _STORED_AS).astype(np.float32) for item in found
    }


def commonest_basis(connection: Connection, task: Task) -> str | None:
    query = select(derived.c.basis).where(items.of(task, "state")).group_by(derived.c.basis)
    basis: str | None = connection.scalar(query.order_by(func.count().desc(), derived.c.basis).limit(1))
    return basis


def save(connection: Connection, task: Task, basis: str, lesson: int, state: NDArray[np.float32]) -> None:
    item = Item("state", lesson=lesson, basis=basis, payload=state.astype(_STORED_AS).tobytes())
    items.put(connection, item, Lineage(), task.version)


def wipe(connection: Connection, task: Task) -> None:
    """Drop the states and the fit that holds them, since something in their prompt is to be forgotten."""
    items.drop(connection, task, "state")
    items.drop(connection, task, "fit")
    tasks.begin_epoch(connection, task)


def rounded(vectors: NDArray[np.float32]) -> NDArray[np.float32]:
    """States as they will be once stored, so that a fit does not depend on whether they were."""
    return vectors.astype(_STORED_AS).astype(np.float32)
