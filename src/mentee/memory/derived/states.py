"""The embedded model's hidden state for each lesson, and whether distilled rules improve those.

A lesson may have two: a plain one, and a guided one whose prompt held the distilled rules.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import Connection, func, select

from mentee.memory import tasks
from mentee.memory.db.schema import derived
from mentee.memory.derived import items
from mentee.memory.derived.items import Item, Lineage
from mentee.task import Task

_STORED_AS = "<f2"
_PLAIN, _GUIDED, _TEST = "", "guided", "test"


class GuidanceTest(NamedTuple):
    """What came of having the probe read distilled rules."""

    basis: str = ""
    """That of the guided states."""
    among: int = 0
    """How many lessons the task had."""
    helpful: Sequence[str] = ()
    """The hashes of the rules, if together they helped."""


def load(connection: Connection, task: Task, basis: str) -> dict[int, NDArray[np.float32]]:
    """The states that were made under this basis, by their lessons' keys."""
    found = items.get(connection, task, "state", derived.c.basis == basis)
    return {
        item.lesson or 0: np.frombuffer(item.payload or b"", _STORED_AS).astype(np.float32) for item in found
    }


def commonest_basis(connection: Connection, task: Task, is_guided: bool = False) -> str | None:
    own = items.of(task, "state") & (derived.c.name == (_GUIDED if is_guided else _PLAIN))
    query = select(derived.c.basis).where(own).group_by(derived.c.basis)
    basis: str | None = connection.scalar(query.order_by(func.count().desc(), derived.c.basis).limit(1))
    return basis


def save(
    connection: Connection, task: Task, basis: str, lesson: int, state: NDArray[np.float32], chunks: list[int]
) -> None:
    """`chunks` are those that the prompt's distilled rules came from."""
    item = Item(
        "state", _GUIDED if chunks else _PLAIN, lesson, basis, payload=state.astype(_STORED_AS).tobytes()
    )
    items.put(connection, item, Lineage(parts=chunks), task.version)


def last_test(connection: Connection, task: Task) -> GuidanceTest:
    found = items.get(connection, task, "state", derived.c.name == _TEST)
    return GuidanceTest(*found[0].about) if found else GuidanceTest()


def save_test(connection: Connection, task: Task, test: GuidanceTest, chunks: list[int]) -> None:
    items.put(connection, Item("state", _TEST, about=list(test)), Lineage(parts=chunks), task.version)
    is_unused = derived.c.basis != (test.basis if test.helpful else "")
    items.drop(connection, task, "state", derived.c.name == _GUIDED, is_unused)
    tasks.change(connection, task)


def wipe(connection: Connection, task: Task) -> None:
    """Drop the states and the fit that holds them, since something in their prompt is to be forgotten."""
    items.drop(connection, task, "state")
    items.drop(connection, task, "fit")
    tasks.begin_epoch(connection, task)


def rounded(vectors: NDArray[np.float32]) -> NDArray[np.float32]:
    """States as they will be once stored, so that a fit does not depend on whether they were."""
    return vectors.astype(_STORED_AS).astype(np.float32)
