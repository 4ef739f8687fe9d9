"""A memory for async code, as a whole and bound to one task. Queries run in threads."""

import asyncio
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Concatenate, ParamSpec, TypeVar

from sqlalchemy import Connection

from mentee.errors import NotFound
from mentee.memory import lessons, tasks
from mentee.memory.db.base import Database
from mentee.memory.db.writer import Writer
from mentee.memory.derived.answering_journal import AnsweringJournal
from mentee.memory.derived.learning_journal import LearningJournal
from mentee.memory.records import Lesson
from mentee.memory.snapshots import store as snapshots
from mentee.models.base import Vectors
from mentee.task import Task

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class Store:
    """Runs functions of a connection on one database."""

    def __init__(self, database: Database) -> None:
        self.database, self.writer = database, Writer(database)

    async def exists(self) -> bool:
        return await asyncio.to_thread(lambda: self.database.exists)

    async def read(
        self,
        query: Callable[Concatenate[Connection, Arguments], Result],
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> Result:
        return await asyncio.to_thread(
            self.database.ask, lambda connection: query(connection, *args, **kwargs)
        )

    async def write(
        self,
        change: Callable[Concatenate[Connection, Arguments], Result],
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> Result:
        """Return once the change is on disk. Writes that arrive together share a transaction."""
        return await self.writer.write(lambda connection: change(connection, *args, **kwargs))


class TaskStore:
    """Runs functions of a connection and a task, or one of its snapshots.

    Each is given the task as it is in its own transaction.
    """

    def __init__(self, whole: Store, name: str, snapshot: str | None = None) -> None:
        self.whole, self.database, self.name, self.snapshot = whole, whole.database, name, snapshot
        self._task: Task | None = None

    def current(self, connection: Connection) -> Task:
        """The task, for a reader. It is the same object for as long as the revision stands."""
        task = self._task
        if self.snapshot is not None:
            self._task = task = snapshots.answering(connection, self.name, self.snapshot, task)
        elif task is None or tasks.state(connection, self.name) != task.version:
            self._task = task = tasks.require(connection, self.name)
        return task

    def stored_name(self) -> str:
        """The name under which the task, or the snapshot's copy, lies in the memory."""
        if (snapshot := self.snapshot) is None:
            return self.name
        return self.database.ask(lambda connection: snapshots.frozen(connection, self.name, snapshot)).name

    async def task(self) -> Task:
        """The task as it is now. Raises `NotFound` if there is none."""
        return await self.whole.read(self.current)

    async def find(self) -> Task | None:
        """The task as it is now, or None if it or the memory is still to be made."""
        with suppress(NotFound):
            return await self.task() if await self.whole.exists() else None
        return None

    async def create(self, planned: Task, fill: Callable[[Connection, Task], object] | None = None) -> Task:
        """Store and fill the task, unless another process has just done so. The memory is made if need be."""

        def create() -> Task:
            with self.database.write(create=True) as connection:
                if not tasks.find(connection, self.name):
                    task = tasks.create(connection, self.name, planned.kind, planned.settings)
                    if fill:
                        fill(connection, task)
                return tasks.require(connection, self.name)

        return await self.whole.writer.alone(create)

    async def read(
        self,
        query: Callable[Concatenate[Connection, Task, Arguments], Result],
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> Result:
        return await self.whole.read(
            lambda connection: query(connection, self.current(connection), *args, **kwargs)
        )

    async def change(
        self,
        edit: Callable[Concatenate[Connection, Task, Arguments], Result],
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> Result:
        """Make a change to the task as it is now."""
        return await self.whole.write(
            lambda connection: edit(connection, tasks.require(connection, self.name), *args, **kwargs)
        )

    async def save(
        self,
        save: Callable[Concatenate[Connection, Arguments], object],
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> None:
        """Keep what can be worked out again, unless the memory is read-only."""
        if self.database.is_writable:
            await self.whole.write(save, *args, **kwargs)

    async def count(self) -> int:
        """The number of lessons."""
        return await self.read(lessons.count)

    async def lessons(self, keys: Iterable[int]) -> dict[int, Lesson]:
        """Those of these lessons that are still there, oldest first."""
        return await self.whole.read(lessons.by_keys, list(keys))

    async def vectors(self, keys: Iterable[int]) -> dict[int, Vectors]:
        """The vector of each of these lessons that has one."""
        return await self.whole.read(lessons.vectors, list(keys))

    def learning_journal(self, task: Task) -> LearningJournal:
        """The replies that learning has paid for. It keeps none that `task` is too old to have asked for."""
        return LearningJournal(self.database, self.whole.writer, task)

    def answering_journal(self, outlives_run: bool, reuse: bool = True) -> AnsweringJournal:
        """The replies that answering has paid for. The caller closes it."""
        return AnsweringJournal.of_task(self.database.id, self.name, outlives_run, reuse)
