"""The vector of each long lesson's rest, which is all that follows its opening."""

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import Connection

from mentee.memory.derived import items
from mentee.memory.derived.items import Item, Lineage
from mentee.task import Task


def load(connection: Connection, task: Task) -> dict[int, NDArray[np.float32]]:
    found = items.get(connection, task, "rest")
    return {item.lesson or 0: np.frombuffer(item.payload or b"", "<f4") for item in found}


def save(connection: Connection, task: Task, lesson: int, vector: NDArray[np.float32]) -> None:
    item = Item("rest", lesson=lesson, payload=vector.astype("<f4").tobytes())
    items.put(connection, item, Lineage(), task.version)
