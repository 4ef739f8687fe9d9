"""Reads past the damaged pages of an SQLite file, and keeps account of what could not be read."""

import json
import sqlite3
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

import pydantic
import sqlalchemy
from sqlalchemy import Connection, func, select

from mentee.errors import StoreError
from mentee.memory import lessons
from mentee.memory.db import schema
from mentee.memory.records import Labelling, Lesson
from mentee.task import Task

_PAGE_OF_KEYS = 500


class PartlyRescued(StoreError):
    """An export holds all that could be read of a damaged memory."""


class Rescue:
    def __init__(self, is_on: bool = True) -> None:
        self._is_on = is_on
        self._lost: Counter[str] = Counter()

    @contextmanager
    def of(self, what: str) -> Iterator[None]:
        """If the block meets damage, note that `what` is lost, and go on after the block."""
        try:
            yield
        except Exception as error:
            if not (self._is_on and _is_damage(error)):
                raise
            self._lost[what] += 1

    def lessons(self, connection: Connection, task: Task) -> Iterator[tuple[Lesson, list[Labelling]]]:
        """Yield each lesson with its history. After damage, the rest are read one by one."""
        last = 0
        try:
            while page := list(
                lessons.where(connection, task, schema.lessons.c.key > last, limit=_PAGE_OF_KEYS)
            ):
                histories = lessons.histories(connection, [lesson.key for lesson in page])
                yield from ((lesson, histories[lesson.key]) for lesson in page)
                last = page[-1].key
        except Exception as error:
            if not (self._is_on and _is_damage(error)):
                raise
            yield from self._one_by_one(connection, task, last)

    def raise_if_incomplete(self, memory: str) -> None:
        if self._lost:
            parts = (
                what if times == 1 else f"{what} ({times:,} times)" for what, times in self._lost.items()
            )
            raise PartlyRescued(
                f"{memory} is damaged. The export holds all but this, which could not be read: "
                f"{'; '.join(parts)}.",
                "Import it into a new memory, or restore a backup.",
            )

    def _one_by_one(
        self, connection: Connection, task: Task, last: int
    ) -> Iterator[tuple[Lesson, list[Labelling]]]:
        for key in _keys_after(connection, task, last):
            with self.of(f"a lesson of task '{task.name}'"):
                is_own = (
                    connection.scalar(select(schema.lessons.c.task).where(schema.lessons.c.key == key))
                    == task.key
                )
                for lesson in lessons.by_keys(connection, [key] if is_own else []).values():
                    history: list[Labelling] = []
                    with self.of(f"the history of a lesson of task '{task.name}'"):
                        history = lessons.histories(connection, [key])[key]
                    yield lesson, history


def _keys_after(connection: Connection, task: Task, last: int) -> list[int]:
    """The keys come from an index, so a damaged lesson has one too. If that is damaged, all are tried."""
    table = schema.lessons
    try:
        query = select(table.c.key).where(table.c.task == task.key, table.c.key > last)
        return list(connection.scalars(query.order_by(table.c.key)))
    except sqlalchemy.exc.DatabaseError:
        return list(range(last + 1, (connection.scalar(select(func.max(table.c.key))) or 0) + 1))


def _is_damage(error: Exception) -> bool:
    cause = getattr(error, "orig", error)
    if isinstance(cause, sqlite3.Error):
        # Text that is not UTF-8 is reported with no code.
        return getattr(cause, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF == sqlite3.SQLITE_CORRUPT
    return isinstance(error, json.JSONDecodeError | UnicodeDecodeError | pydantic.ValidationError)
